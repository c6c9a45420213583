"""The Dagster web server and daemon on a project, bound to loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from importlib.metadata import entry_points
from importlib.resources import files

import psutil
from filelock import FileLock, Timeout

from forecast_assets.core.errors import BusyError, InputError
from forecast_assets.orchestration.instance import environment, fail_orphans, open_instance
from forecast_assets.store.files import write_text
from forecast_assets.store.project import Project

_HOST = "127.0.0.1"
_STOP_WITHIN = 10  # seconds


def workspace_of(project: Project) -> str:
    """The project's own workspace.yaml, which can add users' assets, or else the one that ships."""
    if (own := project.root / "workspace.yaml").exists():
        return str(own)
    write_text(
        installed := project.dagster_home / "workspace.yaml",
        (files(__package__) / "workspace.yaml").read_text(encoding="utf-8"),
    )
    return str(installed)


def _program(name: str) -> list[str]:
    """One of Dagster's commands, in this interpreter whatever is on the PATH."""
    script = entry_points(group="console_scripts")[name]
    return [sys.executable, "-c", f"from {script.module} import {script.attr}; {script.attr}()"]


def _check_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Give another --port.") from None


def _stop_children() -> None:
    """Code servers and runs too, which Dagster would let linger. The sensor takes up a run that is cut short."""
    children = psutil.Process().children(recursive=True)
    for number in (signal.SIGTERM, signal.SIGKILL):
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)
        _, children = psutil.wait_procs(children, _STOP_WITHIN)


def serve_ui(project: Project, port: int, *, daemon: bool) -> int:
    """Runs until it is interrupted or one of the two ends, and returns an exit code."""
    _check_free(port)
    with open_instance(project) as instance:
        fail_orphans(instance)
    shared = ["--workspace", workspace_of(project), "--log-level", "warning", "--code-server-log-level", "error"]
    commands = [[*_program("dagster-webserver"), "--host", _HOST, "--port", str(port), *shared]]
    with ExitStack() as stack:
        if daemon:
            try:
                stack.enter_context(FileLock(project.dagster_home / "daemon.lock", timeout=0))
            except Timeout:
                raise BusyError("This project's daemon is running already. Use that UI, or add --no-daemon.") from None
            commands.append([*_program("dagster-daemon"), "run", *shared])
        stack.callback(_stop_children)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            processes = [subprocess.Popen(each, env=environment(project), cwd=project.root) for each in commands]
            print(f"The Dagster UI is starting at http://{_HOST}:{port}. Stop it with Ctrl-C.", flush=True)
            while all(process.poll() is None for process in processes):
                time.sleep(0.5)
        except KeyboardInterrupt:
            return 0
    return 1
