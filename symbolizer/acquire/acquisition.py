"""One attempt to give an executable its best index: from the cache first, then from whatever the sources hold."""

import errno
import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf

from symbolizer.acquire.builder import LASTING, Builder
from symbolizer.acquire.circuit_breaker import GuardedSource
from symbolizer.acquire.files import Files, Unfit
from symbolizer.acquire.matching import Ambiguous, Rank, is_same_program, well_formed
from symbolizer.acquire.pointers import Pointer, read_pointer, write_pointer
from symbolizer.acquire.search import Candidate, Search
from symbolizer.acquire.work import Work
from symbolizer.common.threads import FILES, in_thread
from symbolizer.executables import ExecutableId
from symbolizer.index.reader import Index
from symbolizer.reasons import Quality, Reason, SourceUnavailable
from symbolizer.settings import Settings
from symbolizer.sources.base import Rejection, SourceContext

log = logging.getLogger(__name__)

# When several things went wrong, the first of these is the reason given.
_PRECEDENCE = (
    Reason.AMBIGUOUS_ID,
    Reason.SOURCE_UNAVAILABLE,
    Reason.STILL_INDEXING,
    Reason.TOO_LARGE,
    Reason.MALFORMED,
    Reason.NOT_FOUND,
)
_PASSING = (Reason.SOURCE_UNAVAILABLE, Reason.STILL_INDEXING)
_FINAL = (Reason.AMBIGUOUS_ID, *LASTING)
_MOST_ROUNDS = 8
_DISK_FULL = os.strerror(errno.ENOSPC)  # a child process reports it only in words

# Takes the executable's new index, open, with its pointer; or None twice when the old one must be used no more.
# A pointer alone describes the present index anew.
Install = Callable[[Pointer | None, Index | None], None]


@dataclass(frozen=True)
class Services:
    sources: Sequence[GuardedSource]
    context: SourceContext
    builder: Builder
    settings: Settings


@dataclass(frozen=True, slots=True)
class Outcome:
    reason: Reason  # why there is no index, if there is none
    detail: str
    answers: dict[str, str]
    watched: tuple[str, ...] = ()
    failed: bool = False  # for a passing cause, so it is tried again with backoff
    expires: float = inf  # otherwise, when to look again, on the monotonic clock
    may_arrive: bool = False  # nothing but a file is lacking, or the rest of one


class Acquisition:
    def __init__(
        self, ids: ExecutableId, current: Pointer | None, services: Services, install: Install, work: Work
    ) -> None:
        self._wanted, self._current, self._install = well_formed(ids), current, install
        self._builder, self._cache, self._settings = services.builder, services.context.cache, services.settings
        self._earlier = current.reference if current else None
        self._files = Files(services.context, work)
        self._search = Search(self._wanted, services.sources, self._files, work)
        self._sources, self._work = {source.name: source for source in services.sources}, work
        self._is_unconfirmed = False  # a store could not say whether the index's files are still in it

    async def run(self) -> Outcome:
        if not any(self._wanted):
            return Outcome(Reason.NO_BUILD_ID, "the profile gives no well-formed id for it", {})
        try:
            await self._open_cached()
            for _ in range(_MOST_ROUNDS):
                if await self._round():
                    break
            if (current := self._current) and current.is_provisional != self._is_provisional(current.rank):
                await self._adopt(replace(current, is_provisional=not current.is_provisional), None)
        except Ambiguous as error:
            self._search.problems.append(Rejection(Reason.AMBIGUOUS_ID, str(error)))
            await self._adopt(None, None)
        except OSError as error:
            detail = f"cannot work in the cache {self._cache.directory}: {error.strerror or error}"
            log.warning("Some frames stay unnamed: %s", detail)
            self._search.problems.append(Rejection(Reason.SOURCE_UNAVAILABLE, detail))
        finally:
            self._work.is_downloading = self._work.is_building = False
            await self._files.clear()
        if any(_DISK_FULL in problem.detail for problem in self._search.problems):
            await in_thread(FILES, self._cache.make_room)
        return self._outcome()

    async def _open_cached(self) -> None:
        pointer = self._current or await in_thread(FILES, read_pointer, self._cache, self._wanted)
        if pointer and await self._was_removed(pointer):
            self._current = pointer
            await self._adopt(None, None)
        elif pointer and self._current is None:
            self._earlier = pointer.reference
            if index := await self._builder.indexes.open(pointer.key):
                self._current = pointer
                self._install(pointer, index)

    async def _was_removed(self, pointer: Pointer) -> bool:
        """While its store cannot be reached, the index serves."""
        for name, record in pointer.records:
            try:
                if name in self._sources and await self._sources[name].was_removed(record, self._work):
                    return True
            except SourceUnavailable:
                self._is_unconfirmed = True
                break
        return False

    async def _round(self) -> bool:
        """Tries the best files that are left. False if it ruled one out, so that the next best is worth a try."""
        is_final = bool(self._current and self._current.is_final)
        main = await self._search.main_files(self._earlier, local_only=is_final)
        reference = self._search.reference
        if self._current and reference and not is_same_program(self._current.reference, reference):
            await self._adopt(None, None)
            return False
        if not main:
            return True
        promised = Rank.of([candidate.offer.facts for candidate in main])
        if self._is_no_better(main, promised):
            return True
        try:
            quality = await self._index(main, promised)
        except Unfit as unfit:
            self._search.rule_out(unfit.candidate, unfit.problem)
            return False
        if quality < promised.quality:  # its DWARF is broken, say, and another copy's may not be
            self._search.rule_out(main[0], None)
        return quality >= promised.quality

    def _is_provisional(self, rank: Rank) -> bool:
        return not rank.is_loadable and self._search.has_remote_failure

    def _is_no_better(self, main: list[Candidate], promised: Rank) -> bool:
        current = self._current
        if current is None:
            return False
        is_unchanged = current.stamps == _stamps(main) and current.rank == promised and not current.notes
        return is_unchanged or promised < current.rank

    async def _index(self, main: list[Candidate], promised: Rank) -> Quality:
        """Makes the index, adopts it unless the present one is better, and returns its quality."""
        extra, lacking = await self._supplements(main[0])
        if lacking and self._current and promised._replace(is_whole=False) < self._current.rank:
            return promised.quality
        self._work.is_building = promised.quality > Quality.NOTHING
        made = await self._builder.make([*main, *extra], self._files)
        image = made.index.image
        rank = promised._replace(quality=image.quality, is_whole=not lacking)
        if self._current and rank < self._current.rank:
            made.index.close()
        else:
            reference, notes = self._search.reference or main[0].offer.facts, image.notes or tuple(lacking)
            source, stamps = main[0].source.name, _stamps(main)
            records = tuple((used.source.name, used.offer.record) for used in (*main, *extra) if used.offer.record)
            pointer = Pointer(made.key, rank, reference, source, stamps, notes, records, self._is_provisional(rank))
            await self._adopt(pointer, made.index)
        await self._builder.share(made, self._files)
        return image.quality

    async def _supplements(self, best: Candidate) -> tuple[list[Candidate], list[str]]:
        """The dwz and split files that it refers to, and a sentence for what no source has.

        They are looked up by id. The paths written in the file are never used.
        """
        found, lacking = [], []
        if dwz_id := best.offer.facts.needs_dwz:
            if dwz := await self._search.dwz_file(dwz_id):
                found.append(dwz)
            else:
                lacking.append(f"no source has its dwz file, whose GNU id is {dwz_id}")
        if units := await self._builder.split_units_needed(best, self._files):
            split, missing = await self._search.split_files(units)
            found += split
            if missing:
                lacking.append(f"no source has a .dwo or .dwp file for {missing} of its {len(units)} split units")
        return found, lacking

    async def _adopt(self, pointer: Pointer | None, index: Index | None) -> None:
        is_news, self._current = pointer != self._current, pointer
        self._earlier = pointer.reference if pointer else None
        try:
            if is_news:
                with suppress(OSError):  # the index serves all the same, and is found again through its files
                    await in_thread(FILES, write_pointer, self._cache, self._wanted, pointer)
        finally:
            self._install(pointer, index)  # last, since whoever it wakes may close the pool

    def _outcome(self) -> Outcome:
        search, current = self._search, self._current
        problems = sorted(search.problems, key=lambda problem: _PRECEDENCE.index(problem.reason))
        reasons = [problem.reason for problem in problems]
        details = [*(current.notes if current else ()), *(problem.detail for problem in problems[:3])]
        retries = [time.monotonic() + self._settings.retry_after(reason) for reason in reasons if reason in LASTING]
        is_done = bool(current and current.is_final)
        digests = [record.rpartition("/")[2] for _, record in current.records] if current else []
        return Outcome(
            reasons[0] if reasons else Reason.NOT_FOUND,
            "; ".join(dict.fromkeys(details)),
            search.answers,
            (*search.watched, *digests),
            failed=self._is_unconfirmed or (not is_done and any(reason in _PASSING for reason in reasons)),
            expires=inf if is_done else min([search.expires, *retries]),
            may_arrive=all(problem.is_partial or problem.reason not in _FINAL for problem in problems),
        )


def _stamps(main: list[Candidate]) -> tuple[str, ...]:
    return tuple(candidate.stamp for candidate in main)
