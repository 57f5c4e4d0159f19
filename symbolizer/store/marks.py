"""Marks, which tell `store prune` that a file is in use, and the notices that keep a removal and an upload apart.

An upload marks a file and then looks for a notice. `prune` posts a notice and then looks for a mark. So at least one
of them sees the other: either the file stays, or the upload waits until it is gone and writes it again.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from math import inf
from typing import NamedTuple

from cachetools import TTLCache

from symbolizer.common.backoff import backoff
from symbolizer.common.events import wait_for
from symbolizer.reasons import SourceUnavailable
from symbolizer.store.client import Store, StoredObject, for_each

log = logging.getLogger(__name__)

MARK_EVERY_SECONDS = 20 * 3600  # well within a day, which is the least age that `prune` takes
MARKS = "seen"
# Beside the marks, so that whoever loses those, or may not write them, does not seem to have marked.
_SINCE, _LATEST = f"{MARKS}/since", f"{MARKS}/latest"
_PAUSES_AFTER_FAILURE = 5.0, 600.0
_MOST_REMEMBERED = 100_000
_FLUSH_SECONDS = 2.0

_NOTICES = "removing"
_RENEW_NOTICE_SECONDS = 5.0
_SILENT_NOTICE_SECONDS = 20.0  # its process was killed
_OLD_NOTICE_SECONDS = 1000.0  # more than our clock can differ from the store's


def mark_key(sha256: str) -> str:
    """An empty object. Its time is when the file was last used, or offered again."""
    return f"{MARKS}/{sha256}"


class Marks:
    """Marks each file about once a day. A failure is only a warning, since read-only credentials must still work."""

    def __init__(self, store: Store, warn: Callable[[str], object] = log.warning) -> None:
        self._store, self._warn = store, warn
        self._recent: TTLCache[str, None] = TTLCache(_MOST_REMEMBERED, MARK_EVERY_SECONDS)
        self._pauses, self._paused_until, self._warned_at = backoff(*_PAUSES_AFTER_FAILURE), 0.0, -inf
        self._due: set[str] = set()
        self._marking: asyncio.Task[None] | None = None

    async def confirm(self, digests: Iterable[str]) -> None:
        """Call it before checking that the files are there. Those that then are will outlast any `prune`."""
        if digests := set(digests):
            await for_each(digests, self._mark)
            with suppress(SourceUnavailable):  # the check that follows meets an outage too
                await _wait_for_removals(self._store, digests)

    def soon(self, digests: Iterable[str]) -> None:
        """Marks them in the background, and keeps trying."""
        self._due.update(sha256 for sha256 in digests if sha256 not in self._recent)
        if self._due and (self._marking is None or self._marking.done()):
            self._marking = asyncio.create_task(self._mark_due())

    async def close(self) -> None:
        if self._marking:
            await asyncio.wait([self._marking], timeout=0 if self._pause_left() else _FLUSH_SECONDS)
            self._marking.cancel()
            await asyncio.wait([self._marking])

    async def record_period(self) -> None:
        """Tells `prune`, until it is cancelled, that a stage marks what it uses."""
        pauses = backoff(*_PAUSES_AFTER_FAILURE)
        while True:
            try:
                await self._store.write(_LATEST, b"")
                if not await self._store.head(_SINCE):
                    await self._store.write(_SINCE, b"")
            except SourceUnavailable:  # the first mark that fails gives the warning
                await asyncio.sleep(next(pauses))
            else:
                await asyncio.sleep(MARK_EVERY_SECONDS)

    async def _mark_due(self) -> None:
        while self._due:
            await asyncio.sleep(self._pause_left())
            await for_each(list(self._due), self._mark)

    async def _mark(self, sha256: str) -> None:
        if sha256 not in self._recent:
            if self._pause_left():
                return
            try:
                await self._store.write(mark_key(sha256), b"")
            except SourceUnavailable as error:
                self._note_failure(error)
                return
            self._recent[sha256], self._pauses = None, backoff(*_PAUSES_AFTER_FAILURE)
        self._due.discard(sha256)

    def _pause_left(self) -> float:
        return max(self._paused_until - time.monotonic(), 0.0)

    def _note_failure(self, error: SourceUnavailable) -> None:
        now = time.monotonic()
        if not self._pause_left():
            self._paused_until = now + next(self._pauses)
        if now - self._warned_at > MARK_EVERY_SECONDS:
            self._warned_at = now
            self._warn(f"`store prune` will not know that some files of {self._store.url} are still in use: {error}")


class MarkedPeriod(NamedTuple):
    """In Unix time, by the store's clock."""

    since: float
    latest: float  # when a stage last said that it still marks


async def marked_period(store: Store) -> MarkedPeriod | None:
    """None if no stage has ever marked."""
    since, latest = await store.head(_SINCE), await store.head(_LATEST)
    return MarkedPeriod(since.modified, latest.modified) if since and latest else None


@asynccontextmanager
async def notice_of_removal(store: Store, sha256: str) -> AsyncIterator[None]:
    """While it is posted, `Marks.confirm` waits for this file."""
    key, is_over = f"{_NOTICES}/{secrets.token_hex(4)}-{sha256}", asyncio.Event()

    async def renew() -> None:
        while True:
            await wait_for(is_over, _RENEW_NOTICE_SECONDS)
            if is_over.is_set():
                return
            await store.write(key, b"")

    await store.write(key, b"")
    renewing = asyncio.create_task(renew())
    try:
        yield
    finally:
        is_over.set()
        with suppress(SourceUnavailable):  # a notice that is left behind delays an upload, and no more
            await renewing
            await store.delete(key)


async def clear_old_notices(store: Store) -> None:
    await for_each([notice.key async for notice in store.objects(_NOTICES) if _is_old(notice)], store.delete)


async def _wait_for_removals(store: Store, digests: Collection[str]) -> None:
    earlier: set[StoredObject] = set()
    deadline = inf
    while time.monotonic() < deadline:
        notices = {one async for one in store.objects(_NOTICES) if one.key[-64:] in digests and not _is_old(one)}
        if not notices:
            return
        if notices != earlier:
            earlier, deadline = notices, time.monotonic() + _SILENT_NOTICE_SECONDS
        await asyncio.sleep(0.2)


def _is_old(notice: StoredObject) -> bool:
    return time.time() - notice.modified > _OLD_NOTICE_SECONDS
