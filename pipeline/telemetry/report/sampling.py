"""Only samples tell whose frames are unnamed, and naming never reads them. So this reads an occasional batch's."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from pipeline.telemetry.metrics import SAMPLED_FRAMES
from pipeline.telemetry.report.recent import Counts, is_recent, total_of
from stages.decode import Batch
from stages.outcomes import outcome
from stages.resolve import Answers
from stages.samples.services import cpu_time_by_service, frames_by_service
from symbolizer.common.arrays import Numbers
from symbolizer.executables import ExecutableId
from symbolizer.index.reader import Index
from symbolizer.reasons import Quality, Reason

MOST_LABELS = 200  # further services share one label, until another has been idle for long
OTHERS = "(others)"
_IDLE_SECONDS = 3600
_SHARE_OF_CPU, _LEAST_PAUSE_SECONDS, _SAVED_SECONDS = 0.002, 0.25, 10
_MOST_ROWS = 5000  # of each table, in a minute
_UNNAMED = Counts._fields.index("unnamed")


class Owner(NamedTuple):
    tenant: str
    namespace: str
    service: str


class Part(NamedTuple):
    """An executable with the symbols that it had. What was counted of it is out of date once it has better ones."""

    ids: ExecutableId
    quality: Quality | None


Gaps = frozenset[Part]  # where a sample has unnamed frames, or what it is held for


@dataclass
class Usage:
    frames: dict[tuple[Owner, Part], Counts] = field(default_factory=dict)
    nanoseconds: Counter[tuple[Owner, Gaps]] = field(default_factory=Counter)
    batches: int = 0
    sampled: int = 0

    @property
    def is_full(self) -> bool:
        return max(len(self.frames), len(self.nanoseconds)) >= _MOST_ROWS

    def add_frames(self, key: tuple[Owner, Part], counts: Counts) -> None:
        self.frames[key] = total_of([counts, self.frames.get(key, Counts())])


class _Budget:
    """The more a batch costs, the longer until the next. A quiet time saves up for a few in a row."""

    def __init__(self) -> None:
        self.next_at = -inf

    @contextmanager
    def spending(self, now: float) -> Iterator[None]:
        started = time.thread_time()
        yield
        pause = max(_LEAST_PAUSE_SECONDS, (time.thread_time() - started) / _SHARE_OF_CPU)
        self.next_at = max(self.next_at, now - _SAVED_SECONDS) + pause


class ServiceSampler:
    def __init__(self) -> None:
        self._budget, self._budget_for_held = _Budget(), _Budget()
        self._by_minute: dict[int, Usage] = {}
        self._held: dict[ExecutableId, Counter[tuple[Owner, Gaps]]] = {}  # a row is under the first that holds it
        self._skipped_holds = 0
        self._labelled_at: dict[str, float] = {}

    def count(self, batch: Batch, answers: Answers, found: Sequence[Index | Reason], tenant: str, now: float) -> None:
        """`found` is for the frames without an executable, and then for each of the batch's."""
        for ids in batch.executables if self._held else ():
            self._held.pop(ids, None)  # its records are leaving, and will be counted here
        if (usage := self._by_minute.get(minute := int(now // 60))) is None:
            self._by_minute = {then: one for then, one in self._by_minute.items() if is_recent(then, minute)}
            usage = self._by_minute[minute] = Usage()
        usage.batches += 1
        if now >= self._budget.next_at and not usage.is_full:
            with self._budget.spending(now):
                qualities = (None if isinstance(one, Reason) else one.image.quality for one in found)
                parts = list(map(Part, [ExecutableId(), *batch.executables], qualities))
                self._take(batch, answers, parts, tenant, usage, now)

    def _take(self, batch: Batch, answers: Answers, parts: list[Part], tenant: str, usage: Usage, now: float) -> None:
        usage.sampled += 1
        marks = Numbers(batch.frames.size + 1)  # an unnamed frame's position in `parts`, plus 1
        for service, locations in frames_by_service(batch).items():
            counts: dict[int, list[int]] = defaultdict(lambda: [0] * len(Counts._fields))
            for location in locations:
                position, became = batch.frames.executable(location) + 1, outcome(batch, answers, location)
                counts[position][became] += 1
                if became == _UNNAMED:
                    marks.items[location] = position + 1
            if counts:
                self._export(service.name, total_of(map(Counts._make, counts.values())), now)
            for position, found in () if usage.is_full else counts.items():
                usage.add_frames((Owner(tenant, *service), parts[position]), Counts(*found))
        for key, nanoseconds in _cpu_times(batch, marks, parts, tenant):
            if len(usage.nanoseconds) < _MOST_ROWS:
                usage.nanoseconds[key] += nanoseconds

    def hold(self, batch: Batch, pending: Collection[ExecutableId], tenant: str, now: float) -> None:
        """The first batch that an executable holds is always read. Any other stands for those that were skipped."""
        is_first = not all(ids in self._held for ids in pending)
        if now < self._budget_for_held.next_at and not is_first:
            self._skipped_holds += 1
            return
        batches, self._skipped_holds = (1, self._skipped_holds) if is_first else (1 + self._skipped_holds, 0)
        with self._budget_for_held.spending(now):
            for ids in pending:
                self._held.setdefault(ids, Counter())
            waited_for = {position for position, ids in enumerate(batch.executables) if ids in pending}
            frames, marks = batch.frames, Numbers(batch.frames.size + 1)
            for location in filter(frames.is_ours, range(frames.size)):
                if (position := frames.executable(location)) in waited_for:
                    marks.items[location] = position + 1
            parts = [Part(ids, None) for ids in batch.executables]
            for (owner, gaps), nanoseconds in _cpu_times(batch, marks, parts, tenant):
                if gaps and len(rows := self._held[min(part.ids for part in gaps)]) < _MOST_ROWS:
                    rows[owner, gaps] += nanoseconds * batches
            while len(self._held) > _MOST_ROWS:
                del self._held[next(iter(self._held))]

    def recent(self, minute: int, held: Collection[ExecutableId]) -> Usage:
        """Frames are as counted. Times are scaled up to all batches, and include the records that are `held` now."""
        total, minutes = Usage(), [usage for then, usage in self._by_minute.items() if is_recent(then, minute)]
        batches, sampled = sum(usage.batches for usage in minutes), sum(usage.sampled for usage in minutes)
        for usage in minutes:
            for key, counts in usage.frames.items():
                total.add_frames(key, counts)
            total.nanoseconds.update({key: time * batches // sampled for key, time in usage.nanoseconds.items()})
        for rows in self._held.values():
            total.nanoseconds.update(
                {key: time for key, time in rows.items() if any(one.ids in held for one in key[1])}
            )
        return total

    def _export(self, service: str, counts: Counts, now: float) -> None:
        label = service if self._has_label(service, now) else OTHERS
        for name, count in counts._asdict().items():
            SAMPLED_FRAMES.labels(label, name).inc(count)

    def _has_label(self, service: str, now: float) -> bool:
        labelled_at = self._labelled_at  # the longest idle first
        if labelled_at.pop(service, None) is None and len(labelled_at) >= MOST_LABELS:
            idle = next(iter(labelled_at))
            if now - labelled_at[idle] < _IDLE_SECONDS:
                return False
            del labelled_at[idle]
            for name in Counts._fields:
                SAMPLED_FRAMES.remove(idle, name)
        labelled_at[service] = now
        return True


def _cpu_times(
    batch: Batch, marks: Numbers, parts: list[Part], tenant: str
) -> Iterator[tuple[tuple[Owner, Gaps], int]]:
    for service, times in cpu_time_by_service(batch, marks).items():
        for marked, nanoseconds in times.items():
            yield (Owner(tenant, *service), frozenset(parts[mark - 1] for mark in marked)), nanoseconds
