"""One attempt to give an executable its best index: from the cache first, then from whatever the sources hold."""

import errno
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import inf

from symbolizer.acquire.builder import LASTING, Made
from symbolizer.acquire.files import Files, Unfit
from symbolizer.acquire.matching import Ambiguous, Rank, is_index_of, is_same_program, well_formed
from symbolizer.acquire.pointers import Pointer, read_pointer, write_pointer
from symbolizer.acquire.search import Candidate, FileSearch
from symbolizer.acquire.services import Services
from symbolizer.acquire.trust import Claim
from symbolizer.acquire.work import Outcome, Work
from symbolizer.cache.disk import Kind
from symbolizer.common.threads import FILES, in_thread
from symbolizer.executables import ExecutableId
from symbolizer.index.reader import Index
from symbolizer.reasons import Quality, Reason, SourceUnavailable
from symbolizer.sources.base import Rejection
from symbolizer.store.origin import Origin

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


class Acquisition:
    def __init__(
        self, ids: ExecutableId, current: Pointer | None, services: Services, install: Install, work: Work
    ) -> None:
        self._asked_for, self._wanted, self._current, self._install = ids, well_formed(ids), current, install
        self._builder, self._cache, self._settings = services.builder, services.cache, services.settings
        self._earlier = _claim_of(current)
        self._files = Files(services.context, work)
        self._search = FileSearch(self._wanted, services.sources, self._files, work)
        self._sources, self._work = {source.name: source for source in services.sources}, work
        self._is_unconfirmed = False  # a store could not say whether the index's files are still in it

    async def run(self) -> Outcome:
        """The ids must not all be empty once they are well formed."""
        try:
            await self._open_cached()
            for _ in range(_MOST_ROUNDS):
                if await self._round():
                    break
            if (current := self._current) and current.is_provisional != self._is_provisional(current.rank):
                await self._adopt(replace(current, is_provisional=not current.is_provisional), None)
        except Ambiguous as error:
            may_be_settled = bool(self._wanted.htlhash)  # by the file that ran, once it arrives
            self._search.problems.append(Rejection(Reason.AMBIGUOUS_ID, str(error), may_be_settled))
            await self._adopt(None, None)
        except OSError as error:
            detail = f"cannot work in the cache {self._cache.directory}: {error.strerror or error}"
            log.warning("Some frames stay unnamed: %s", detail)
            self._search.problems.append(Rejection(Reason.SOURCE_UNAVAILABLE, detail))
        finally:
            self._work.is_downloading, self._work.building = False, Quality.NOTHING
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
            index = await self._builder.indexes.open(pointer.key)
            if index and index.image.ids == pointer.indexed:
                self._current, self._earlier = pointer, _claim_of(pointer)
                self._install(pointer, index)
                return
            if index:
                index.close()
            self._earlier = Claim(pointer.reference, Origin.AGENT)  # without its index it overrules nobody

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
        has_full = self._current.rank.origin if self._current and self._current.is_final else None
        main = await self._search.main_files(self._earlier, has_full)
        reference = self._search.reference
        if self._current and reference and not is_same_program(self._current.reference, reference):
            await self._adopt(None, None)
            return False
        if not main:
            return True
        promised = Rank.of([candidate.offer.facts for candidate in main], self._search.origin)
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
        promised, current = promised._replace(is_whole=not lacking), self._current
        if current and promised < current.rank:
            return promised.quality
        if not current or current.stamps != _stamps(main) or promised.is_whole > current.rank.is_whole:
            self._work.building = promised.quality
        made = await self._make(main, extra)
        image, rank = made.index.image, promised
        if image.quality != promised.quality or main[0].offer.facts.line_share is None:
            rank = promised._replace(quality=image.quality, line_share=round(image.line_share or 0.0, 1))
        if current and rank < current.rank:
            made.index.close()
        else:
            pointer = Pointer(
                key=made.key,
                rank=rank,
                reference=self._search.reference or main[0].offer.facts,
                source=main[0].source.name,
                stamps=_stamps(main),
                notes=image.notes or tuple(lacking),
                records=tuple((used.source.name, used.offer.record) for used in (*main, *extra) if used.offer.record),
                indexed=image.ids,
                line_share=image.line_share,
                memory_for_lines=image.memory_for_lines,
                is_provisional=self._is_provisional(rank),
            )
            await self._adopt(pointer, made.index)
        await self._builder.share(made, self._files)
        return image.quality

    async def _make(self, main: list[Candidate], extra: list[Candidate]) -> Made:
        made = await self._builder.make([*main, *extra], self._files)
        if is_index_of(made.index.image.ids, [candidate.offer.facts for candidate in main]):
            return made
        made.index.close()
        log.warning("A cached index is another program's, and will be built again: %s", made.key)
        await in_thread(FILES, self._cache.remove, Kind.INDEXES, made.key)
        return await self._builder.make([*main, *extra], self._files)

    async def _supplements(self, best: Candidate) -> tuple[list[Candidate], list[str]]:
        """The dwz and split files that it refers to, and a sentence for what no source has.

        They are looked up by id. The paths written in the file are never used.
        """
        found, lacking = [], []
        if dwz_id := best.offer.facts.needs_dwz:
            if dwz := await self._search.dwz_file(dwz_id, best):
                found.append(dwz)
            else:
                lacking.append(f"no source has its dwz file, whose GNU id is {dwz_id}")
        if units := await self._builder.split_units_needed(best, self._files):
            split, missing = await self._search.split_files(units, best)
            found += split
            if missing:
                lacking.append(f"no source has a .dwo or .dwp file for {missing} of its {len(units)} split units")
        return found, lacking

    async def _adopt(self, pointer: Pointer | None, index: Index | None) -> None:
        is_news, self._current = pointer != self._current, pointer
        self._earlier = _claim_of(pointer)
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
        retries = [self._settings.retry_after(reason) for reason in reasons if reason in LASTING]
        is_done = bool(current and current.is_final)
        failed = self._is_unconfirmed or (not is_done and any(reason in _PASSING for reason in reasons))
        retry_in = inf if is_done else min([search.expires - time.monotonic() + 0.01, *retries])
        digests = [record.rpartition("/")[2] for _, record in current.records] if current else []
        may_arrive = all(problem.is_partial or problem.reason not in _FINAL for problem in problems)
        return Outcome(
            reasons[0] if reasons else Reason.NOT_FOUND,
            "; ".join(dict.fromkeys(details)),
            _shared(*search.answers.items()),
            (*search.watched.difference(self._asked_for), *digests),
            tuple(search.rivals),
            failed,
            failed and sum(reason in _PASSING for reason in reasons) == search.refusals,
            self._settings.retry_failed if failed else retry_in,
            may_arrive,
            may_arrive and search.may_gain_files_unannounced,
        )


@lru_cache(maxsize=64)
def _shared(*answers: tuple[str, str]) -> Mapping[str, str]:
    """Most misses get the same answers, and need not each keep a copy."""
    return dict(answers)


def _claim_of(pointer: Pointer | None) -> Claim | None:
    return Claim(pointer.reference, pointer.rank.origin) if pointer else None


def _stamps(main: list[Candidate]) -> tuple[str, ...]:
    return tuple(candidate.stamp for candidate in main)
