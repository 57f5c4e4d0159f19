"""An OTLP/HTTP backend on loopback, with tenants that it can throttle."""

import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from tests.support.kafka_workload import LoopbackServer

TENANT_HEADER = "X-Scope-OrgID"


class Backend(LoopbackServer):
    def __init__(self, keep):
        """`taken` gets `keep(tenant, body)` for each request that is accepted."""
        super().__init__(_Handler)
        self.keep, self.taken, self.throttled = keep, [], set()
        self.judge = lambda body: None  # or a status to refuse with, or the body of a partial success
        self.delay = 0
        exporter = {"endpoint": self.url, "compression": "none", "include_metadata_keys": [TENANT_HEADER]}
        self.exporters = {"kafka": None, "otlp_http": exporter}

    @contextmanager
    def throttling(self, tenant):
        self.throttled.add(tenant)
        try:
            yield
        finally:
            self.throttled.remove(tenant)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(OSError):  # the stage may be killed
            super().handle()

    def do_POST(self):
        size, tenant = int(self.headers["Content-Length"]), self.headers[TENANT_HEADER]
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionResetError
        if not (answer := 429 if tenant in self.server.throttled else self.server.judge(body)):
            self.server.taken.append(self.server.keep(tenant, body))
        time.sleep(self.server.delay)
        status, text = (200, answer) if isinstance(answer, bytes) else (answer or 200, b"")
        self.send_response(status)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass
