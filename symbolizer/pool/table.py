"""What is known of each executable, when to search for it, and whether records should wait for it. No I/O.

| State     | It means                                 | It is pending                                            |
|-----------|------------------------------------------|----------------------------------------------------------|
| building  | A file with names is on its way          | Yes                                                      |
| named     | Its index has a symbol table or better   | Until its first search ends, which may find lines        |
| searching | A search is queued or under way          | Unless it was a known miss when the search began         |
| failing   | A source that may have it did not answer | Unless it was a known miss when that began               |
| missing   | Every source lacks it, or refuses us     | Until `max_delay` after it was first seen: a known miss  |

Exported names alone count as missing, since a debug file may follow. The kernel and the vdso are pending only while
building. A row has no task or timer: it is searched for when it is new, when someone asks for it after its retry is
due, and when a source announces one of its ids.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from math import inf

from symbolizer.acquire.matching import well_formed
from symbolizer.acquire.pointers import Pointer
from symbolizer.acquire.work import Outcome, Work
from symbolizer.executables import ExecutableId
from symbolizer.pool.sightings import Sighting, Sightings
from symbolizer.reasons import Quality, Reason
from symbolizer.sources.hints import NO_HINTS, Hints

MOST_ROWS = 50_000
FORGET_AFTER_SECONDS = 3600.0
FIRST_RETRY_SECONDS = 1.0
# When a source that reports no changes is asked again, as shares of `max_delay`.
_ASK_AGAIN_AT = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
_RENEW_SIGHTING_SECONDS = 600.0
_STALE = -inf
_NOT_YET = Outcome(Reason.STILL_INDEXING)
_NO_ID = Outcome(Reason.NO_BUILD_ID, "the profile gives no well-formed id for it")


class State(Enum):
    BUILDING = auto()
    NAMED = auto()
    SEARCHING = auto()
    FAILING = auto()
    MISSING = auto()


@dataclass(slots=True, eq=False)
class Row:
    """Its times are Unix time, because `first_seen` outlives the process."""

    ids: ExecutableId
    first_seen: float
    last_seen: float
    is_missed: bool = False  # every source has answered, and none had names
    hints: Hints = NO_HINTS
    hinted_at: float = -inf

    pointer: Pointer | None = None
    is_full: bool = False  # the pointer's, which each batch asks for
    outcome: Outcome = _NOT_YET  # of the last search

    searching_since: float | None = None
    awaited_since: float | None = None  # while leases wait for the search, which they never do for a retry
    work: Work | None = None  # once the search has left the queue
    retry_at: float = inf
    is_retry_early: bool = False  # so the sources' remembered answers will not do
    announced_by: tuple[str, ...] = ()  # the sources whose changes the next search is to look at
    failures: int = 0  # in a row

    @property
    def quality(self) -> Quality:
        return self.pointer.rank.quality if self.pointer else Quality.NOTHING

    @property
    def state(self) -> State:
        if self.work and (self.work.building >= Quality.NAMES or (self.work.is_downloading and not self.quality)):
            return State.BUILDING
        if self.quality >= Quality.NAMES:
            return State.NAMED
        if self.searching_since is not None:
            return State.SEARCHING
        return State.FAILING if self.outcome.failed and not self.outcome.is_refused else State.MISSING


class Table:
    def __init__(
        self,
        clock: Callable[[], float],
        most_rows: int = MOST_ROWS,
        on_change: Callable[[ExecutableId], None] = lambda _: None,
    ) -> None:
        """`on_change` hears of each row that may have stopped being pending or awaited, or has become due."""
        self.max_delay = 0.0  # 0 unless records are deferred
        self.sightings = Sightings()
        self.rows: OrderedDict[ExecutableId, Row] = OrderedDict()  # the longest unseen first
        self.queue: OrderedDict[ExecutableId, Row] = OrderedDict()  # the next search last
        self.running: dict[ExecutableId, Work] = {}
        self._clock, self._most_rows, self._on_change = clock, most_rows, on_change

    def ask(self, ids: ExecutableId, now: float) -> Row:
        """Its row. A search is queued if the row is new or its retry is due."""
        if (row := self.rows.get(ids)) is None:
            return self._add(ids, now)
        self.rows.move_to_end(ids)
        if now < row.last_seen:  # the clock was set back, which must not make anything wait longer
            row.first_seen += now - row.last_seen
            row.retry_at += now - row.last_seen
        row.last_seen = now
        if now >= row.retry_at:
            if row.retry_at == _STALE and row.quality < Quality.NAMES and not row.outcome.failed:
                row.awaited_since = now
            self._queue(row, now)
        elif row.awaited_since is not None and ids in self.queue:
            self.queue.move_to_end(ids)
        return row

    def pending(self, executables: Iterable[ExecutableId]) -> list[ExecutableId]:
        """Those whose symbols a batch should wait for."""
        now, rows = self._clock(), self.rows
        lacking = (ids for ids in executables if not ((row := rows.get(ids)) and row.is_full))
        return [ids for ids in lacking if self._is_pending(self.ask(ids, now), now)]

    def still_pending(self, executables: Iterable[ExecutableId]) -> list[ExecutableId]:
        """For a record that waits. A forgotten row stays pending and forgotten, or records would evict each other's."""
        now = self._clock()
        return [ids for ids in executables if ids not in self.rows or self._is_pending(self.ask(ids, now), now)]

    def next_check(self, pending: Iterable[ExecutableId]) -> float:
        """When `still_pending` is worth calling again if nothing changes."""
        now, rows = self._clock(), filter(None, map(self.rows.get, pending))
        return min((at for row in rows for at in (row.retry_at, self._known_at(row)) if at > now), default=inf)

    def search(self, row: Row) -> None:
        """For a row whose hints or sources are not those of its last search."""
        if row.work:
            row.work.is_outdated = True
        elif row.outcome is not _NO_ID:
            row.is_retry_early = False
            self._queue(row, self._clock())

    def lose_index(self, row: Row) -> None:
        """Its index has left the cache, so the executable is as good as new."""
        self.point(row, None)
        row.outcome, row.awaited_since = _NOT_YET, self._clock()
        self.search(row)

    def announce(self, changed: Set[str], source: str = "") -> None:
        """A source's files with these ids came, changed or left."""
        for row in self.rows.values():
            if row.work:
                row.work.announced.append((source, changed))
            elif _is_concerned(row, changed):
                row.announced_by = tuple({source, *row.announced_by})
                self.search(row)

    def mark_stale(self) -> None:
        """The sources were replaced. Whatever lacks a file is searched for when it is next asked for."""
        for row in self.rows.values():
            lacks_nothing = row.pointer and row.pointer.is_final and row.pointer.rank.is_loadable
            if row.work:
                row.work.is_outdated = True
            elif row.searching_since is None and row.outcome is not _NO_ID and not lacks_nothing:
                row.retry_at, row.is_retry_early = _STALE, False
                self._on_change(row.ids)

    def next_search(self) -> Row | None:
        """Begins the search that was wanted last, so that a backlog does not delay today's batches."""
        if not self.queue:
            return None
        ids, row = self.queue.popitem()
        is_retry = row.awaited_since is None
        row.work = self.running[ids] = Work(row.hints, is_retry=is_retry, announced_by=row.announced_by)
        return row

    def point(self, row: Row, pointer: Pointer | None) -> None:
        row.pointer, row.is_full = pointer, bool(pointer and pointer.is_full)
        self._on_change(row.ids)

    def finish(self, row: Row, outcome: Outcome) -> None:
        now, work, began = self._clock(), self.running.pop(row.ids), row.searching_since or 0.0
        row.work, row.outcome, row.is_retry_early = None, outcome, False
        row.announced_by = tuple({source for source, changed in work.announced if _is_concerned(row, changed)})
        is_announced = bool(row.announced_by)
        # A file that keeps growing is announced again and again, and leases must not wait for all of that.
        if not (work.is_outdated or (is_announced and outcome.reason is Reason.STILL_INDEXING)):
            row.awaited_since = None
        if row.quality >= Quality.NAMES:
            self._note_sighting(row, is_missed=False)
        elif not outcome.failed or outcome.is_refused:
            self._note_sighting(row, is_missed=True)
        elif began < self._known_at(row):  # a known miss stays known
            self._note_sighting(row, is_missed=False)
        if work.is_outdated or is_announced:
            row.searching_since = None
            self._queue(row, now)
        else:
            self._schedule_retry(row, began, now)
        self._on_change(row.ids)

    def recall(self, snapshot: bytes) -> None:
        """Takes in what another process knew."""
        self.sightings.merge(snapshot)
        for row in self.rows.values():
            self._recall(row)
            self._on_change(row.ids)

    def seen_since(self, since: float) -> Iterator[Row]:
        return takewhile(lambda row: row.last_seen >= since, reversed(self.rows.values()))

    def tidy(self, since: float) -> None:
        """Forgets executables that no longer run, and renews the sightings of those that have run `since`."""
        long_ago = self._clock() - FORGET_AFTER_SECONDS
        for row in list(takewhile(lambda row: row.last_seen < long_ago, self.rows.values())):
            self._forget(row)
        for row in self.seen_since(since):
            if row.is_missed:
                self._note_sighting(row, is_missed=True)

    def _is_pending(self, row: Row, now: float) -> bool:
        if row.is_full or (row.is_missed and row.searching_since is None and now >= self._known_at(row)):
            return False
        if (state := row.state) is State.BUILDING:
            return True
        if row.hints.is_of_the_host:
            return False
        if state is State.NAMED:
            return row.awaited_since is not None
        if not row.is_missed:
            return state is not State.MISSING
        if row.searching_since is not None:
            return min(row.searching_since, now) < self._known_at(row)
        return row.outcome.may_arrive

    def _known_at(self, row: Row) -> float:
        return row.first_seen + self.max_delay

    def _add(self, ids: ExecutableId, now: float) -> Row:
        if len(self.rows) >= self._most_rows and (idle := next((r for r in self.rows.values() if not r.work), None)):
            self._forget(idle)
        row = self.rows[ids] = Row(ids, now, now)
        if any(well_formed(ids)):
            self._recall(row)
            row.awaited_since = now
            self._queue(row, now)
        else:
            row.outcome = _NO_ID
        return row

    def _forget(self, row: Row) -> None:
        if not row.work:
            del self.rows[row.ids]
            self.queue.pop(row.ids, None)
            if row.awaited_since is not None:
                row.awaited_since = None
                self._on_change(row.ids)

    def _queue(self, row: Row, now: float) -> None:
        row.retry_at = inf
        if row.searching_since is None:
            row.searching_since = now
        self.queue[row.ids] = row
        self.queue.move_to_end(row.ids)

    def _schedule_retry(self, row: Row, began: float, now: float) -> None:
        outcome, row.searching_since = row.outcome, None
        row.failures = min(row.failures + 1, 32) if outcome.failed else 0
        backoff = FIRST_RETRY_SECONDS * 2 ** (row.failures - 1) if outcome.failed else inf
        row.retry_at = now + min(backoff, outcome.retry_in)
        if outcome.may_arrive_unannounced and row.quality < Quality.NAMES and not row.hints.is_of_the_host:
            times = (row.first_seen + share * self.max_delay for share in _ASK_AGAIN_AT)
            if (early := next((at for at in times if at > began), inf)) < row.retry_at:
                row.retry_at, row.is_retry_early = early, True

    def _recall(self, row: Row) -> None:
        if (known := self.sightings.get(row.ids)) and known.is_missed and row.quality < Quality.NAMES:
            row.first_seen, row.is_missed = min(row.first_seen, known.first_seen), True

    def _note_sighting(self, row: Row, is_missed: bool) -> None:
        row.is_missed = is_missed
        if not self.max_delay:
            return
        now, known = self._clock(), self.sightings.get(row.ids)
        is_old = bool(known and abs(now - known.last_seen / 1000) > _RENEW_SIGHTING_SECONDS)
        if is_missed != bool(known and known.is_missed) or (is_missed and is_old):
            self.sightings.put(row.ids, Sighting(max(int(now * 1000), 0), is_missed, row.first_seen))


def _is_concerned(row: Row, changed: Set[str]) -> bool:
    return not (changed.isdisjoint(row.ids) and changed.isdisjoint(row.outcome.watched))
