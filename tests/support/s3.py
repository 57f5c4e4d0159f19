"""A real S3 server, SeaweedFS, on loopback with static keys."""

import contextlib
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
import uuid
from pathlib import Path

from tests.support.tools import from_conda_forge

ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"
BUCKET = "symbols"
_SERVICES = ("master", "volume", "filer", "s3")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_until_serving(process, request, log):
    """Repeats `request` until it raises no OSError."""
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return request()
        time.sleep(0.1)
    raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()[-3000:]}")


class S3Server:
    def __enter__(self):
        weed = from_conda_forge("seaweedfs") / "bin" / "weed"
        names = [f"{service}.{kind}" for service in _SERVICES for kind in ("port", "port.grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self.options = {"endpoint": self.endpoint, "access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }
        with contextlib.ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
            identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
            (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
            command = [weed, "server", f"-dir={home}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
            command += [f"-s3.config={home}/s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
            command += [f"-{service}.localSocket={home}/{service}.sock" for service in ("filer", "s3")]
            command += ["-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0"]
            command += [f"-{name}={port}" for name, port in ports.items()]
            with (home / "log").open("wb") as log:
                process = stack.enter_context(subprocess.Popen(command, cwd=home, stdout=log, stderr=log))
            stack.callback(process.kill)
            first_object = f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/ready"
            write = urllib.request.Request(first_object, b"yes", method="PUT")
            wait_until_serving(process, lambda: urllib.request.urlopen(write, timeout=30).close(), home / "log")
            wait_until_serving(process, lambda: urllib.request.urlopen(f"{self.endpoint}/status").close(), home / "log")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def url(self, prefix=None):
        """A store that is empty, unless the prefix was used before."""
        return f"s3://{BUCKET}/{prefix or uuid.uuid4().hex}"
