"""The topics in which records wait: the deferred topic for symbols, and the overflow topic for their tenant."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from math import inf

from pipeline.delivery.headers import as_waiting
from pipeline.delivery.interfaces import Exporter, Later, Record, Refused, Resume
from pipeline.delivery.routing import Facts, Place
from pipeline.delivery.tenants import Tenants
from pipeline.telemetry import metrics
from pipeline.telemetry.holds import Holds
from symbolizer.executables import ExecutableId
from symbolizer.pool.finder import Finder

log = logging.getLogger(__name__)

_REPORT_SECONDS = 30.0  # how stale the list of executables that hold a record may get
_MOST_WATCHED = 64  # executables of one record. It is routed again when these have their answers.


class WaitingTopic:
    """The writing end of either topic, and its metrics."""

    def __init__(self, place: Place, exporter: Exporter, longest_wait: float) -> None:
        self.place, self._exporter, self.longest_wait = place, exporter, longest_wait
        self._written = metrics.DEFERRED_RECORDS if place is Place.DEFERRED else metrics.OVERFLOWED_RECORDS
        self._since: dict[object, float] = {}
        metrics.OLDEST_WAITING_SECONDS.labels(place).set_function(self._oldest_seconds)

    async def put(self, record: Record, since: float = 0) -> bool:
        """False if the topic refuses it. `since` is for a record that has waited here before."""
        record.tracker.is_leaving = True
        try:
            await self._exporter.send(as_waiting(record, since or time.time()))
        except Refused as refusal:
            log.warning("A record waits in memory, because the %s topic cannot take it: %s", self.place, refusal)
            return False
        (metrics.MOVED_RECORDS if since else self._written).inc()
        return True

    def count_release(self, since: float, facts: Facts) -> None:
        if self.place is Place.DEFERRED:
            reason = "max_delay" if facts.pending else "ready"
        else:
            reason = "expired" if facts.is_throttled else "resumed"
        metrics.RELEASED_RECORDS.labels(self.place, reason).inc()
        if since:
            metrics.WAITED_SECONDS.labels(self.place).observe(max(time.time() - since, 0))

    @contextmanager
    def _waiting(self, since: float) -> Iterator[None]:
        self._since[token := object()] = since or time.time()
        try:
            yield
        finally:
            del self._since[token]

    def _oldest_seconds(self) -> float:
        now = time.time()
        return now - min([now, *self._since.values()])


class DeferredTopic(WaitingTopic):
    def __init__(self, exporter: Exporter, max_delay: float, finder: Finder, holds: Holds) -> None:
        super().__init__(Place.DEFERRED, exporter, max_delay)
        self.finder, self._holds = finder, holds
        self._shared = lru_cache(4096)(lambda ids: ids)  # each record decodes its own copy of the same ids

    def hold(self, pending: Sequence[ExecutableId], since: float, until: float, resume: Resume) -> Later:
        """Until none of these is pending, or until that time on the monotonic clock."""
        return Later(self._turn([self._shared(ids) for ids in pending[:_MOST_WATCHED]], since, until, resume))

    @asynccontextmanager
    async def _turn(
        self, watched: list[ExecutableId], since: float, until: float, resume: Resume
    ) -> AsyncIterator[Resume]:
        with self._waiting(since):
            with self._holds.deferred(watched, time.time() + until - time.monotonic()) as held:
                while held.pending and (left := until - time.monotonic()) > 0:
                    held.pending = await self.finder.wait_while_pending(held.pending, min(left, _REPORT_SECONDS))
            yield resume


class OverflowTopic(WaitingTopic):
    def __init__(self, exporter: Exporter, longest_wait: float, tenants: Tenants | None) -> None:
        super().__init__(Place.OVERFLOW, exporter, longest_wait)
        self._tenants = tenants

    async def put(self, record: Record, since: float = 0) -> bool:
        return await super().put(
            replace(record, partition_key=self._tenants.key_of(record) if self._tenants else None), since
        )

    def hold(self, record: Record, since: float, until: float, resume: Resume) -> Later:
        """Until its tenant may send, for a few of its records at a time, or until that time."""
        return Later(self._turn(Record(None, headers=record.headers), since, until, resume))

    @asynccontextmanager
    async def _turn(self, headers: Record, since: float, until: float, resume: Resume) -> AsyncIterator[Resume]:
        assert self._tenants
        with self._waiting(since), self._tenants.using(headers) as tenant:
            async with AsyncExitStack() as stack:
                with suppress(TimeoutError):
                    async with asyncio.timeout(until - time.monotonic() if until < inf else None):
                        await stack.enter_async_context(tenant.overflow_slots.slot(since))
                        await tenant.wait()
                yield resume
