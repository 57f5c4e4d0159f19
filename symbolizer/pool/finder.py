"""Runs the searches that the table wants, and wakes those who wait for them."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Set
from functools import partial
from math import inf
from weakref import WeakValueDictionary

from symbolizer.acquire.acquisition import Acquisition
from symbolizer.acquire.pointers import Pointer, keep_in_cache
from symbolizer.acquire.services import Services
from symbolizer.acquire.work import Outcome, Work
from symbolizer.cache.disk import DiskCache
from symbolizer.common.events import wait_for
from symbolizer.common.threads import FILES, in_thread
from symbolizer.executables import ExecutableId
from symbolizer.index.reader import Index
from symbolizer.pool.snapshots import Snapshots
from symbolizer.pool.table import Row, Table
from symbolizer.reasons import Reason
from symbolizer.settings import Settings
from symbolizer.sources.base import Source
from symbolizer.sources.hints import Hints

log = logging.getLogger(__name__)

SEARCHES_AT_ONCE = 256  # apart from those that wait for a build or a slow transfer
TIDY_EVERY_SECONDS, _RECOUNT_SECONDS = 20.0, 0.2
_SHORTEST_HINT_PAUSE_SECONDS, _LONGEST_HINT_PAUSE_SECONDS = 2.0, 60.0


class Finder:
    def __init__(self, cache: DiskCache, settings: Settings, keep: Callable[[ExecutableId, str, Index], None]) -> None:
        """`keep` takes over each index that is found, with its key."""
        self.table = Table(time.time, on_change=self._wake)
        self.services = Services(cache, settings, self._announce)
        self._keep = keep
        self._searches: set[asyncio.Task[None]] = set()
        self._changed: WeakValueDictionary[ExecutableId, asyncio.Event] = WeakValueDictionary()
        self._snapshots: Snapshots | None = None
        self._tidier: asyncio.Task[None] | None = None
        self._tidied_at = time.time()
        self._long_searches = 0
        self._recount: asyncio.TimerHandle | None = None

    @property
    def is_open(self) -> bool:
        return self._tidier is not None

    async def open(self, sources: Iterable[Source]) -> None:
        await self.replace_sources(sources)
        self._tidier = asyncio.create_task(self._tidy_for_ever())

    async def start_deferring(self, max_delay: float) -> None:
        """Call it once, before `pending`. It reads which misses are known, waiting 2 seconds at most for stores."""
        self.table.max_delay = max_delay
        self._snapshots = Snapshots(self.table, self.services)
        await self._snapshots.read()

    async def close(self) -> None:
        tasks = [*self._searches, *filter(None, [self._tidier])]
        self._tidier = None
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for changed in list(self._changed.values()):
            changed.set()
        self.services.mark_used(row.pointer for row in self.table.seen_since(self._tidied_at))
        if self._snapshots:
            await self._snapshots.close()
        await self.services.close()
        self.table, self._snapshots = Table(time.time, on_change=self._wake), None

    async def replace_sources(self, sources: Iterable[Source]) -> None:
        await self.services.replace_sources(sources, self._searches)
        self.table.mark_stale()

    def needs_hints(self, executables: Iterable[ExecutableId]) -> list[ExecutableId]:
        """Those for which `hint` is worth its cost. Call it once for each batch."""
        needy, now, rows = [], time.time(), self.table.rows
        for ids in executables:
            if (row := rows.get(ids)) is None:
                needy.append(ids)
            elif not row.is_full:
                if row.work:
                    row.work.batches += 1
                # Hints last longer as a row ages, since new ones cost a pass over a batch's samples.
                pause = min(max((now - row.first_seen) / 10, _SHORTEST_HINT_PAUSE_SECONDS), _LONGEST_HINT_PAUSE_SECONDS)
                is_old = abs(now - row.hinted_at) > pause
                if row.hinted_at == -inf or (is_old and self.services.could_use_more(row.hints)):
                    row.hinted_at = now
                    needy.append(ids)
        return needy

    def hint(self, hints: Mapping[ExecutableId, Hints]) -> None:
        """Call it just before a lease or `pending`. It starts the searches, the most frames first."""
        now = time.time()
        for ids, given in sorted(hints.items(), key=lambda item: -item[1].frames)[::-1]:  # the queue is a stack
            row = self.table.ask(ids, now)
            known, row.hints, row.hinted_at = row.hints, row.hints.updated(given), now
            if row.work:
                row.work.hints = row.work.hints._replace(frames=given.frames)
            is_news = (row.hints.file_names, row.hints.images) != (known.file_names, known.images)
            if is_news and not row.is_full and self.services.could_use_more(known):
                self.table.search(row)
        self.start_searches()

    def has_answers(self, executables: Iterable[ExecutableId]) -> bool:
        """False if a lease is likely to wait."""
        rows = self.table.rows
        return all((row := rows.get(ids)) and row.awaited_since is None for ids in executables)

    def pending(self, executables: Iterable[ExecutableId]) -> list[ExecutableId]:
        """Those whose symbols are worth waiting for. It starts the search for any that is new or due."""
        pending = self.table.pending(executables)
        self.start_searches()
        return pending

    async def wait_while_pending(self, executables: Iterable[ExecutableId], seconds: float) -> list[ExecutableId]:
        """Returns once none is pending, or after `seconds` with those that still are. A forgotten one is pending."""
        deadline, table = time.monotonic() + seconds, self.table
        while True:
            pending = executables = table.still_pending(executables)
            self.start_searches()
            if not pending or not self.is_open or (left := deadline - time.monotonic()) <= 0:
                return pending
            # The end of a search also decides when the next one is due.
            watched = next((ids for ids in pending if ids in table.running or ids in table.queue), pending[0])
            await self._wait_for_change(watched, min(left, table.next_check(pending) - time.time()))

    async def wait_for_answer(self, row: Row, max_wait: float | None) -> None:
        """With None it waits to the search's end, and otherwise no further than for a full index."""
        if row.awaited_since is None:
            return
        waited = max(time.time() - row.awaited_since, 0)
        deadline = inf if max_wait is None else time.monotonic() + max_wait - waited
        while self.is_open and row.awaited_since is not None and (left := deadline - time.monotonic()) > 0:
            if row.is_full and max_wait is not None:
                return
            await self._wait_for_change(row.ids, min(left, TIDY_EVERY_SECONDS))

    def start_searches(self) -> None:
        table = self.table
        if not (table.queue and self.is_open):
            return
        for _ in range(SEARCHES_AT_ONCE + self._long_searches - len(table.running)):
            if not ((row := table.next_search()) and row.work):
                return
            self._searches.add(task := asyncio.create_task(self._search(row, row.work)))
            task.add_done_callback(self._searches.discard)
        if self._recount is None:  # nothing tells us when a search turns out to be long
            self._recount = asyncio.get_running_loop().call_later(_RECOUNT_SECONDS, self._recount_searches)

    def _recount_searches(self) -> None:
        self._recount = None
        self._long_searches = sum(bool(work.building or work.slow_since) for work in self.table.running.values())
        self.start_searches()

    async def _search(self, row: Row, work: Work) -> None:
        services = self.services
        for source in services.sources if row.is_retry_early else ():
            if source.gains_files_unannounced:
                source.forget(filter(None, (*row.ids, *row.outcome.watched)))
        try:
            outcome = await Acquisition(row.ids, row.pointer, services, partial(self._install, row), work).run()
        except Exception as error:  # a fault of ours, or of a source's, must not leave batches waiting
            log.exception("Looking for an executable's symbols failed")
            detail = f"internal error: {type(error).__name__}"
            outcome = Outcome(Reason.SOURCE_UNAVAILABLE, detail, failed=True, retry_in=services.settings.retry_failed)
        for rival in outcome.rivals:
            if rival not in row.outcome.rivals:
                log.warning("Rival files claim the id %s: %s", next(filter(None, row.ids)), rival)
        self.table.finish(row, outcome)
        self.start_searches()

    def _install(self, row: Row, pointer: Pointer | None, index: Index | None) -> None:
        self.table.point(row, pointer)
        if pointer and index:
            self._keep(row.ids, pointer.key, index)
            self.services.mark_used([pointer])

    def _announce(self, changed: Set[str], source: str) -> None:
        self.table.announce(changed, source)
        self.start_searches()

    async def _wait_for_change(self, ids: ExecutableId, seconds: float) -> None:
        await wait_for(self._changed.setdefault(ids, asyncio.Event()), seconds)

    def _wake(self, ids: ExecutableId) -> None:
        if changed := self._changed.pop(ids, None):
            changed.set()

    async def _tidy_for_ever(self) -> None:
        """Also tells the cache and the sources which of their files are in use."""
        while True:
            await asyncio.sleep(TIDY_EVERY_SECONDS)
            now = time.time()
            since, self._tidied_at = min(self._tidied_at, now - TIDY_EVERY_SECONDS), now
            self.table.tidy(since)
            used = {row.ids: row.pointer for row in self.table.seen_since(since) if row.pointer}
            self.services.mark_used(used.values())
            await in_thread(FILES, keep_in_cache, self.services.cache, used)
            await in_thread(FILES, self.services.cache.sweep)
