"""From chosen files to their index: out of the cache, from a store that shares it, or built in a child process."""

import asyncio
import logging
import math
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache, TLRUCache

from symbolizer.acquire import jobs
from symbolizer.acquire.budget import BuildBudget
from symbolizer.acquire.files import Files, Unfit
from symbolizer.acquire.guarded_source import GuardedSource
from symbolizer.acquire.matching import is_index_of
from symbolizer.acquire.search import Candidate
from symbolizer.acquire.slots import Slot, Slots
from symbolizer.cache.disk import DiskCache, key_of, sha256_of
from symbolizer.cache.indexes import Indexes
from symbolizer.common.threads import FILES, TRANSFERS, in_thread
from symbolizer.executables import Role
from symbolizer.index.layout import CorruptIndex
from symbolizer.index.reader import Index, verify_index
from symbolizer.reasons import NoSymbols, Reason, SourceUnavailable
from symbolizer.settings import Settings

log = logging.getLogger(__name__)

OUTCOMES = ("built", "fetched", "published", "malformed", "too_large", "failed")
LASTING = (Reason.MALFORMED, Reason.TOO_LARGE)
WAIT_FOR_ANOTHER_PROCESS_SECONDS = 20.0  # once it shows no sign of life
FETCHED_AHEAD = 4  # executables whose files are fetched while every build is taken
_MOST_REMEMBERED = 10_000
_INDEXES = "indexes"  # to the breaker all are one request: a store that refuses them may still serve files


@dataclass(frozen=True)
class Made:
    key: str
    index: Index  # the caller's to close
    to_share: Path | None = None  # when it was built here and a store takes indexes


class _Failure(NamedTuple):
    stamp: str  # of the file that is blamed
    reason: Reason
    detail: str
    expires: float


class Builder:
    def __init__(self, cache: DiskCache, settings: Settings) -> None:
        self.indexes = Indexes(cache)
        self.outcomes = Counter(dict.fromkeys(OUTCOMES, 0))
        self.sources: Sequence[GuardedSource] = ()
        self.keeps_up = asyncio.Event()  # cleared while too many finished downloads wait for their turn
        self.keeps_up.set()
        self._waiting_downloads = 0
        self._cache, self._settings = cache, settings
        self._budget = BuildBudget(settings.max_builds, settings.build_memory_bytes)
        largest_file = max(2 * settings.max_file_bytes, jobs.BuildLimits.max_file_size)  # DWARF may be compressed
        self._limits = jobs.BuildLimits(settings.build_timeout, self._budget.memory_bytes, largest_file)
        self._under_way = Slots(self._budget.max_builds + FETCHED_AHEAD)
        self._making: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._digests: LRUCache[str, str] = LRUCache(_MOST_REMEMBERED)
        self._split_units: LRUCache[str, tuple[str, ...]] = LRUCache(_MOST_REMEMBERED)
        self._failures: TLRUCache[str, _Failure] = TLRUCache(_MOST_REMEMBERED, lambda _, failure, __: failure.expires)

    @property
    def _takers(self) -> list[GuardedSource]:
        return [source for source in self.sources if source.source.takes_indexes]

    async def split_units_needed(self, candidate: Candidate, files: Files) -> tuple[str, ...]:
        if candidate.offer.needs_split is not None or not candidate.offer.facts.is_split:
            return candidate.offer.needs_split or ()
        if (units := self._split_units.get(candidate.stamp)) is None:
            path = await files.path_of(candidate)
            async with self._budget.reserve(await in_thread(FILES, jobs.estimate_build_memory, [path])):
                units = self._split_units[candidate.stamp] = await jobs.split_units_needed(path)
        return units

    async def make(self, inputs: Sequence[Candidate], files: Files) -> Made:
        """`inputs` has the best file first. Raises `Unfit`, or OSError when the cache fails us."""
        key = key_of(*sorted([await self._digest(candidate, files) for candidate in inputs]))
        async with self._making.setdefault(key, asyncio.Lock()):
            if made := await self._cached(key):
                return made
            if failure := self._failures.get(key):
                blamed = next((candidate for candidate in inputs if candidate.stamp == failure.stamp), inputs[0])
                raise Unfit(blamed, failure.reason, failure.detail)
            try:
                return await self._make_once(key, inputs, files)
            except Unfit as unfit:
                self._remember(key, unfit)
                raise

    async def share(self, made: Made, files: Files) -> None:
        if made.to_share is None:
            return
        for source in self._takers:
            with suppress(SourceUnavailable):  # it is logged and counted, and costs another replica one build
                await source.call(
                    _INDEXES, partial(source.source.publish_index, made.key, made.to_share), files.work, None
                )
                self.outcomes["published"] += 1

    async def _cached(self, key: str) -> Made | None:
        for candidate in (key, self._key_without_lines(key)):
            if index := await self.indexes.open(candidate):
                return Made(candidate, index)
        return None

    def _key_without_lines(self, key: str) -> str:
        """For an index whose DWARF was over our limits. Other limits try again, and so does the next period."""
        return key_of(key, astuple(self._limits), time.time() // self._settings.retry_too_large)

    def _remember(self, key: str, unfit: Unfit) -> None:
        reason = unfit.problem.reason
        if reason is Reason.NOT_FOUND:  # the files are sound, and hold no names: that will not change
            self._failures[key] = _Failure(unfit.candidate.stamp, reason, unfit.detail, math.inf)
            return
        self.outcomes[reason.value if reason in LASTING else "failed"] += 1
        if reason in LASTING:
            expires = time.monotonic() + self._settings.retry_after(reason)
            self._failures[key] = _Failure(unfit.candidate.stamp, reason, unfit.detail, expires)
        log.warning("Cannot index %s", unfit)

    async def _digest(self, candidate: Candidate, files: Files) -> str:
        if digest := candidate.offer.sha256 or self._digests.get(candidate.stamp):
            return digest
        path = await files.path_of(candidate)
        try:
            digest = await in_thread(TRANSFERS, sha256_of, path)
        except OSError as error:
            await files.check_unchanged([candidate])
            raise Unfit(candidate, Reason.SOURCE_UNAVAILABLE, error.strerror or str(error)) from error
        await files.check_unchanged([candidate])
        self._digests[candidate.stamp] = digest
        return digest

    @asynccontextmanager
    async def _turn(self, inputs: Sequence[Candidate], files: Files) -> AsyncIterator[Slot]:
        downloads = int(any(candidate.offer.downloaded for candidate in inputs))
        slot = Slot(self._under_way, files.work.waiting_frames)
        self._count_waiting(downloads)
        try:
            await slot.take()
        finally:
            self._count_waiting(-downloads)
        async with slot:
            yield slot

    def _count_waiting(self, downloads: int) -> None:
        self._waiting_downloads += downloads
        if self._waiting_downloads < FETCHED_AHEAD:
            self.keeps_up.set()
        else:
            self.keeps_up.clear()

    async def _make_once(self, key: str, inputs: Sequence[Candidate], files: Files) -> Made:
        async with (
            self._turn(inputs, files) as slot,
            self._cache.build_lock(key, WAIT_FOR_ANOTHER_PROCESS_SECONDS, on_wait=slot.give_up),
        ):
            if made := await self._cached(key):
                return made
            await slot.take()
            fetched = await self._fetch_shared(key, inputs, files, slot)
            finished, is_complete = (fetched, True) if fetched else await self._build(inputs, files, slot)
            key = key if is_complete else self._key_without_lines(key)
            self.outcomes["fetched" if fetched else "built" if is_complete else "too_large"] += 1
            to_share = files.new_file() if self._takers and is_complete and not fetched else None
            if to_share:
                await in_thread(TRANSFERS, shutil.copyfile, finished, to_share)  # the cache's may be evicted meanwhile
            index = Index(finished)  # mapped first, so that it serves even if it is evicted at once
            if not is_complete:
                log.warning("%s gives only names: %s", inputs[0].offer.location, " ".join(index.image.notes))
            try:
                await self.indexes.keep(key, finished)
            except BaseException:
                index.close()
                raise
            return Made(key, index, to_share)

    async def _fetch_shared(self, key: str, inputs: Sequence[Candidate], files: Files, slot: Slot) -> Path | None:
        for source in self.sources:
            if not source.source.holds_indexes:
                continue
            path = files.new_file()
            try:
                if await source.call(_INDEXES, partial(source.source.fetch_index, key, path), files.work, slot):
                    await in_thread(TRANSFERS, _check_shared, path, inputs)
                    return path
            except SourceUnavailable:
                continue
            except CorruptIndex as error:
                log.warning("An index shared through %s is damaged and will be built here: %s", source.name, error)
        return None

    async def _build(self, inputs: Sequence[Candidate], files: Files, slot: Slot) -> tuple[Path, bool]:
        """The index, and whether our limits allowed all of it."""
        paths, output = [await files.path_of(candidate, slot) for candidate in inputs], files.new_file()
        await slot.take(lambda: math.inf)  # after a slow download, it goes before any that has not begun
        await files.check_unchanged(inputs)
        try:
            estimate = await in_thread(FILES, jobs.estimate_build_memory, paths)
            async with self._budget.reserve(estimate, files.work.waiting_frames):
                is_complete = await jobs.build_index(paths, output, self._limits, self._cache.reserving)
        except NoSymbols as error:
            await files.check_unchanged(inputs)
            raise Unfit(inputs[0], error.reason, str(error)) from error
        await files.check_unchanged(inputs)
        return output, is_complete


def _check_shared(path: Path, inputs: Sequence[Candidate]) -> None:
    programs = [
        candidate.offer.facts for candidate in inputs if candidate.offer.facts.role in (Role.EXECUTABLE, Role.DEBUG)
    ]
    verify_index(path)
    with Index(path) as index:
        if not is_index_of(index.image.ids, programs):
            raise CorruptIndex("it is another program's")
