"""A steady stream of uniquely tagged real batches, with short-lived programs and a little rubbish among them."""

import asyncio
import itertools
import os
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from math import inf

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from tests.support.batches import Builder
from tests.support.kafka_backend import TENANT_HEADER
from tests.support.kafka_workload import SUPPLIED_BATCHES

RUBBISH_EVERY, _SHORT_LIVED_EVERY = 250, 11
_TAG, _SHORT_LIVED_ID = b"tag-XXXXXXXX", b"5" * 40
TENANTS = ("a", "b", "c", "d", "e")  # as many as leaves each in every partition
_WHEN_FINISHING = 100
_MOST_LAG_SECONDS = 5


def is_rubbish(tag):
    return tag % RUBBISH_EVERY == RUBBISH_EVERY // 10


def tenant_of(tag):
    return TENANTS[tag % len(TENANTS)]


def is_short_lived(tag):
    """Whether its batch also has a program that runs only once, and whose symbols never come."""
    return tag % _SHORT_LIVED_EVERY == 0


def template_of(tag):
    return _template(tag % len(SUPPLIED_BATCHES), is_short_lived(tag))


@cache
def _template(index, has_short_lived):
    batch = Builder(SUPPLIED_BATCHES[index])
    if has_short_lived:
        batch.process([batch.location(batch.mapping("short-lived", gnu=_SHORT_LIVED_ID.decode()), 0x1000)])
    for resource in batch.data.resource_profiles:
        resource.schema_url = _TAG
    return batch.bytes()


def tagged(tag, executable=None, short_lived_id=None):
    """The tag rides in each resource, so that no part of an output can pass for another input's."""
    if is_rubbish(tag):
        return b"\xff rubbish %d" % tag
    batch = template_of(tag).replace(_TAG, b"tag-%08d" % tag).replace(_SHORT_LIVED_ID, short_lived_id or b"\t" * 40)
    return executable.put_in(batch) if executable else batch


class Load(threading.Thread):
    """A send that fails is not repeated: the inputs are whatever the topic holds in the end."""

    def __init__(self, cluster, topic, partitions, rate, lag):
        super().__init__(daemon=True)
        self._cluster, self._topic, self._partitions, self._rate = cluster, topic, partitions, rate
        self._tags, self._executables, self._goal = itertools.count(), [], None
        self._lag, self.acknowledged = lag, 0
        self.has_short_lived_ids = True  # without one, nothing waits for such a program
        self._ids = {}  # of the executable in each tag's record, where it is not the capture's own
        self._symbols_took = {}  # seconds from before an executable's first record, by its id

    @contextmanager
    def naming(self, executable, *, is_supplied=True):
        """If the executable `is_supplied`, its symbols are there by the end of the block."""
        started = time.monotonic()
        self._executables.append(executable)
        try:
            yield executable
        finally:
            self._executables.remove(executable)
            executable.released.set()
            if is_supplied:
                self._symbols_took[executable.gnu_id] = time.monotonic() - started

    def had_symbols_within(self, tag, seconds):
        return tag not in self._ids or self._symbols_took.get(self._ids[tag], inf) <= seconds

    def finish(self, at_least):
        self._goal = at_least
        self.join()

    def run(self):
        asyncio.run(self._run())

    async def _run(self):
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
                    await self._send_for_a_second(producer)
            await producer.stop()
            await asyncio.sleep(0.5)

    async def _send_for_a_second(self, producer):
        """A machine too slow for the rate skips a turn, or each fault would wait behind a growing backlog."""
        if self._goal is not None:
            await self._send(producer, _WHEN_FINISHING)
        elif await asyncio.to_thread(self._lag) > _MOST_LAG_SECONDS * self._rate:
            await asyncio.sleep(1)
        else:
            for _ in range(2):
                await asyncio.gather(self._send(producer, self._rate // 2), asyncio.sleep(0.5))

    def _is_done(self):
        return self._goal is not None and self.acknowledged >= self._goal

    async def _send(self, producer, count):
        sent, executables = [], list(self._executables) or [None]
        for tag in itertools.islice(self._tags, count):
            if executable := executables[tag // self._partitions % len(executables)]:
                self._ids[tag] = executable.gnu_id
            headers = [("tag", b"%d" % tag), (TENANT_HEADER, tenant_of(tag).encode())]
            where = {"partition": tag % self._partitions, "headers": headers}
            value = tagged(tag, executable, self.has_short_lived_ids and os.urandom(20).hex().encode())
            sent.append(await producer.send(self._topic, value, **where))
        results = await asyncio.gather(*sent, return_exceptions=True)
        self.acknowledged += sum(not isinstance(result, Exception) for result in results)
