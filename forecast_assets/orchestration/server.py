"""The Dagster web server and daemon on a project, bound to loopback."""

import os
import signal
import subprocess
import sys
import time
from importlib.resources import files

from forecast_assets.orchestration.instance import environment, fail_orphans, open_instance
from forecast_assets.store.files import write_text
from forecast_assets.store.project import Project

_STOP_WITHIN = 30  # seconds


def workspace_of(project: Project) -> str:
    """The project's own workspace.yaml, which can add users' assets, or else the one that ships."""
    if (own := project.root / "workspace.yaml").exists():
        return str(own)
    write_text(
        installed := project.dagster_home / "workspace.yaml",
        (files(__package__) / "workspace.yaml").read_text(encoding="utf-8"),
    )
    return str(installed)


def serve_ui(project: Project, port: int, *, daemon: bool) -> int:
    """Runs until it is interrupted or one of the two ends, and returns an exit code."""
    with open_instance(project) as instance:
        fail_orphans(instance)
    shared = ["--workspace", workspace_of(project), "--log-level", "warning"]
    commands = [["dagster_webserver", "--host", "127.0.0.1", "--port", str(port), *shared]]
    if daemon:
        commands.append(["dagster.daemon", "run", *shared])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    env = {**os.environ, **environment(project)}
    processes = [subprocess.Popen([sys.executable, "-m", *command], env=env, cwd=project.root) for command in commands]
    try:
        while all(process.poll() is None for process in processes):
            time.sleep(0.5)
    except KeyboardInterrupt:
        return 0
    finally:
        for process in processes:
            process.send_signal(signal.SIGINT)
        for process in processes:
            try:
                process.wait(_STOP_WITHIN)
            except subprocess.TimeoutExpired:
                process.kill()
    return 1
