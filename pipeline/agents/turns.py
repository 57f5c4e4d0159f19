"""The uploads that this replica expects or is receiving, so that a fleet sends a new file about once."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from cachetools import TTLCache

from pipeline.agents.claim import Claim
from symbolizer.common.events import wait_for

MOST_UPLOADS = 256  # each one that waits holds up to 256 KiB
EXPECTED_SECONDS = 5.0  # after that, its stream has gone to another replica or is not coming


class Turns:
    def __init__(self, max_concurrent: int) -> None:
        self._slots = asyncio.Semaphore(max_concurrent)
        self._expected: TTLCache[Claim, None] = TTLCache(MOST_UPLOADS, EXPECTED_SECONDS)
        self._streams: Counter[Claim] = Counter()
        self._ended: WeakValueDictionary[Claim, asyncio.Event] = WeakValueDictionary()
        self._by_id: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    @property
    def is_full(self) -> bool:
        return len(self._expected) + self._streams.total() >= MOST_UPLOADS

    def expect(self, claim: Claim) -> None:
        self._expected[claim] = None

    def is_under_way(self, claim: Claim) -> bool:
        return claim in self._expected or claim in self._streams

    async def wait_while_under_way(self, claim: Claim, deadline: float) -> None:
        while self.is_under_way(claim) and (left := deadline - time.monotonic()) > 0:
            await wait_for(self._ended.setdefault(claim, asyncio.Event()), min(left, EXPECTED_SECONDS))

    @asynccontextmanager
    async def take(self, claim: Claim) -> AsyncIterator[None]:
        """A slot for a stream. Files with one id go one after another, so that each is judged against the last."""
        self._expected.pop(claim, None)
        self._streams[claim] += 1
        try:
            async with self._by_id.setdefault(claim.build_id, asyncio.Lock()), self._slots:
                yield
        finally:
            self._streams -= Counter([claim])
            if ended := self._ended.pop(claim, None):
                ended.set()
