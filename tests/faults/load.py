"""A steady stream of uniquely tagged real batches, with a little rubbish among them."""

import asyncio
import itertools
import threading
import time
from contextlib import contextmanager, suppress

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData, ResourceProfiles

from tests.support.kafka_workload import BATCHES

RUBBISH_EVERY = 250
_MOST_AT_ONCE = 100


def is_rubbish(tag):
    return tag % RUBBISH_EVERY == RUBBISH_EVERY // 10


def tagged(tag, executable=None):
    """The tag rides in an empty resource at the end, so that an output cannot pass for another input's."""
    if is_rubbish(tag):
        return b"\xff rubbish %d" % tag
    batch = BATCHES[tag % len(BATCHES)]
    mark = ProfilesData(resource_profiles=[ResourceProfiles(schema_url=str(tag))]).SerializeToString()
    return (executable.put_in(batch) if executable else batch) + mark


class Load(threading.Thread):
    """A send that fails is not repeated: the inputs are whatever the topic holds in the end."""

    def __init__(self, cluster, topic, partitions, rate):
        super().__init__(daemon=True)
        self._cluster, self._topic, self._partitions, self._rate = cluster, topic, partitions, rate
        self._tags, self._executables, self._goal = itertools.count(), [], None
        self.acknowledged = 0

    @contextmanager
    def naming(self, executable):
        self._executables.append(executable)
        try:
            yield executable
        finally:
            self._executables.remove(executable)
            executable.released.set()

    def finish(self, at_least):
        self._goal = at_least
        self.join()

    def run(self):
        asyncio.run(self._run())

    async def _run(self):
        started = time.monotonic()
        while not self._is_done():
            options = {
                "acks": "all",
                "compression_type": "snappy",
                "max_batch_size": 1 << 19,
                "request_timeout_ms": 8000,
            }
            producer = AIOKafkaProducer(bootstrap_servers=self._cluster.bootstrap, **options)
            with suppress(KafkaError):
                await producer.start()
                while not self._is_done():
                    due = int((time.monotonic() - started) * self._rate) - self.acknowledged
                    await self._send(producer, min(due, _MOST_AT_ONCE) if self._goal is None else _MOST_AT_ONCE)
                    await asyncio.sleep(0.5)
            await producer.stop()
            await asyncio.sleep(0.5)

    def _is_done(self):
        return self._goal is not None and self.acknowledged >= self._goal

    async def _send(self, producer, count):
        sent, executables = [], list(self._executables) or [None]
        for tag in itertools.islice(self._tags, max(count, 0)):
            value = tagged(tag, executables[tag // self._partitions % len(executables)])
            where = {"partition": tag % self._partitions, "headers": [("tag", b"%d" % tag)]}
            sent.append(await producer.send(self._topic, value, **where))
        results = await asyncio.gather(*sent, return_exceptions=True)
        self.acknowledged += sum(not isinstance(result, Exception) for result in results)
