"""What the searches of one pool share: its sources, its cache and its builder."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Set
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from symbolizer.acquire import jobs
from symbolizer.acquire.builder import Builder
from symbolizer.acquire.guarded_source import GuardedSource
from symbolizer.acquire.pointers import Pointer
from symbolizer.cache.disk import DiskCache
from symbolizer.settings import Settings
from symbolizer.sources.base import Source, SourceContext
from symbolizer.sources.hints import Hints


class Services:
    def __init__(self, cache: DiskCache, settings: Settings, announce: Callable[[Set[str], str], None]) -> None:
        """`announce` takes the ids of files that came, changed or left, and their source's name."""
        self.cache, self.settings, self.builder = cache, settings, Builder(cache, settings)
        self.context = SourceContext(
            cache,
            settings.max_file_bytes,
            jobs.Inspector().inspect,
            jobs.inspect_files,
            lambda _: None,
            settings.retry_missing,
        )
        self.sources: list[GuardedSource] = []
        self._announce = announce
        self._closing: set[asyncio.Task[None]] = set()  # each waits to close sources that were removed

    async def replace_sources(self, sources: Iterable[Source], searches: Collection[asyncio.Task[None]]) -> None:
        """If a new source fails to start, nothing changes. A source that stays keeps its remembered answers.

        A removed source gets no new question, and is closed once the present `searches` have ended.
        """
        removed, wanted = {guarded.source: guarded for guarded in self.sources}, []
        async with AsyncExitStack() as undo:
            for source in sources:
                if (guarded := removed.pop(source, None)) is None:
                    guarded = GuardedSource(source, self.settings, self.builder.keeps_up)
                    await source.start(replace(self.context, changed=partial(self._on_change, guarded)))
                    undo.push_async_callback(source.close)
                wanted.append(guarded)
            undo.pop_all()
        self.sources = self.builder.sources = wanted
        for guarded in removed.values():
            guarded.is_removed = True
        self._closing.add(closing := asyncio.create_task(_close_after(list(searches), removed)))
        closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        await self.replace_sources((), ())
        await asyncio.gather(*self._closing)

    def could_use_more(self, hints: Hints) -> bool:
        return any(guarded.source.uses_hints or not guarded.source.may_ask(hints) for guarded in self.sources)

    def mark_used(self, pointers: Iterable[Pointer | None]) -> None:
        used = [record for pointer in pointers if pointer for record in pointer.records]
        for guarded in self.sources:
            if records := {record for name, record in used if name == guarded.name}:
                guarded.source.mark_used(records)

    def _on_change(self, source: GuardedSource, changed: Collection[str]) -> None:
        source.forget(changed)
        self._announce(set(changed) - {""}, source.name)


async def _close_after(searches: Collection[asyncio.Task[None]], sources: Iterable[Source]) -> None:
    await asyncio.gather(*searches, return_exceptions=True)
    async with AsyncExitStack() as stack:
        for source in sources:
            stack.push_async_callback(source.close)
