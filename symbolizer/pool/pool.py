"""Leases on indexes, and what is known of each executable that was asked for."""

import asyncio
import logging
import os
import resource
import time
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Self

from symbolizer.acquire import jobs
from symbolizer.acquire.acquisition import Acquisition, Outcome, Services
from symbolizer.acquire.builder import Builder
from symbolizer.acquire.child import dismiss_spares
from symbolizer.acquire.circuit_breaker import GuardedSource
from symbolizer.acquire.matching import well_formed
from symbolizer.acquire.pointers import Pointer
from symbolizer.cache.disk import DiskCache, Kind, default_directory, key_of, mark_used
from symbolizer.common.backoff import backoff
from symbolizer.common.events import wait_for
from symbolizer.common.threads import FILES, in_thread
from symbolizer.executables import ExecutableId
from symbolizer.index.reader import Index
from symbolizer.pool.entry import Entry, ExecutableStatus, PoolStatistics
from symbolizer.pool.handles import Handle, Handles, named_or_reason
from symbolizer.pool.pending import after_search, is_pending, seconds_to_next_ask
from symbolizer.pool.sightings import Sighting, Sightings
from symbolizer.reasons import Reason
from symbolizer.settings import Settings
from symbolizer.sources.base import Source, SourceContext
from symbolizer.sources.hints import Hints

log = logging.getLogger(__name__)

MOST_EXECUTABLES = 50_000
FORGET_AFTER_SECONDS = 3600.0
FIRST_RETRY_SECONDS = 1.0
_TIDY_EVERY_SECONDS = 60.0

Answers = dict[ExecutableId, Index | Reason]


class Lease:
    """Until its block ends, every index that it gave stays open."""

    def __init__(
        self, pool: "Pool", executables: Collection[ExecutableId], max_wait: float | None, with_nameless: bool = False
    ) -> None:
        self._with_nameless = with_nameless
        self._pool, self._executables, self._max_wait = pool, executables, max_wait
        self._handles: list[Handle] = []

    async def __aenter__(self) -> Answers:
        answers: Answers = {}
        try:
            if pending := self._pool._take(self._executables, answers, self._handles):
                await self._pool._wait_and_take(pending, self._max_wait, answers, self._handles)
        except BaseException:
            await self.__aexit__()
            raise
        return answers if self._with_nameless else {ids: named_or_reason(answer) for ids, answer in answers.items()}

    async def __aexit__(self, *_: object) -> None:
        handles, self._handles = self._handles, []
        self._pool._handles.release(handles)


class Pool:
    """Finds, builds and maps the indexes of executables. Enter it with `async with`, and use it on that loop only."""

    def __init__(
        self,
        sources: Iterable[Source],
        cache_dir: str | os.PathLike[str] | None = None,
        settings: Settings | None = None,
    ) -> None:
        settings = settings or Settings()
        self._cache = cache = DiskCache(Path(cache_dir or default_directory()), settings.cache_max_bytes)
        context = SourceContext(
            cache, settings.max_file_bytes, jobs.Inspector().inspect, jobs.inspect_files, lambda _: None
        )
        builder = Builder(cache, settings)
        self._sources = builder.sources = [GuardedSource(source, settings, builder.keeps_up) for source in sources]
        self._services = Services(self._sources, context, builder, settings)
        self._max_delay = 0.0  # as `pending` was last given it
        self._sightings = Sightings(cache)
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._handles = Handles(min(settings.max_handles, descriptors // 2), settings.max_mapped_bytes)
        self._entries: OrderedDict[ExecutableId, Entry] = OrderedDict()  # the longest unused first
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing: set[asyncio.Task[None]] = set()  # each waits to close sources that were removed
        self._tidier: asyncio.Task[None] | None = None  # runs while the pool is open

    async def __aenter__(self) -> Self:
        """Raises OSError if the cache directory cannot be written. A full one is not fatal."""
        await in_thread(FILES, self._cache.open)
        for source in self._sources:
            await self._start(source)
        self._tidier = asyncio.create_task(self._tidy_for_ever())
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [*self._tasks, *filter(None, [self._tidier])]
        self._tidier = None
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for entry in self._entries.values():
            entry.cancel_retry()
            entry.settle()
        self._entries.clear()
        self._handles.close()
        await asyncio.gather(*self._closing, self._sightings.flush())
        for source in self._sources:
            await source.source.close()
        await in_thread(FILES, self._cache.close)
        await dismiss_spares()

    def lease(self, executables: Collection[ExecutableId], max_wait: float | None = None) -> Lease:
        """`async with` gives each executable's index, or the reason why it has none.

        All callers together wait at most `max_wait` seconds for one executable, from when it was first asked for.
        After that its answer is `still_indexing` while the work goes on. None waits to the end.
        """
        return Lease(self, executables, max_wait)

    def lease_with_nameless(self, executables: Collection[ExecutableId], max_wait: float | None) -> Lease:
        """Internal. In place of `not_found`, it gives the index of a file that has only `.eh_frame`'s ranges."""
        return Lease(self, executables, max_wait, with_nameless=True)

    async def replace_sources(self, sources: Iterable[Source]) -> None:
        """Internal. Whatever lacks a file is looked for again. A source that stays keeps its remembered answers.

        A removed source gets no new question, and is closed once the searches that are under way have ended.
        """
        removed, guarded = {source.source: source for source in self._sources}, []
        for source in sources:
            if source in removed:
                guarded.append(removed.pop(source))
            else:
                guarded.append(GuardedSource(source, self._services.settings, self._services.builder.keeps_up))
                await self._start(guarded[-1])
        self._sources = self._services.builder.sources = guarded
        self._services = replace(self._services, sources=guarded)
        for old in removed.values():
            old.is_removed = True
        closing = asyncio.create_task(_close_after(list(self._tasks), removed))
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        for entry in self._entries.values():
            if entry.task or not (entry.pointer and entry.pointer.is_full and entry.pointer.rank.is_loadable):
                self._search(entry)

    def needs_hints(self, executables: Iterable[ExecutableId]) -> list[ExecutableId]:
        """Internal. Those for which `hint` is worth its cost. Call it once for each batch."""
        needy, now = [], time.monotonic()
        for ids in executables:
            if (entry := self._entries.get(ids)) is None:
                needy.append(ids)
            elif not entry.is_full:
                entry.work.batches += 1
                if entry.hinted_at == -inf or (entry.has_stale_hints(now) and self._could_use_hints(entry)):
                    entry.hinted_at = now
                    needy.append(ids)
        return needy

    def hint(self, hints: Mapping[ExecutableId, Hints]) -> None:
        """Internal. Call it just before `lease` or `pending`. It starts the searches, the most frames first."""
        for ids, given in sorted(hints.items(), key=lambda item: -item[1].frames):
            if (entry := self._entries.get(ids)) is None:
                self._add(ids).add_hints(given)
                continue
            would_help = self._could_use_hints(entry)
            if entry.add_hints(given) and would_help and not entry.is_full:
                entry.has_new_hints = not entry.pointer and not entry.first_search
                self._search(entry)

    def pending(self, executables: Iterable[ExecutableId], max_delay: float) -> list[ExecutableId]:
        """Internal. Those whose symbols are worth waiting for. It starts the search for any that is new."""
        self._max_delay, now, found = max_delay, time.time(), []
        for ids in executables:
            entry = self._entries.get(ids) or self._add(ids)
            if entry.is_full:
                continue
            self._mark_asked(entry, time.monotonic())
            if (sighting := entry.sighting or self._first_sighting(entry)) and is_pending(
                entry, sighting, max_delay, now
            ):
                found.append(ids)
        return found

    async def wait_while_pending(self, executables: Collection[ExecutableId], max_delay: float, seconds: float) -> None:
        """Internal. Returns once none is pending, or after `seconds`."""
        deadline = time.monotonic() + seconds
        while self._tidier and (found := self.pending(executables, max_delay)):
            if (left := deadline - time.monotonic()) <= 0:
                return
            if (entry := self._entries.get(found[-1])) and entry.sighting:
                until_known = entry.sighting.first_seen + max_delay - time.time()
                entry.changed = entry.changed or asyncio.Event()
                await wait_for(entry.changed, min(left, until_known) if until_known > 0 else left)

    def has_answers(self, executables: Iterable[ExecutableId]) -> bool:
        """Internal. False if a lease is likely to wait."""
        entries = self._entries
        return all((entry := entries.get(ids)) and not entry.first_search for ids in executables)

    def explain(self, executable: ExecutableId) -> ExecutableStatus | None:
        """None if it has not been asked for lately."""
        entry = self._entries.get(executable)
        return entry.status() if entry else None

    def statistics(self) -> PoolStatistics:
        handles = self._handles
        return PoolStatistics(
            open_handles=len(handles.open),
            leased_handles=len(handles.open) - len(handles.idle),
            mapped_bytes=handles.mapped_bytes,
            max_handles=handles.max_handles,
            max_mapped_bytes=handles.max_mapped_bytes,
            cache_bytes=self._cache.used_bytes,
            cache_max_bytes=self._cache.max_bytes,
            acquiring=len(self._tasks),
            builds=dict(self._services.builder.outcomes),
            source_requests={(s.name, outcome): count for s in self._sources for outcome, count in s.requests.items()},
        )

    async def _start(self, source: GuardedSource) -> None:
        await source.source.start(replace(self._services.context, changed=partial(self._on_files_changed, source)))

    def _could_use_hints(self, entry: Entry) -> bool:
        return any(s.source.uses_hints or not s.source.may_ask(entry.work.hints) for s in self._sources)

    def _first_sighting(self, entry: Entry) -> Sighting | None:
        """None without a well-formed id. It blocks for one small file, once for each executable."""
        if entry.outcome.reason is Reason.NO_BUILD_ID or not any(well_formed(entry.ids)):
            return None
        entry.sighting = self._sightings.recall(entry.ids, entry.added_at)
        if not entry.task:
            entry.cancel_retry()
            self._after_search(entry)
        return entry.sighting

    def _mark_asked(self, entry: Entry, now: float) -> None:
        self._entries.move_to_end(entry.ids)
        entry.used_at = now

    def _take(self, executables: Iterable[ExecutableId], answers: Answers, held: list[Handle]) -> list[Entry]:
        """Answers for each with what there is now, and returns those that are still being looked for."""
        entries, now, pending = self._entries, time.monotonic(), []
        for ids in executables:
            entry = entries.get(ids) or self._add(ids)
            self._mark_asked(entry, now)
            if entry.pointer and (handle := self._handles.take(entry.pointer.key) or self._reopen(entry)):
                held.append(handle)
                answers[ids] = handle.index
            else:
                answers[ids] = entry.reason
            if entry.first_search:
                pending.append(entry)
        return pending

    async def _wait_and_take(
        self, pending: list[Entry], max_wait: float | None, answers: Answers, held: list[Handle]
    ) -> None:
        for entry in pending:
            entry.waiters += 1
        try:
            for entry in pending:
                await entry.wait(max_wait)
            if self._tidier:
                self._take([entry.ids for entry in pending], answers, held)
        finally:
            self._handles.release([handle for entry in pending for handle in entry.stop_waiting()])

    def _add(self, ids: ExecutableId) -> Entry:
        if self._tidier is None:
            raise RuntimeError("the pool is not open: enter it with `async with` first")
        if len(self._entries) >= MOST_EXECUTABLES:
            self._forget_oldest()
        entry = self._entries[ids] = Entry(ids, used_at=time.monotonic())
        self._search(entry)
        return entry

    def _reopen(self, entry: Entry) -> Handle | None:
        """Maps an evicted index again. If it has left the cache too, the executable is as good as new."""
        with suppress(OSError):  # the search meets the same error, and reports it
            if entry.pointer and (index := self._services.builder.indexes.reopen(entry.pointer.key)):
                return self._handles.add(entry.pointer.key, index)
        entry.start_afresh()
        self._search(entry)
        return None

    def _search(self, entry: Entry) -> None:
        entry.cancel_retry()
        entry.search_again = True
        if entry.task is None and self._tidier:
            entry.task, entry.searching_since = asyncio.create_task(self._acquire(entry)), time.time()
            self._tasks.add(entry.task)
            entry.task.add_done_callback(self._tasks.discard)

    async def _acquire(self, entry: Entry) -> None:
        install = partial(self._install, entry)
        while entry.search_again:
            entry.search_again, look, services = False, entry.first_search, self._services
            hints, entry.work.is_retry = entry.work.hints, not look
            try:
                outcome = await Acquisition(entry.ids, entry.pointer, services, install, entry.work).run()
            except Exception as error:  # a fault of ours, or of a source's, must not leave batches waiting
                log.exception("Looking for an executable's symbols failed")
                outcome = Outcome(Reason.SOURCE_UNAVAILABLE, f"internal error: {type(error).__name__}", {}, failed=True)
            entry.outcome, entry.reason = outcome, outcome.reason
            # Files, sources or hints that are changing get one more pass before anyone is told that there is nothing.
            is_changing = outcome.reason is Reason.STILL_INDEXING or services is not self._services
            is_changing |= hints is not entry.work.hints
            if look is entry.first_search and not (entry.search_again and is_changing):
                entry.settle()
        entry.task, entry.has_new_hints, entry.work.batches = None, False, 0
        self._after_search(entry)

    def _install(self, entry: Entry, pointer: Pointer | None, index: Index | None) -> None:
        entry.point_to(pointer)
        if pointer is None or index is None:
            return
        if handle := self._handles.take(pointer.key):
            index.close()
        else:
            handle = self._handles.add(pointer.key, index)
        if entry.waiters:
            entry.kept_for_waiters.append(handle)
        else:
            self._handles.release([handle])
        if pointer.is_full and entry.first_search:
            entry.first_search.answered.set()

    def _after_search(self, entry: Entry) -> None:
        if entry.sighting and (sighting := after_search(entry, entry.sighting, self._max_delay)) != entry.sighting:
            entry.sighting = sighting
            self._sightings.save(entry.ids, sighting)
        entry.announce_change()
        self._schedule_retry(entry)

    def _schedule_retry(self, entry: Entry) -> None:
        if entry.outcome.failed:
            entry.backoff = entry.backoff or backoff(
                FIRST_RETRY_SECONDS, self._services.settings.retry_failed, jitter=0.1
            )
            pause = next(entry.backoff)
        else:
            entry.backoff, pause = None, max(entry.outcome.expires - time.monotonic(), 0) + 0.01
        retry = self._search
        if entry.sighting and self._sources_to_ask_again():
            early = seconds_to_next_ask(entry, entry.sighting, self._max_delay, time.time()) + 0.01
            if early < pause:
                pause, retry = early, self._ask_again
        if pause < inf:
            entry.retry = asyncio.get_running_loop().call_later(pause, retry, entry)
            entry.next_try = time.time() + pause

    def _sources_to_ask_again(self) -> list[GuardedSource]:
        """Those that may gain a file without a word. What a hint points to, such as an image, does not change."""
        return [s for s in self._sources if s.source.remote and not (s.source.reports_changes or s.source.uses_hints)]

    def _ask_again(self, entry: Entry) -> None:
        for source in self._sources_to_ask_again():
            source.forget(entry.outcome.watched)
        self._search(entry)

    def _on_files_changed(self, source: GuardedSource, ids: Collection[str]) -> None:
        source.forget(ids)
        touched = set(ids)
        for entry in self._entries.values():
            if entry.task or not touched.isdisjoint(entry.outcome.watched):
                self._search(entry)

    def _forget_oldest(self) -> None:
        _, entry = self._entries.popitem(last=False)
        entry.cancel_retry()
        entry.settle()
        if entry.task:
            entry.task.cancel()

    async def _tidy_for_ever(self) -> None:
        """Forgets executables that no longer run, and tells the cache which of its files are in use."""
        while True:
            since = time.monotonic()
            await asyncio.sleep(_TIDY_EVERY_SECONDS)
            long_ago = time.monotonic() - FORGET_AFTER_SECONDS
            while (oldest := next(iter(self._entries.values()), None)) and oldest.used_at < long_ago:
                self._forget_oldest()
            used = [(e.ids, e.pointer) for e in self._entries.values() if e.used_at >= since]
            await in_thread(FILES, self._mark_used, used)

    def _mark_used(self, used: list[tuple[ExecutableId, Pointer | None]]) -> None:
        for ids, pointer in used:
            self._sightings.mark_used(ids)
            if pointer:
                mark_used(self._cache.path(Kind.POINTERS, key_of(*well_formed(ids))))
                mark_used(self._cache.path(Kind.INDEXES, pointer.key))


async def _close_after(searches: Collection[asyncio.Task[None]], sources: Iterable[Source]) -> None:
    await asyncio.gather(*searches, return_exceptions=True)
    for source in sources:
        await source.close()
