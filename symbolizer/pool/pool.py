"""Leases on the indexes of executables."""

import os
import resource
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from symbolizer.acquire.child import dismiss_spares
from symbolizer.cache.disk import DiskCache, default_directory
from symbolizer.common.threads import FILES, in_thread
from symbolizer.executables import ExecutableId
from symbolizer.index.reader import Index
from symbolizer.pool.finder import Finder
from symbolizer.pool.handles import Handle, Leased, OpenIndexes, named_or_reason
from symbolizer.pool.status import ExecutableStatus, PoolStatistics
from symbolizer.pool.table import Row
from symbolizer.reasons import Reason
from symbolizer.settings import Settings
from symbolizer.sources.base import Source

_Taken = dict[ExecutableId, Index | Reason]


class Lease:
    """Until its block ends, every index that it gave stays open."""

    def __init__(
        self, pool: "Pool", executables: Collection[ExecutableId], max_wait: float | None, with_nameless: bool
    ) -> None:
        self._pool, self._executables, self._max_wait, self._with_nameless = pool, executables, max_wait, with_nameless
        self.handles: list[Handle] = []

    async def __aenter__(self) -> Leased:
        answers: _Taken = {}
        try:
            if awaited := self._pool._take(self._executables, answers, self):
                await self._pool._wait_and_take(awaited, self._max_wait, answers, self)
        except BaseException:
            await self.__aexit__()
            raise
        return answers if self._with_nameless else {ids: named_or_reason(answer) for ids, answer in answers.items()}

    async def __aexit__(self, *_: object) -> None:
        handles, self.handles = self.handles, []
        self._pool._indexes.release(handles)


class Pool:
    """Finds, builds and maps the indexes of executables. Enter it with `async with`, and use it on that loop only."""

    def __init__(
        self,
        sources: Iterable[Source],
        cache_dir: str | os.PathLike[str] | None = None,
        settings: Settings | None = None,
    ) -> None:
        settings = settings or Settings()
        self._first_sources = list(sources)
        self._cache = DiskCache(Path(cache_dir or default_directory()), settings.cache_max_bytes)
        self.finder = Finder(self._cache, settings, self._keep)  # internal
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._indexes = OpenIndexes(min(settings.max_handles, descriptors // 2), settings.max_mapped_bytes)
        self._waiting: dict[ExecutableId, set[Lease]] = {}

    async def __aenter__(self) -> Self:
        """Raises OSError if the cache directory cannot be written. A full one is not fatal."""
        try:
            await in_thread(FILES, self._cache.open)
            await self.finder.open(self._first_sources)
        except BaseException:
            await in_thread(FILES, self._cache.close)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.finder.close()
        finally:
            self._indexes.close()
            await in_thread(FILES, self._cache.close)
            await dismiss_spares()

    def lease(
        self, executables: Collection[ExecutableId], max_wait: float | None = None, *, with_nameless: bool = False
    ) -> Lease:
        """`async with` gives each executable's index, or the reason why it has none.

        All callers together wait at most `max_wait` seconds for one executable, from when it was first asked for.
        After that its answer is `still_indexing` while the work goes on. None waits to the end. `with_nameless` is
        internal: in place of `not_found`, it gives the index of a file that has only `.eh_frame`'s ranges.
        """
        return Lease(self, executables, max_wait, with_nameless)

    def explain(self, executable: ExecutableId) -> ExecutableStatus | None:
        """None if it has not been asked for lately."""
        row = self.finder.table.rows.get(executable)
        return ExecutableStatus.of(row) if row else None

    def statistics(self) -> PoolStatistics:
        indexes, table, services = self._indexes, self.finder.table, self.finder.services
        return PoolStatistics(
            open_handles=len(indexes.open),
            leased_handles=len(indexes.open) - len(indexes.idle),
            mapped_bytes=indexes.mapped_bytes,
            max_handles=indexes.max_handles,
            max_mapped_bytes=indexes.max_mapped_bytes,
            cache_bytes=self._cache.used_bytes,
            cache_max_bytes=self._cache.max_bytes,
            acquiring=len(table.running) + len(table.queue),
            builds=dict(services.builder.outcomes),
            source_requests={(s.name, outcome): n for s in services.sources for outcome, n in s.requests.items()},
        )

    def _take(self, executables: Iterable[ExecutableId], answers: _Taken, lease: Lease) -> list[Row]:
        """_Taken for each with what there is now, and returns those whose search is worth waiting for."""
        if not self.finder.is_open:
            raise RuntimeError("the pool is not open: enter it with `async with` first")
        ask, now, awaited = self.finder.table.ask, time.time(), []
        for ids in executables:
            row = ask(ids, now)
            if row.pointer and (handle := self._indexes.take(row.pointer.key) or self._reopen(row, row.pointer.key)):
                lease.handles.append(handle)
                answers[ids] = handle.index
            else:
                answers[ids] = row.outcome.reason
            if row.awaited_since is not None:
                awaited.append(row)
        self.finder.start_searches()
        return awaited

    async def _wait_and_take(self, awaited: list[Row], max_wait: float | None, answers: _Taken, lease: Lease) -> None:
        executables = {row.ids for row in awaited}
        for ids in executables:
            self._waiting.setdefault(ids, set()).add(lease)
        try:
            for row in awaited:
                await self.finder.wait_for_answer(row, max_wait)
            if self.finder.is_open:
                self._take(executables, answers, lease)
        finally:
            for ids in executables:
                self._waiting[ids].remove(lease)
                if not self._waiting[ids]:
                    del self._waiting[ids]

    def _reopen(self, row: Row, key: str) -> Handle | None:
        """Maps an evicted index again, unless it has left the cache too."""
        with suppress(OSError):  # the search meets the same error, and reports it
            if index := self.finder.services.builder.indexes.reopen(key):
                return self._indexes.add(key, index)
        self.finder.table.lose_index(row)
        return None

    def _keep(self, ids: ExecutableId, key: str, index: Index) -> None:
        if handle := self._indexes.take(key):
            index.close()
        else:
            handle = self._indexes.add(key, index)
        for lease in self._waiting.get(ids, ()):  # or it could be evicted before they wake
            handle.leases += 1
            lease.handles.append(handle)
        self._indexes.release([handle])
