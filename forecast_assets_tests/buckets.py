"""A real S3-compatible server on loopback. The client is always given its address and keys, so it asks nobody else."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from forecast_assets.store import s3
from forecast_assets_tests import products, servers

BUCKET, KEY_ID, SECRET_KEY = "forecasts", "KEYOFTHETESTS", "secret/of+the-tests"
_PORTS = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def at(prefix):
    return f"s3://{BUCKET}/{prefix}"


def client(port):
    """The bucket as another program sees it."""
    keys = {"access_key_id": KEY_ID, "secret_access_key": SECRET_KEY, "endpoint": f"http://127.0.0.1:{port}"}
    return S3Store(BUCKET, **keys, client_options={"allow_http": True}, retry_config={"max_retries": 0})


def point_at(patch, port):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    patch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)


@contextmanager
def seaweedfs():
    """The port of a new server with one bucket. This process and its children are pointed at it."""
    if (program := shutil.which("weed")) is None:
        assert "CI" not in os.environ, "SeaweedFS is not installed."
        pytest.skip("SeaweedFS is not installed.")
    ports, keys = _free_ports(len(_PORTS)), [{"accessKey": KEY_ID, "secretKey": SECRET_KEY}]

    def takes_a_write():
        with suppress(BaseError, OSError):
            return client(ports[0]).put("ready", b"The first write makes the bucket.")

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        point_at(patch, ports[0])
        users = {"identities": [{"name": "tester", "credentials": keys, "actions": ["Admin"]}]}
        Path(folder, "users.json").write_text(json.dumps(users))
        options = [
            *("-ip=127.0.0.1", "-dir=.", "-s3", "-s3.config=users.json", "-s3.port.iceberg=0", "-master.peers=none"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *(f"{flag}={port}" for flag, port in zip(_PORTS, ports, strict=True)),
        ]
        with servers.started([program, "server", *options], cwd=folder, stderr=subprocess.DEVNULL) as server:
            servers.wait_for(lambda: server.poll() is not None or takes_a_write(), 120, 0.1)
            assert server.poll() is None, "SeaweedFS did not start."
            assert takes_a_write()  # the second waits until the server is 15 s old
            yield ports[0]


def backfill_until_killed(product, span, variables, requests, pause):
    os.environ.clear()
    os.environ.update(variables)
    put, count = s3.Objects.put, iter(range(requests, -1, -1))

    def put_or_die(*arguments, **options):
        if next(count, None) == 0:
            signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
            signal.setitimer(signal.ITIMER_REAL, pause)
        return put(*arguments, **options)

    s3.Objects.put = put_or_die
    products.run(product, *span)


class Gateway(servers.InBackground, ThreadingHTTPServer):
    """Stands before the server as a faulty network would. `meddle(request, forward)` gives the answer, or None."""

    request_queue_size = 64

    def __init__(self, port, meddle):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target, self.meddle = port, meddle


class _Forwarder(BaseHTTPRequestHandler):
    def _handle(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))

        def forward():
            connection = HTTPConnection("127.0.0.1", self.server.target)
            connection.request(self.command, self.path, body, dict(self.headers))
            with connection.getresponse() as answer:
                return answer.status, answer.getheaders(), answer.read()

        if answer := self.server.meddle(self, forward):
            self.send_response_only(answer[0])
            for name, value in answer[1]:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer[2])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _handle
