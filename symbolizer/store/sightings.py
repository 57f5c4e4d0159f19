"""Each replica's snapshot of when it first saw its executables, which a new replica reads. They may be deleted."""

import secrets
import time
from contextlib import suppress
from math import inf

from symbolizer.reasons import SourceUnavailable
from symbolizer.store.client import Store, for_each

_PREFIX = "sightings"
_MOST_BYTES = 16 << 20
_MOST_READ = 16  # each holds what its replica read at its own start, so the newest are enough
_STALE_SECONDS, _SWEEP_EVERY_SECONDS = 86400, 3600


class SharedSightings:
    """Both coroutines raise SourceUnavailable."""

    def __init__(self, store: Store) -> None:
        self._store, self._key = store, f"{_PREFIX}/{secrets.token_hex(8)}"
        self._swept_at = -inf

    async def read(self) -> list[bytes]:
        found = [one async for one in self._store.objects(_PREFIX) if one.size <= _MOST_BYTES]
        newest = sorted(found, key=lambda one: -one.modified)[:_MOST_READ]
        return [snapshot for snapshot in await for_each(newest, lambda one: self._store.read(one.key)) if snapshot]

    async def write(self, snapshot: bytes) -> None:
        await self._store.write(self._key, snapshot)
        if time.monotonic() - self._swept_at > _SWEEP_EVERY_SECONDS:
            self._swept_at, cutoff = time.monotonic(), time.time() - _STALE_SECONDS
            with suppress(SourceUnavailable):  # a stage need not be allowed to delete
                stale = [one.key async for one in self._store.objects(_PREFIX) if one.modified < cutoff]
                await for_each(stale, self._store.delete)
