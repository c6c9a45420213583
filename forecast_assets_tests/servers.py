"""Processes and loopback servers for tests. Each is stopped, with all that it started, when its block ends."""

import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest
from standardwebhooks import Webhook

REPOSITORY = Path(__file__).parents[1]
SECRET = "whsec_" + base64.b64encode(b"a secret for tests, 32 bytes long").decode()
SECRET_VARIABLE = "TEST_WEBHOOK_SECRET"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=400, pause=0.25):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still not true after {seconds} s."
        time.sleep(pause)
    return value


def environment(**variables):
    return {**os.environ, "PYTHONPATH": str(REPOSITORY), SECRET_VARIABLE: SECRET, **variables}


def command(root, *arguments):
    return [sys.executable, "-m", "forecast_assets", "--project", str(root), *map(str, arguments)]


def cli(root, *arguments, **variables):
    return subprocess.run(command(root, *arguments), env=environment(**variables), capture_output=True, text=True)


def alive_in_session(leader):
    found = []
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == leader.pid and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@contextmanager
def started(arguments, env=None, **options):
    with subprocess.Popen(arguments, env=env or environment(), start_new_session=True, **options) as leader:
        try:
            yield leader
        finally:
            for process in alive_in_session(leader):
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)


@contextmanager
def postgres(timezone="UTC"):
    """The URL of a new, empty server."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        assert "CI" not in os.environ, "PostgreSQL is not installed."
        pytest.skip("PostgreSQL is not installed.")
    programs, port = Path(found).resolve().parent, free_port()
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        create = [programs / "initdb", "-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **options)
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with started([*serve, "-c", f"timezone={timezone}"], **options) as server:
            try:
                ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
                wait_for(lambda: subprocess.run(ready).returncode == 0)
                yield f"postgresql://tester@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)
                server.wait(60)


class InBackground(HTTPServer):
    """Serves from a thread for as long as its block lasts."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Receiver(InBackground):
    """A webhook's other end. It answers with each of `statuses` in turn, and then with 200."""

    def __init__(self, *statuses):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.statuses, self.requests = list(statuses), []
        self.webhook = {"url": f"http://127.0.0.1:{self.server_port}/hook", "secret_env": SECRET_VARIABLE}

    def events(self, kind=None, product=None):
        found = [each["event"] for each in self.requests]
        assert all(found), "A signature did not verify."
        return [each for each in found if kind in (None, each["type"]) and product in (None, each["data"]["product"])]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, headers, event = self.rfile.read(int(self.headers["content-length"])), dict(self.headers), None
        with suppress(Exception):
            event = Webhook(SECRET).verify(body, headers)
        self.server.requests.append({"headers": headers, "event": event})
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("retry-after", "600")
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass
