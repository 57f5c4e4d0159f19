"""Counts each batch's frames, by executable and in the metrics."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from pipeline.telemetry.metrics import FRAMES, KERNEL_FRAMES, UNSUPPORTED_BATCHES
from pipeline.telemetry.report.executable import ExecutableReport, largest_gaps_first
from pipeline.telemetry.report.recent import Marks
from pipeline.telemetry.report.services import ServiceSampler
from stages.decode import NO_EXECUTABLE, Batch
from stages.deduplicate import Handles
from stages.outcomes import count_outcomes
from stages.resolve import Answers
from stages.samples.processes import Example, find_examples
from symbolizer.executables import ExecutableId
from symbolizer.index.reader import Index
from symbolizer.pool.entry import ExecutableStatus
from symbolizer.pool.handles import named_or_reason
from symbolizer.reasons import Reason

MOST_EXECUTABLES = 20_000  # beyond these, the one seen longest ago is forgotten
_LONGEST_NAME = 256
_NAMED = FRAMES.labels("named", "")
_UNANSWERED = {reason: (FRAMES.labels("unnamed", reason), FRAMES.labels("kept", reason)) for reason in Reason}
_KERNEL_NAMED, _KERNEL_KEPT = KERNEL_FRAMES.labels("named"), KERNEL_FRAMES.labels("kept")


@dataclass(slots=True)
class _Entry:
    report: ExecutableReport
    is_kernel: bool = False
    marks: Marks = field(default_factory=Marks)
    lacked_index: bool = False

    def begin_batch(self, minute: int, lacks_index: bool) -> None:
        if self.lacked_index and not lacks_index:
            self.marks = Marks()  # its symbols have come, so the gap is no longer recent
        self.lacked_index = lacks_index
        if self.marks.minute != minute:
            self.marks.begin(minute, self.report.totals)


class FrameCounts:
    def __init__(self, most_executables: int = MOST_EXECUTABLES, clock: Callable[[], float] = time.monotonic) -> None:
        self._most_executables, self._clock = most_executables, clock
        self._entries: OrderedDict[ExecutableId, _Entry] = OrderedDict()
        self._services = ServiceSampler()
        self._lock = threading.Lock()  # large batches are counted in a thread
        self._anonymous = _Entry(ExecutableReport(ExecutableId(), "(no build id)", reason=Reason.NO_BUILD_ID))
        self._unsupported = ExecutableReport(ExecutableId(), "(older OTLP)", reason=Reason.UNSUPPORTED_REVISION)

    def count_unsupported(self) -> None:
        self._unsupported.batches += 1
        UNSUPPORTED_BATCHES.inc()

    def introduce(self, batch: Batch) -> None:
        """For a batch that must wait, so that the report can name the executables that hold it."""
        examples = self._examples_of_new(batch)
        with self._lock:
            self._entries_of(batch, examples)

    def hold(self, batch: Batch, pending: Collection[ExecutableId], tenant: str = "") -> None:
        self.introduce(batch)

    def count(self, batch: Batch, handles: Handles, answers: Answers, tenant: str = "") -> None:
        examples, now = self._examples_of_new(batch), self._clock()
        counts = count_outcomes(batch, answers)
        misses = [Reason.NO_BUILD_ID, *(named_or_reason(handles[ids]) for ids in batch.executables)]
        with self._lock:
            _add_counts([self._anonymous, *self._entries_of(batch, examples)], misses, counts, int(now // 60))
            if self._services.is_due(now):
                self._services.take(batch, answers, now)

    def _examples_of_new(self, batch: Batch) -> dict[int, Example]:
        new = {position for position, executable in enumerate(batch.executables) if executable not in self._entries}
        return find_examples(batch, new) if new else {}

    def _entries_of(self, batch: Batch, examples: dict[int, Example]) -> list[_Entry]:
        entries = self._entries
        for mapping in batch.mappings:
            if (position := mapping.executable) != NO_EXECUTABLE and (
                executable := batch.executables[position]
            ) not in entries:
                name, example = batch.file_name(mapping)[:_LONGEST_NAME], examples.get(position, Example())
                report = ExecutableReport(executable, name, **example._asdict())
                entries[executable] = _Entry(report, is_kernel=executable in batch.kernels)
        for executable in batch.executables:
            entries.move_to_end(executable)
        found = [entries[executable] for executable in batch.executables]
        while len(entries) > self._most_executables:
            entries.popitem(last=False)
        return found

    def reports(self, explain: Callable[[ExecutableId], ExecutableStatus | None]) -> list[ExecutableReport]:
        """Their reasons and their order describe the whole run."""
        minute = int(self._clock() // 60)
        with self._lock:
            entries = [*self._entries.values(), *[self._anonymous] * bool(self._anonymous.report.batches)]
            services = self._services.by_executable(minute)
        reports = [replace(self._unsupported)] if self._unsupported.batches else []
        for entry in entries:
            ids, recent = entry.report.ids, entry.marks.recent(minute, entry.report.totals)
            reports.append(replace(entry.report, recent=recent, services=services.get(ids, {})))
            if status := explain(ids):
                _add_status(reports[-1], status)
            if entry.is_kernel and reports[-1].reason is Reason.NOT_FOUND:
                reports[-1].reason = None  # its frames have the profiler's names, so nothing is amiss
        return largest_gaps_first(reports)


def _add_counts(entries: list[_Entry], misses: list[Index | Reason], counts: list[list[int]], minute: int) -> None:
    all_named = 0
    unanswered: dict[Reason, tuple[int, int]] = {}
    for entry, miss, row in zip(entries, misses, counts, strict=True):
        report, (named, unnamed, kept, unnamed_mismatched, kept_mismatched) = entry.report, row
        entry.begin_batch(minute, lacks_index=isinstance(miss, Reason))
        report.batches += any(row)
        report.named += named
        if entry.is_kernel:
            _KERNEL_NAMED.inc(named)
            _KERNEL_KEPT.inc(kept + kept_mismatched)
        else:
            all_named += named
        if named == sum(row):
            continue
        for reason, without_name, with_name in (
            (miss if isinstance(miss, Reason) else Reason.OUTSIDE_ANY_FUNCTION, unnamed, kept),
            (Reason.MAPPING_MISMATCH, unnamed_mismatched, kept_mismatched),
        ):
            if without_name or with_name:
                report.reason = reason
                report.unnamed += without_name
                report.kept += with_name
                all_unnamed, all_kept = unanswered.get(reason, (0, 0))
                unanswered[reason] = all_unnamed + without_name, all_kept + with_name * (not entry.is_kernel)
    _NAMED.inc(all_named)
    for reason, totals in unanswered.items():
        for counter, total in zip(_UNANSWERED[reason], totals, strict=True):
            counter.inc(total)


def _add_status(report: ExecutableReport, status: ExecutableStatus) -> None:
    report.source, report.quality, report.reason = status.source, status.quality, status.reason or report.reason
    report.detail, report.answers, report.next_try = status.detail, status.answers, status.next_try
