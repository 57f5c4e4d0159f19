"""Keeps the table's sightings in the cache and in stores, so that a new process does not wait for known misses."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from symbolizer.cache.disk import DiskCache, Kind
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
    def __init__(self, table: Table, cache: DiskCache, sources: Callable[[], Iterable[Source]]) -> None:
        self._table, self._cache, self._sources = table, cache, sources
        self._saved_changes, self._saved_at = 0, time.monotonic()

    async def start(self) -> None:
        """A store's snapshots that come too late for this call still count once they arrive."""
        self._table.recall(await in_thread(TRANSFERS, self._cache.read, Kind.SIGHTINGS, _KEY))
        self._tasks = [asyncio.create_task(self._read(source)) for source in self._sources()]
        reading = list(self._tasks)
        self._tasks.append(asyncio.create_task(self._save_for_ever()))
        if reading:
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
        is_old = len(sightings) and time.monotonic() - self._saved_at > _RENEW_AFTER_SECONDS
        if (changes := sightings.changes) == self._saved_changes and not is_old:
            return
        snapshot = sightings.dump()
        with suppress(OSError):
            await in_thread(TRANSFERS, self._save_in_cache, snapshot)
        for source in self._sources():
            if source.takes_indexes:
                with suppress(SourceUnavailable):
                    await source.write_sightings(snapshot)
        self._saved_changes, self._saved_at = changes, time.monotonic()

    def _save_in_cache(self, snapshot: bytes) -> None:
        """Other processes may share the cache."""
        self._cache.write(Kind.SIGHTINGS, _KEY, _merged([snapshot, self._cache.read(Kind.SIGHTINGS, _KEY)]))


def _merged(snapshots: Iterable[bytes]) -> bytes:
    return Sightings(snapshots).dump()
