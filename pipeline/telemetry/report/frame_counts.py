"""Counts each batch's frames, by executable and in the metrics."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from pipeline.telemetry.holds import Held
from pipeline.telemetry.metrics import FRAMES, KERNEL_FRAMES, UNSUPPORTED_BATCHES
from pipeline.telemetry.report.executable import ExecutableReport, largest_gaps_first, most_urgent_first
from pipeline.telemetry.report.recent import Counts, Marks, is_recent
from pipeline.telemetry.report.sampling import ServiceSampler
from pipeline.telemetry.report.services import ServiceReport, by_service
from stages.decode import NO_EXECUTABLE, Batch
from stages.outcomes import count_outcomes
from stages.resolve import Answers
from stages.samples.processes import Example, find_examples
from symbolizer.executables import ExecutableId
from symbolizer.index.layout import Image
from symbolizer.index.reader import Index
from symbolizer.pool.handles import Leased, named_or_reason
from symbolizer.pool.status import ExecutableStatus
from symbolizer.reasons import Quality, Reason

MOST_EXECUTABLES = 20_000  # beyond these, the one seen longest ago is forgotten
_LONGEST_NAME = 256
# Padding, stubs and generated code lie outside any function. It is a gap when a batch has more than both of these.
_NORMAL_OUTSIDE_FRAMES, _NORMAL_OUTSIDE_SHARE = 4, 0.1
_CONTRADICTED = "The profiler's own Go names disagree with this file, so it is another build."
_NAMED = FRAMES.labels("named", "")
_UNANSWERED = {reason: (FRAMES.labels("unnamed", reason), FRAMES.labels("kept", reason)) for reason in Reason}
_KERNEL_NAMED, _KERNEL_KEPT = KERNEL_FRAMES.labels("named"), KERNEL_FRAMES.labels("kept")

Explain = Callable[[ExecutableId], ExecutableStatus | None]


@dataclass(slots=True)
class _Entry:
    report: ExecutableReport
    is_kernel: bool = False
    marks: Marks = field(default_factory=Marks)
    image: Image | None = None  # of the index that its latest batch had
    is_contradicted: bool = False
    gap: Reason | None = None  # why its frames lack names, unless they are the normal few
    gap_minute: int = 0

    def begin_batch(self, minute: int, image: Image | None) -> None:
        if image is not self.image:
            if image != self.image:  # other symbols have come, so what the last ones lacked is over
                self.marks, self.gap = Marks(), None
            self.image = image
        if self.marks.minute != minute:
            self.marks.begin(minute, self.report.totals)
            if image and not is_recent(self.gap_minute, minute):
                self.gap = None

    def note_gap(self, reason: Reason, unanswered: int, frames: int, minute: int) -> None:
        may_be_normal = reason is Reason.OUTSIDE_ANY_FUNCTION and self.image and self.image.quality >= Quality.NAMES
        if not may_be_normal or unanswered > max(_NORMAL_OUTSIDE_FRAMES, _NORMAL_OUTSIDE_SHARE * frames):
            self.gap, self.gap_minute = reason, minute

    def whole_run(self, status: ExecutableStatus | None) -> ExecutableReport:
        report = replace(self.report)
        if status:
            report.source, report.quality, report.reason = status.source, status.quality, status.reason or report.reason
            report.detail, report.answers, report.next_try = status.detail, status.answers, status.next_try
            report.rivals, report.line_share = status.rivals, status.line_share
            report.memory_for_lines = status.memory_for_lines
        elif self.image:  # the pool has forgotten it
            report.quality = self.image.quality
        if self.is_contradicted:
            report.detail = _CONTRADICTED
        return self._without_kernels_reason(report)

    def now(self, status: ExecutableStatus | None, held: Held | None, minute: int) -> ExecutableReport:
        """It has a reason only if there is something to do, however long ago its last batch was."""
        report = self.whole_run(status)
        report.held = held
        has_new_symbols = report.quality is not None and (self.image is None or report.quality > self.image.quality)
        report.recent = Counts() if has_new_symbols else self.marks.recent(minute, report.totals)
        report.reason = (status and status.reason) or (None if has_new_symbols else self.gap)
        return self._without_kernels_reason(report)

    def _without_kernels_reason(self, report: ExecutableReport) -> ExecutableReport:
        if self.is_kernel and report.reason is Reason.NOT_FOUND:
            report.reason = None  # its frames have the profiler's names, so nothing is amiss
        return report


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
        self._unsupported.last_seen = time.time()
        UNSUPPORTED_BATCHES.inc()

    def hold(self, batch: Batch, pending: Collection[ExecutableId], tenant: str = "") -> None:
        """For a batch that must wait, so that the reports can say which executables and services hold it."""
        examples = self._examples_of_new(batch)
        with self._lock:
            for entry in self._entries_of(batch, examples):
                entry.report.last_seen = entry.report.last_seen or time.time()
            self._services.hold(batch, pending, tenant, self._clock())

    def count(self, batch: Batch, handles: Leased, answers: Answers, tenant: str = "") -> None:
        examples, now = self._examples_of_new(batch), self._clock()
        counts = count_outcomes(batch, answers)
        found = [Reason.NO_BUILD_ID, *(named_or_reason(handles[ids]) for ids in batch.executables)]
        with self._lock:
            entries = [self._anonymous, *self._entries_of(batch, examples)]
            _add_counts(entries, found, counts, answers.wanted.contradicted, int(now // 60))
            self._services.count(batch, answers, found, tenant, now)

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

    def reports(self, explain: Explain) -> list[ExecutableReport]:
        """Their reasons and their order describe the whole run."""
        reports = [entry.whole_run(explain(entry.report.ids)) for entry in self._listed()]
        return largest_gaps_first([*reports, *self._unsupported_reports()])

    def executables_now(self, explain: Explain, held: Mapping[ExecutableId, Held]) -> list[ExecutableReport]:
        entries = self._listed()
        known = {entry.report.ids for entry in entries}
        entries += [_Entry(ExecutableReport(ids, "")) for ids in held if ids not in known]
        return most_urgent_first([*self._now(entries, explain, held), *self._unsupported_reports()])

    def services_now(self, explain: Explain, held: Mapping[ExecutableId, Held]) -> list[ServiceReport]:
        with self._lock:
            usage = self._services.recent(int(self._clock() // 60), held)
        sampled = {part.ids for _, part in usage.frames} | held.keys()
        entries = [entry for entry in self._listed() if entry.report.ids in sampled]
        return by_service(usage, {report.ids: report for report in self._now(entries, explain, held)})

    def _now(
        self, entries: list[_Entry], explain: Explain, held: Mapping[ExecutableId, Held]
    ) -> list[ExecutableReport]:
        minute = int(self._clock() // 60)
        return [entry.now(explain(entry.report.ids), held.get(entry.report.ids), minute) for entry in entries]

    def _unsupported_reports(self) -> list[ExecutableReport]:
        return [replace(self._unsupported)] if self._unsupported.batches else []

    def _listed(self) -> list[_Entry]:
        with self._lock:
            return [*self._entries.values(), *[self._anonymous] * bool(self._anonymous.report.batches)]


def _add_counts(
    entries: list[_Entry],
    found: list[Index | Reason],
    counts: list[list[int]],
    contradicted: Collection[ExecutableId],
    minute: int,
) -> None:
    all_named, now = 0, time.time()
    unanswered: dict[Reason, tuple[int, int]] = {}
    for entry, answer, row in zip(entries, found, counts, strict=True):
        report, (named, unnamed, kept, unnamed_mismatched, kept_mismatched) = entry.report, row
        entry.begin_batch(minute, None if isinstance(answer, Reason) else answer.image)
        if any(row):
            report.batches, report.last_seen = report.batches + 1, now
        entry.is_contradicted = bool(contradicted) and report.ids in contradicted
        report.named += named
        if entry.is_kernel:
            _KERNEL_NAMED.inc(named)
            _KERNEL_KEPT.inc(kept + kept_mismatched)
        else:
            all_named += named
        if named == sum(row):
            continue
        despite_index = Reason.AMBIGUOUS_ID if entry.is_contradicted else Reason.OUTSIDE_ANY_FUNCTION
        for reason, without_name, with_name in (
            (answer if isinstance(answer, Reason) else despite_index, unnamed, kept),
            (Reason.MAPPING_MISMATCH, unnamed_mismatched, kept_mismatched),
        ):
            if without_name or with_name:
                report.reason = reason
                entry.note_gap(reason, without_name + with_name, sum(row), minute)
                report.unnamed += without_name
                report.kept += with_name
                all_unnamed, all_kept = unanswered.get(reason, (0, 0))
                unanswered[reason] = all_unnamed + without_name, all_kept + with_name * (not entry.is_kernel)
    _NAMED.inc(all_named)
    for reason, totals in unanswered.items():
        for counter, total in zip(_UNANSWERED[reason], totals, strict=True):
            counter.inc(total)
