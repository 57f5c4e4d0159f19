"""The first release's records claim lines for any trace of DWARF. Only the file itself can tell how much it covers."""

import asyncio
import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from cachetools import LRUCache

from symbolizer.acquire.jobs import inspect_files
from symbolizer.common.errors import describe
from symbolizer.common.threads import FILES, in_thread
from symbolizer.executables import Defect, FileFacts, Role, Unusable
from symbolizer.reasons import SourceUnavailable
from symbolizer.sources.base import Offer
from symbolizer.store import layout
from symbolizer.store.client import Store
from symbolizer.store.writer import StoreWriter

_MOST_REMEMBERED = 10_000
_FILES_AT_A_TIME = 2


def is_unmeasured(facts: FileFacts) -> bool:
    return facts.line_share is None and facts.role in (Role.EXECUTABLE, Role.DEBUG)


class Remeasurer:
    """For those who judge a store's files without indexing them. With a writer, it completes the records too."""

    def __init__(self, store: Store, writer: StoreWriter | None = None, scratch: Path | None = None) -> None:
        self._store, self._writer, self._scratch = store, writer, scratch
        self._known: LRUCache[str, FileFacts | None] = LRUCache(_MOST_REMEMBERED)
        self._turns = asyncio.Semaphore(_FILES_AT_A_TIME)

    async def offers(self, offers: list[Offer]) -> list[Offer]:
        """With their true facts, and without any whose file turns out to be lost. Raises SourceUnavailable."""
        measured = [(offer, await self.facts(offer.sha256, offer.size, offer.facts)) for offer in offers]
        return [replace(offer, facts=facts) for offer, facts in measured if facts]

    async def facts(self, sha256: str, size: int, recorded: FileFacts) -> FileFacts | None:
        if not is_unmeasured(recorded):
            return recorded
        if sha256 not in self._known:
            async with self._turns:
                if sha256 not in self._known:
                    self._known[sha256] = await self._measure(sha256, size)
        return self._known[sha256]

    async def _measure(self, sha256: str, size: int) -> FileFacts | None:
        try:
            with await in_thread(FILES, lambda: tempfile.TemporaryFile(dir=self._scratch)) as file:
                if not await self._store.download(layout.file_key(sha256), path := path_of(file), size):
                    return None
                (facts,) = await inspect_files([path])
                if isinstance(facts, Unusable):
                    if facts.defect is Defect.UNREADABLE:
                        raise SourceUnavailable(f"one of its files could not be checked: {facts.detail}")
                    return None
                if self._writer:
                    with suppress(SourceUnavailable):  # it may not be allowed to overwrite
                        await self._writer.put(path, "", sha256, size, facts)
                return facts
        except OSError as error:
            raise SourceUnavailable(f"one of its files could not be written to disk: {describe(error)}") from None


def path_of(unnamed: IO[bytes]) -> Path:
    """By which a child can open a temporary file. One without a name is gone even when we are killed."""
    return Path(f"/proc/{os.getpid()}/fd/{unnamed.fileno()}")
