"""Real batches that keep naming new executables, and a symbol server that has them and can be made to misbehave."""

import hashlib
import itertools
import lzma
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from examples import demo_capture

BATCHES = demo_capture.batches()[1:]  # the first holds only kernel frames
# The example's Rust program, which all of those batches name. Under other ids it is another executable.
_GNU_ID, _HTLHASH = "d1c5e828047c5a6e23109a52773bc551d58ff819", "919afc5530d953971c3559de1c1dd812"
_DEBUG_FILE = lzma.decompress((demo_capture.DIRECTORY / "symbols" / "router.debug.xz").read_bytes())


@dataclass
class Executable:
    gnu_id: str
    has_symbols: bool
    silent: bool  # while it is held, the server sends nothing at all, rather than half of the file
    asked: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def put_in(self, batch):
        return batch.replace(_GNU_ID.encode(), self.gnu_id.encode()).replace(
            _HTLHASH.encode(), self.gnu_id[:32].encode()
        )


class SymbolServer:
    """Speaks the debuginfod protocol on loopback."""

    def __init__(self, salt=""):
        self._salt, self._numbers, self.executables = salt, itertools.count(), {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.executables = self.executables
        self.source = {"debuginfod": {"urls": [f"http://127.0.0.1:{self._server.server_port}"]}}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        for executable in self.executables.values():
            executable.released.set()
        self._server.shutdown()
        self._server.server_close()

    def new_executable(self, *, has_symbols=True, held=False, silent=False):
        gnu_id = hashlib.sha1(f"{self._salt} {next(self._numbers)}".encode()).hexdigest()
        executable = self.executables[gnu_id] = Executable(gnu_id, has_symbols, silent)
        if not held:
            executable.released.set()
        return executable


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, _, gnu_id, kind = self.path.split("/")
        executable = self.server.executables.get(gnu_id)
        with suppress(OSError):  # the stage may be killed, or tire of waiting
            if executable and kind == "debuginfo":
                self._serve(executable)
            else:
                self.send_error(404)

    def _serve(self, executable):
        executable.asked.set()
        if executable.silent or not executable.has_symbols:
            executable.released.wait()
        if not executable.has_symbols:
            return self.send_error(404)
        content = _DEBUG_FILE.replace(bytes.fromhex(_GNU_ID), bytes.fromhex(executable.gnu_id))
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2])
        executable.released.wait()
        return self.wfile.write(content[len(content) // 2 :])

    def log_message(self, *_):
        pass
