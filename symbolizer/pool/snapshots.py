"""Keeps the table's sightings in the cache and in stores, so that a new process does not wait for known misses."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from symbolizer.acquire.services import Services
from symbolizer.cache.disk import Kind
from symbolizer.common.threads import TRANSFERS, in_thread
from symbolizer.pool.sightings import Sightings
from symbolizer.pool.table import Table
from symbolizer.reasons import SourceUnavailable
from symbolizer.sources.base import Source

WAIT_FOR_STORES_SECONDS = 2.0
_SHORTEST_PAUSE_SECONDS, _PAUSE_FOR_EACH_SIGHTING = 1.0, 0.001
_RENEW_AFTER_SECONDS = 1800.0  # a store deletes snapshots that are not renewed
_KEY = "0" * 64  # the same for every builder version


class Snapshots:
    def __init__(self, table: Table, services: Services) -> None:
        self._table, self._services, self._cache = table, services, services.cache
        self._saved_changes, self._renew_at = 0, time.monotonic() + _RENEW_AFTER_SECONDS
        self._tasks = [asyncio.create_task(self._save_for_ever())]

    async def read(self) -> None:
        """A store's snapshots that come too late for this call still count once they arrive."""
        self._table.recall(await in_thread(TRANSFERS, self._cache.read, Kind.SIGHTINGS, _KEY))
        if reading := [asyncio.create_task(self._read(guarded.source)) for guarded in self._services.sources]:
            self._tasks += reading
            await asyncio.wait(reading, timeout=WAIT_FOR_STORES_SECONDS)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_FOR_STORES_SECONDS):
                await self._save()

    async def _read(self, source: Source) -> None:
        with suppress(SourceUnavailable):  # then known misses hold records once more
            if snapshots := await source.read_sightings():
                self._table.recall(await in_thread(TRANSFERS, _merged, snapshots))
                self._table.sightings.changes += 1

    async def _save_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS + _PAUSE_FOR_EACH_SIGHTING * len(self._table.sightings))
            await self._save()

    async def _save(self) -> None:
        sightings = self._table.sightings
        is_due = len(sightings) and time.monotonic() > self._renew_at
        if (changes := sightings.changes) == self._saved_changes and not is_due:
            return
        snapshot, renew_after = sightings.dump(), _RENEW_AFTER_SECONDS
        with suppress(OSError):
            await in_thread(TRANSFERS, self._save_in_cache, snapshot)
        for store in [guarded.source for guarded in self._services.sources if guarded.source.takes_indexes]:
            try:
                await store.write_sightings(snapshot)
            except SourceUnavailable:
                renew_after = self._services.settings.retry_failed
        self._saved_changes, self._renew_at = changes, time.monotonic() + renew_after

    def _save_in_cache(self, snapshot: bytes) -> None:
        """Other processes may share the cache."""
        self._cache.write(Kind.SIGHTINGS, _KEY, _merged([snapshot, self._cache.read(Kind.SIGHTINGS, _KEY)]))


def _merged(snapshots: Iterable[bytes]) -> bytes:
    return Sightings(snapshots).dump()
