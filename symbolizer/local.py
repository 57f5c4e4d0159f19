"""The index of a file that is at hand, for callers who have a path and no ids."""

import asyncio
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from symbolizer.acquire import jobs
from symbolizer.cache.disk import sha256_of
from symbolizer.common.threads import FILES, TRANSFERS, in_thread
from symbolizer.executables import Defect, ExecutableId, Role, Unusable
from symbolizer.index.reader import Index
from symbolizer.pool.pool import Pool
from symbolizer.reasons import NoSymbols, Reason
from symbolizer.sources.base import Downloads, Findings, Offer, Source
from symbolizer.sources.directory import DirectorySource
from symbolizer.sources.hints import NO_HINTS, Hints
from symbolizer.sources.tree import Signature, signature_of

StrPath = str | os.PathLike[str]


class FileSource(Source):
    """Offers one file, under `ids`."""

    remote = False

    def __init__(self, offer: Offer, signature: Signature) -> None:
        self.name, self.ids = f"file {offer.location}", offer.facts.ids
        self._offer, self._signature = offer, signature

    @classmethod
    async def of(cls, path: StrPath) -> Self:
        """Raises OSError if it cannot be read, and `NoSymbols` if it is no executable or debug file."""
        location = os.fspath(path)
        status = await in_thread(FILES, os.stat, location)
        if not (signature := await in_thread(FILES, signature_of, location)):
            raise NoSymbols(Reason.MALFORMED, f"{location}: it is not a regular file")
        sha256, (facts,) = await asyncio.gather(
            in_thread(TRANSFERS, sha256_of, Path(location)), jobs.inspect_files([Path(location)])
        )
        if isinstance(facts, Unusable):
            reason = Reason.SOURCE_UNAVAILABLE if facts.defect is Defect.UNREADABLE else Reason.MALFORMED
            raise NoSymbols(reason, f"{location}: {facts.detail}")
        if facts.role not in (Role.EXECUTABLE, Role.DEBUG):
            raise NoSymbols(Reason.MALFORMED, f"{location}: it only supplements a debug file, so give that file")
        # The digest stands in for the htlhash. A debug file has none, and two builds can share one.
        facts = replace(facts, ids=facts.ids._replace(htlhash=sha256))
        return cls(Offer(facts, location, status.st_size, sha256), signature)

    async def find(self, ids: ExecutableId, downloads: Downloads, hints: Hints = NO_HINTS) -> Findings:
        return [self._offer]

    async def still_holds(self, offer: Offer) -> bool:
        return await in_thread(FILES, signature_of, offer.location) == self._signature


async def take_index(pool: Pool, file: FileSource) -> Index:
    """The file's index, which is the caller's to close. `pool` must have `file` among its sources."""
    async with AsyncExitStack() as stack:
        answer = (await stack.enter_async_context(pool.lease([file.ids])))[file.ids]
        if isinstance(answer, Reason):
            status = pool.explain(file.ids)
            raise NoSymbols(answer, status.detail if status and status.detail else answer.value)
        stack.pop_all()  # the lease never ends, so the pool leaves the index open
        return answer


def open_executable(path: StrPath, *, symbols: Iterable[StrPath] = (), cache_dir: StrPath | None = None) -> Index:
    """The index of an executable or a debug file, from the cache or newly built. Close it, or use `with`.

    Its debug, dwz and split files are looked for in the directories `symbols`. Raises OSError or `NoSymbols`.
    """
    directories = [symbols] if isinstance(symbols, str | os.PathLike) else list(symbols)
    for directory in directories:
        os.stat(directory)

    async def index() -> Index:
        file = await FileSource.of(path)
        async with Pool([file, *map(DirectorySource, directories)], cache_dir) as pool:
            return await take_index(pool, file)

    with ThreadPoolExecutor(1) as thread:  # the caller may have an event loop of its own, as a notebook does
        return thread.submit(lambda: asyncio.run(index())).result()
