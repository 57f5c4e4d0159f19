"""The receiver, delivery and exporter in a thread of the test's own, around a rewriter that the test controls."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer

from examples.kafka_cluster import eventually, run
from pipeline.config.load import load_config
from pipeline.kafka.receiver import KafkaReceiver
from pipeline.rewriter import Prepared
from pipeline.run import open_routes, receive
from pipeline.telemetry.health import Health
from pipeline.telemetry.holds import Holds
from pipeline.telemetry.metrics import REGISTRY
from symbolizer.common.events import wait_for
from tests.support.kafka_stage import kafka_config, merged


def config_from(directory, settings):
    path = directory / "config.yaml"
    path.write_text(json.dumps(settings, default=str))
    return load_config(path)


def metric(name, **labels):
    return REGISTRY.get_sample_value(f"otlp_symbolizer_{name}", labels)


def values(records):
    return [record.value for record in records]


def receiver(**settings):
    return {"receivers": {"kafka": settings}}


def commit(path, offsets):
    async def as_an_operator():
        # An automatic commit on closing would write the offset again, without its note.
        options = {"group_id": path.input, "enable_auto_commit": False}
        async with AIOKafkaConsumer(bootstrap_servers=path.kafka.bootstrap, **options) as consumer:
            consumer.assign(list(offsets))
            await consumer.commit(offsets)

    run(as_an_operator())


class Symbols:
    """A pool in which the executables in `lacking` are pending."""

    def __init__(self, *lacking):
        self.lacking, self.finder = set(lacking), self

    def supply(self, *executables):
        """From the test's thread."""
        self.lacking.difference_update(executables)
        self._loop.call_soon_threadsafe(self._wake)

    async def start_deferring(self, max_delay):
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()

    def pending(self, executables):
        return [one for one in executables if one in self.lacking]

    async def wait_while_pending(self, executables, seconds):
        if self.pending(executables):
            await wait_for(self._changed, seconds)
        return self.pending(executables)

    def _wake(self):
        self._changed.set()
        self._changed.clear()


class OnePool:
    """A pool that has one index for every executable."""

    def __init__(self, index):
        self.index, self.finder, self.on_lease = index, self, lambda: None

    def needs_hints(self, executables):
        return []

    def has_answers(self, executables):
        return False

    @asynccontextmanager
    async def lease(self, executables, max_wait, with_nameless=False):
        self.on_lease()
        yield dict.fromkeys(executables, self.index)


class PlainRewriter:
    """It changes a value only as `change` does. Each word of a value after the first stands for an executable."""

    async def change(self, message):
        return message

    async def prepare(self, message, tenant=""):
        return Prepared(message, tenant, message.split()[1:])

    async def name(self, prepared, at_most):
        return await self.change(prepared.message)

    async def wait(self, prepared, argument):
        """Nothing is searched for, reported or cut."""

    hold = cut = wait


class Gate(PlainRewriter):
    """It keeps back the values in `held`."""

    def __init__(self, *held):
        self.held, self.seen = set(held), []

    async def change(self, message):
        self.seen.append(message)
        while message in self.held:
            await asyncio.sleep(0.02)
        return message


class Pipeline:
    def __init__(self, config, rewriter, pool=None):
        self.holds, self._pool = Holds(), pool
        self.health, self._config, self._rewriter = Health(), config, rewriter
        self._thread, self._stop = ThreadPoolExecutor(1), threading.Event()

    def __enter__(self):
        self.ended = self._thread.submit(asyncio.run, self._run())
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.shutdown()

    def stop(self):
        self._stop.set()
        self.ended.result(120)

    def held(self):
        """How many records wait in the deferred topic."""
        return len(self.holds._records)

    def wait_for(self, condition, what):
        def holds():
            if self.ended.done():
                raise AssertionError(f"it ended before {what}") from self.ended.exception()
            return condition()

        return eventually(holds, what)

    async def _run(self):
        stopping = asyncio.Event()
        relay = asyncio.create_task(asyncio.to_thread(self._stop.wait))
        relay.add_done_callback(lambda _: stopping.set())
        try:
            config, health = self._config, self.health
            async with open_routes(config, self._rewriter, health, self._pool, self.holds) as routes:
                receiver = KafkaReceiver(config.receivers.kafka, config.limits, health)
                await receive(config, receiver, routes, health, stopping)
        finally:
            self._stop.set()


class Topics:
    """An input, an output and a dead-letter topic."""

    def __init__(self, kafka, new_topic, directory, partitions=1, output=None, dead=None):
        self.kafka, self._directory = kafka, directory
        self.input, self.output, self.dead = new_topic(partitions), new_topic(partitions, output), new_topic(1, dead)

    def settings(self, **changes):
        prompt = {"receivers": {"kafka": {"heartbeat_interval": "200ms", "autocommit": {"interval": "100ms"}}}}
        base = kafka_config(self.kafka.addresses, self.input, self.output, self.dead)
        return merged(merged(base, prompt), changes)

    def pipeline(self, rewriter=None, pool=None, **changes):
        return Pipeline(config_from(self._directory, self.settings(**changes)), rewriter or Gate(), pool)

    def produce(self, records, **options):
        return self.kafka.produce(self.input, records, **options)

    def outputs(self, at_least=0):
        return self.kafka.read(self.output, at_least)

    def dead_letters(self, at_least=0):
        return self.kafka.read(self.dead, at_least)

    def committed(self):
        """In all the topics that the group reads."""
        if not self.kafka.committed(self.input):  # which waits for the coordinator
            return 0
        offsets = self.kafka.ask(lambda admin: admin.list_consumer_group_offsets(self.input))
        return sum(entry.offset for entry in offsets.values())
