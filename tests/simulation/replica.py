"""The stage's own rewriter, delivery, OTLP exporter, membership and table, with all of their I/O simulated."""

import asyncio
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from functools import partial
from math import inf
from types import SimpleNamespace

from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.delivery.dead_letters import DeadLetters
from pipeline.delivery.delivery import Delivery, Ways
from pipeline.delivery.tenants import Tenants
from pipeline.delivery.waiting import DeferredTopic, OverflowTopic
from pipeline.kafka.budget import Budget
from pipeline.kafka.in_flight import Route
from pipeline.kafka.membership import Membership
from pipeline.kafka.positions import Positions
from pipeline.otlp.exporter.exporter import OtlpExporter
from pipeline.rewriter import Rewriter
from pipeline.telemetry.health import Health
from pipeline.telemetry.holds import Holds
from symbolizer.common.events import wait_for
from symbolizer.pool.table import Table
from symbolizer.reasons import Reason
from tests.simulation.kafka import Consumer, Writer
from tests.support.tables import end_search


class Pool:
    """A pool and its finder around the real table. `search(ids)` tells how a search ends."""

    def __init__(self, search, max_delay, most_rows):
        self.finder, self._search, self._changed, self.searches = self, search, defaultdict(asyncio.Event), set()
        self.table = Table(time.time, most_rows, self._wake)
        self.table.max_delay = max_delay

    def needs_hints(self, executables):
        return []

    def has_answers(self, executables):
        return all(ids in self.table.rows and self.table.rows[ids].awaited_since is None for ids in executables)

    def pending(self, executables):
        pending = self.table.pending(executables)
        self._start_searches()
        return pending

    async def wait_while_pending(self, executables, seconds):
        deadline = time.monotonic() + seconds
        while (executables := self.table.still_pending(executables)) and (left := deadline - time.monotonic()) > 0:
            self._start_searches()
            await wait_for(self._changed[executables[0]], min(left, self.table.next_check(executables) - time.time()))
        return executables

    @asynccontextmanager
    async def lease(self, executables, max_wait, with_nameless=False):
        rows = [self.table.ask(ids, time.time()) for ids in executables]
        self._start_searches()
        for row in rows:
            deadline = time.monotonic() + max_wait - max(time.time() - (row.awaited_since or 0), 0)
            while row.awaited_since is not None and (left := deadline - time.monotonic()) > 0:
                await wait_for(self._changed[row.ids], left)
        yield dict.fromkeys(executables, Reason.NOT_FOUND)

    def _start_searches(self):
        async def search(row):
            end_search(self.table, row, await self._search(row.ids))

        for row in iter(self.table.next_search, None):
            self.searches.add(task := asyncio.create_task(search(row)))
            task.add_done_callback(self.searches.discard)

    def _wake(self, ids):
        if changed := self._changed.pop(ids, None):
            changed.set()


class _Exporter(OtlpExporter):
    async def send(self, record, order=None):
        ack = await super().send(record, order)
        self.on_sent(record)
        return ack


class Replica:
    def __init__(self, world):
        config, kafka, health, holds = world.config, world.kafka, Health(), Holds()
        self.pool = Pool(world.search, config.defer.max_delay, world.most_rows)
        self.consumer, self._stopping, self._kafka = Consumer(kafka), asyncio.Event(), kafka
        tenants = Tenants(config.exporter, holds)
        exporter = _Exporter(config.exporter, world.backend, health, tenants, True, True)
        exporter.on_sent = world.note_part
        deferred = DeferredTopic(Writer(kafka, "deferred"), config.defer.max_delay, self.pool, holds)
        overflow = OverflowTopic(Writer(kafka, "overflow"), world.retention or inf, tenants)
        ways = Ways(exporter, tenants, DeadLetters(Writer(kafka, "dead"), 0), deferred, overflow)
        delivery = Delivery(config, Rewriter(self.pool, max_wait=config.symbolizer.max_wait), health, ways)
        routes = {
            "input": Route(delivery.deliver, Budget(100_000)),
            "deferred": Route(partial(delivery.resume, deferred), Budget(50_000), True),
            "overflow": Route(partial(delivery.resume, overflow), Budget(50_000), True, delivery),
        }
        watchdog = SimpleNamespace(**dict.fromkeys(("active", "assigned", "revoked", "check"), lambda *_, **__: None))
        self._member = Membership(
            self.consumer, Positions("earliest", ["input"]), KafkaReceiverConfig(), config.limits, routes, watchdog
        )
        self.running = asyncio.create_task(self._member.run(self._stopping))

    async def stop(self):
        self._stopping.set()
        await self.running
        self._kafka.members.remove(self.consumer)

    async def crash(self):
        self._kafka.members.remove(self.consumer)  # so its commits are refused
        await self._member._in_flight.drain(0)
        self._stopping.set()
        await self.running
