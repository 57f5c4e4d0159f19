"""A real stage between an OTLP sender and a backend, whose configuration can be reloaded."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager

from examples import demo_capture
from examples.kafka_cluster import free_port
from tests.pipeline.otlp.peers import http_backend, send_http, until
from tests.support.kafka_stage import Stage, merged

BATCH = demo_capture.batches()[2]
A_SOURCE_FILE = b"thumbnailer.cpp"


class Reloaded(Stage):
    def __init__(self, directory, backend, sources):
        self.otlp_port = free_port()
        config = {
            "receivers": {"otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{self.otlp_port}"}}}},
            "symbolizer": {"sources": sources},
            "exporters": {"otlp_http": {"endpoint": f"http://127.0.0.1:{backend.port}"}},
        }
        super().__init__(directory, config)
        self.config, self.backend = json.loads(self.config_file.read_text()), backend

    async def says(self, words):
        await until(lambda: words in self.log or not self.running)
        assert words in self.log

    def reload(self, changes):
        self.config_file.write_text(json.dumps(merged(self.config, changes), default=str))
        self.process.send_signal(signal.SIGHUP)

    async def is_named(self):
        assert (await send_http(self.otlp_port, BATCH)).ok
        return A_SOURCE_FILE in self.backend.requests[-1].body


@asynccontextmanager
async def running(directory, sources=()):
    async with http_backend() as backend:
        with Reloaded(directory, backend, list(sources)) as stage:
            yield await asyncio.to_thread(stage.wait_until_ready)
