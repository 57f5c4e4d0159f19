"""Our receiver and exporters, running in the test's own loop."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import grpc
import trustme

from examples.kafka_cluster import free_port
from pipeline.config.root import Config
from pipeline.delivery.interfaces import Ack
from pipeline.delivery.tenants import Tenants
from pipeline.otlp.exporter.exporter import otlp_exporter
from pipeline.otlp.receiver.receiver import OtlpReceiver
from pipeline.telemetry.health import Health
from pipeline.telemetry.holds import Holds
from tests.pipeline.otlp.peers import SENDERS, until


@dataclass
class Receiving:
    transport: str
    port: int = field(default_factory=free_port)
    records: list = field(default_factory=list)
    outcome: object = field(default_factory=Ack)
    """What `deliver` returns or raises."""
    output: asyncio.Event = field(default_factory=asyncio.Event)
    """`deliver` waits while this is clear."""
    cancelled: int = 0
    health: Health = field(default_factory=Health)
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task = None

    async def deliver(self, record):
        self.records.append(record)
        try:
            await self.output.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome

    async def send(self, body, headers=None, **options):
        return await SENDERS[self.transport](self.port, body, headers, **options)

    async def hold(self, body):
        """Sends a request whose output stays unacknowledged."""
        self.output.clear()
        before, sending = len(self.records), asyncio.create_task(self.send(body))
        await until(lambda: len(self.records) > before)
        return sending


@asynccontextmanager
async def receiving(transport, *, timeout="1m", limits=None, keys=(), **listener):
    stage = Receiving(transport)
    stage.output.set()
    protocols = {transport: {"endpoint": f"127.0.0.1:{stage.port}"} | listener}
    config = Config(
        receivers={"otlp": {"protocols": protocols, "timeout": timeout}},
        exporters={"kafka": {"include_metadata_keys": list(keys)}},
        limits=limits or {},
    )
    stage.task = asyncio.create_task(OtlpReceiver(config, stage.health).run(stage.deliver, stage.stopping))
    await until(lambda: stage.task.done() or not stage.health.why_not_ready())
    if stage.task.done():
        await stage.task
    try:
        yield stage
    finally:
        stage.stopping.set()
        stage.output.set()
        await stage.task


@asynccontextmanager
async def exporting(transport, port, scheme="http", has_dead_letters=False, **settings):
    retry = {"initial_interval": "10ms", "max_interval": "50ms"}
    section = {"endpoint": f"{scheme}://127.0.0.1:{port}", "retry_on_failure": retry} | settings
    health = Health()
    config = Config(exporters={f"otlp_{transport}": section}).exporter
    tenants = Tenants(config, Holds()) if "per_tenant" in settings else None
    exporter = otlp_exporter(config, health, tenants, has_dead_letters=has_dead_letters)
    exporter.why_not_ready = lambda: health.why_not_ready().get("exporter", "")
    await exporter.start()
    try:
        yield exporter
    finally:
        await exporter.close()


class Authority:
    """A certificate authority and one certificate of its own, in files that `renew` replaces."""

    def __init__(self, directory, name="127.0.0.1"):
        self._name = name
        self.ca_file, self.cert_file, self.key_file = (directory / f"{part}.pem" for part in ("ca", "cert", "key"))
        self.identity = {"cert_file": str(self.cert_file), "key_file": str(self.key_file)}
        self.renew()

    def renew(self):
        authority = trustme.CA()
        certificate = authority.issue_cert(self._name)
        authority.cert_pem.write_to_path(self.ca_file)
        certificate.cert_chain_pems[0].write_to_path(self.cert_file)
        certificate.private_key_pem.write_to_path(self.key_file)

    def for_sender(self, transport, identified=True):
        if transport == "grpc":
            identity = (self.key_file.read_bytes(), self.cert_file.read_bytes()) if identified else ()
            return grpc.ssl_channel_credentials(self.ca_file.read_bytes(), *identity)
        context = ssl.create_default_context(cafile=self.ca_file)
        if identified:
            context.load_cert_chain(self.cert_file, self.key_file)
        return context

    def for_backend(self, transport):
        """The options of a backend that requires a client certificate."""
        if transport == "grpc":
            pair = self.key_file.read_bytes(), self.cert_file.read_bytes()
            return {"credentials": grpc.ssl_server_credentials([pair], self.ca_file.read_bytes(), True)}
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca_file)
        context.load_cert_chain(self.cert_file, self.key_file)
        context.verify_mode = ssl.CERT_REQUIRED
        return {"tls": context}
