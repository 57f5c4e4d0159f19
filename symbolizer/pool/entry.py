"""What the pool knows of one executable, and who is waiting to know more."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import inf

from symbolizer.acquire.acquisition import Outcome
from symbolizer.acquire.pointers import Pointer
from symbolizer.acquire.work import Work
from symbolizer.common.events import wait_for
from symbolizer.executables import ExecutableId
from symbolizer.pool.handles import Handle
from symbolizer.pool.sightings import Sighting
from symbolizer.reasons import Quality, Reason
from symbolizer.sources.hints import Hints


@dataclass(frozen=True)
class ExecutableStatus:
    source: str  # where its best file came from; empty without an index
    quality: Quality | None  # None without an index
    reason: Reason | None  # why there is no index
    detail: str  # what is missing or wrong, for an operator; it may quote file names
    answers: Mapping[str, str]  # each source that was asked, and its last answer
    next_try: float | None  # Unix time; None when only a change in a directory could help, or nothing is lacking
    rivals: tuple[str, ...] = ()  # a sentence for each other file that claims its id and is not used
    line_share: float | None = None  # how much of its own code the index has lines for
    memory_for_lines: int | None = None  # bytes; set when its DWARF was left out for lack of memory


@dataclass(frozen=True)
class PoolStatistics:
    open_handles: int
    leased_handles: int
    mapped_bytes: int
    max_handles: int
    max_mapped_bytes: int
    cache_bytes: int
    cache_max_bytes: int
    acquiring: int  # executables being searched for, downloaded or built
    builds: Mapping[str, int]  # by outcome: built, fetched, published, malformed, too_large, failed
    source_requests: Mapping[tuple[str, str], int]  # by source and found, not_found, malformed, too_large, unavailable


_NOT_YET = Outcome(Reason.STILL_INDEXING, "", {})
_MOST_HINTS = 32
SHORTEST_HINT_PAUSE_SECONDS, _LONGEST_HINT_PAUSE_SECONDS = 2.0, 60.0


@dataclass(slots=True)
class FirstSearch:
    """The only search that anyone waits for. Retries and upgrades go on behind the batches."""

    began: float = field(default_factory=time.monotonic)
    answered: asyncio.Event = field(default_factory=asyncio.Event)  # it has ended, or has a full index already
    ended: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(slots=True, eq=False)
class Entry:
    ids: ExecutableId
    pointer: Pointer | None = None
    is_full: bool = False  # the pointer's, which each batch asks for
    reason: Reason = Reason.STILL_INDEXING  # counts only without a pointer
    outcome: Outcome = _NOT_YET
    used_at: float = 0.0
    work: Work = field(default_factory=Work)
    hinted_at: float = -inf
    has_new_hints: bool = False  # for a source that uses them, and the search with them has not ended

    added_at: float = field(default_factory=time.time)
    sighting: Sighting | None = None  # once someone has asked whether it is pending
    changed: asyncio.Event | None = None  # while someone waits for it to be pending no more

    first_search: FirstSearch | None = field(default_factory=FirstSearch)
    waiters: int = 0
    kept_for_waiters: list[Handle] = field(default_factory=list)  # or it could be evicted before they wake

    task: asyncio.Task[None] | None = None
    searching_since: float = 0.0  # when the last task began, in Unix time
    search_again: bool = False
    retry: asyncio.TimerHandle | None = None
    next_try: float | None = None
    backoff: Iterator[float] | None = None

    def point_to(self, pointer: Pointer | None) -> None:
        self.pointer, self.is_full = pointer, bool(pointer and pointer.is_full)
        self.announce_change()

    def has_stale_hints(self, now: float) -> bool:
        """They last longer as it ages, since new ones cost a pass over a batch's samples."""
        pause = min(max((time.time() - self.added_at) / 10, SHORTEST_HINT_PAUSE_SECONDS), _LONGEST_HINT_PAUSE_SECONDS)
        return now - self.hinted_at > pause

    def add_hints(self, given: Hints) -> bool:
        """True if they name a file or an image that the earlier ones did not."""
        known = self.work.hints
        file_names, images = _merged(known.file_names, given.file_names), _merged(known.images, given.images)
        self.work.hints = Hints(file_names, images, given.frames, known.is_kernel or given.is_kernel)
        self.hinted_at = time.monotonic()
        return (file_names, images) != (known.file_names, known.images)

    def announce_change(self) -> None:
        if self.changed:
            self.changed.set()
            self.changed = None

    async def wait(self, max_wait: float | None) -> None:
        if (look := self.first_search) is None:
            return
        if max_wait is None:
            await look.ended.wait()
        elif (left := look.began + max_wait - time.monotonic()) > 0:
            await wait_for(look.answered, left)

    def stop_waiting(self) -> list[Handle]:
        """Returns the handles that are now to be released."""
        self.waiters -= 1
        if self.waiters:
            return []
        kept, self.kept_for_waiters = self.kept_for_waiters, []
        return kept

    def settle(self) -> None:
        self.announce_change()
        if self.first_search:
            self.first_search.answered.set()
            self.first_search.ended.set()
            self.first_search = None

    def start_afresh(self) -> None:
        self.settle()
        self.point_to(None)
        self.reason, self.first_search = Reason.STILL_INDEXING, FirstSearch()

    def cancel_retry(self) -> None:
        if self.retry:
            self.retry.cancel()
        self.retry = self.next_try = None

    def status(self) -> ExecutableStatus:
        pointer, outcome = self.pointer, self.outcome
        if pointer and pointer.rank.quality:
            source, quality, reason = pointer.source, pointer.rank.quality, None
        else:
            source, quality, reason = "", None, Reason.NOT_FOUND if pointer else self.reason
        now = time.monotonic()
        slow = {
            name: f"slow: a transfer has taken {now - at:.0f} s so far" for name, at in self.work.slow_since.items()
        }
        detail = "; ".join(filter(None, [*(f"{name} is {said}" for name, said in slow.items()), outcome.detail]))
        return ExecutableStatus(source, quality, reason, detail, outcome.answers | slow, self.next_try)


def _merged(known: tuple[str, ...], given: tuple[str, ...]) -> tuple[str, ...]:
    """The newest first."""
    return (*(hint for hint in given[:_MOST_HINTS] if hint not in known), *known)[:_MOST_HINTS]
