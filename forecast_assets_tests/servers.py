"""Processes and loopback servers for tests. Each is stopped, with all that it started, when its block ends."""

import base64
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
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


class Receiver(HTTPServer):
    """A webhook's other end. It answers with each of `statuses` in turn, and then with 200."""

    def __init__(self, *statuses):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.statuses, self.requests = list(statuses), []
        self.webhook = {"url": f"http://127.0.0.1:{self.server_port}/hook", "secret_env": SECRET_VARIABLE}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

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
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass
