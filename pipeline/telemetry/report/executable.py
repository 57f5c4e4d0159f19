"""What became of one executable's frames, and what to do about it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum

from pipeline.telemetry.holds import Held
from pipeline.telemetry.report.recent import Counts
from symbolizer.executables import ExecutableId
from symbolizer.reasons import Quality, Reason

ADVICE = {
    Reason.NO_BUILD_ID: "No build id was sent, so no file can match. Upgrade the profiler, or link with --build-id.",
    Reason.NOT_FOUND: "No source has symbols for it. Put the binary or its debug file in a symbols directory, "
    "give it to otlp-symbolizer upload, or add a debuginfod server that has it.",
    Reason.SOURCE_UNAVAILABLE: "A source or the cache failed. Fix what its answer names. It is tried again by itself.",
    Reason.STILL_INDEXING: "Its symbols are still being fetched or indexed. Wait, or raise symbolizer.max_wait.",
    Reason.MALFORMED: "Its symbol file is damaged or of an unsupported kind. Supply a whole copy.",
    Reason.TOO_LARGE: "Its symbol file exceeds a limit. Raise the limit, or upload it with --index.",
    Reason.AMBIGUOUS_ID: "Different programs share its id. Supply the deployed file, or give builds their own ids.",
    Reason.OUTSIDE_ANY_FUNCTION: "Its symbols do not cover these addresses. If they offer only names, supply its debug "
    "file. A few such frames are normal: padding, generated code, and PLT stubs, which only the binary describes.",
    Reason.MAPPING_MISMATCH: "The profile's mapping does not fit this file, so a name could be wrong. If only its "
    "debug file was supplied, supply the binary too. Otherwise check the mapping's range and offset at the sender.",
    Reason.UNSUPPORTED_REVISION: "These batches are not OTLP profiles 1.8 or later, and passed unchanged. "
    "Upgrade the profiler and the Collector (v0.136 or later).",
}


class State(StrEnum):
    NAMED = "named"
    PARTLY_NAMED = "partly_named"  # it has symbols, which leave more unnamed than is normal
    UNNAMED = "unnamed"
    KEPT = "kept"  # it has no symbols, and its frames keep the profiler's names
    PENDING = "pending"  # its symbols are being fetched or indexed


@dataclass(slots=True)
class ExecutableReport:
    """Frames are locations, counted once in each batch that holds them."""

    ids: ExecutableId
    name: str
    named: int = 0
    unnamed: int = 0
    kept: int = 0  # we had no answer, and the name that they came with stayed
    batches: int = 0
    reason: Reason | None = None  # for the latest frames without an answer
    source: str = ""
    quality: Quality | None = None
    detail: str = ""
    answers: Mapping[str, str] = field(default_factory=dict)
    next_try: float | None = None
    process: str = ""
    service: str = ""
    image: str = ""
    rivals: tuple[str, ...] = ()
    line_share: float | None = None
    memory_for_lines: int | None = None
    last_seen: float | None = None  # Unix time
    recent: Counts = field(default_factory=Counts)
    held: Held | None = None

    @property
    def totals(self) -> Counts:
        return Counts(self.named, self.unnamed, self.kept)

    @property
    def state(self) -> State:
        if self.reason is Reason.STILL_INDEXING:
            return State.PENDING
        if self.quality is not None and self.reason is not Reason.AMBIGUOUS_ID:
            return State.PARTLY_NAMED if self.reason else State.NAMED
        has_names = (self.kept and not self.unnamed) or not (self.reason or self.held)
        return State.KEPT if has_names else State.UNNAMED

    @property
    def needs_attention(self) -> bool:
        return self.state in (State.UNNAMED, State.PARTLY_NAMED)

    @property
    def advice(self) -> str:
        return ADVICE[self.reason] if self.reason else ""

    @property
    def seen_in(self) -> dict[str, str]:
        return {"process": self.process, "service": self.service, "image": self.image}

    @property
    def is_from_cache_alone(self) -> bool:
        """It has an index, and no source offered a file as good. A source's answer says what it found."""
        if self.quality is None:
            return False
        as_good = [f"({quality.label})" for quality in Quality if quality >= self.quality]
        return not any(label in answer for answer in self.answers.values() for label in as_good)

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "ids": self.ids_to_json(),
            "state": self.state,
            "source": self.source or None,
            "quality": None if self.quality is None else self.quality.name.lower(),
            "line_share": self.line_share,
            "memory_for_lines": self.memory_for_lines,
            "rivals": self.rivals,
            **self.totals.to_json(),
            "recent": self.recent.to_json(),
            "holds": self.holds_to_json(),
            "last_seen": time_text(self.last_seen) or None,
            "batches": self.batches,
            "reason": self.reason,
            "detail": self.detail or None,
            "advice": self.advice or None,
            "answers": dict(self.answers),
            "next_try": time_text(self.next_try) or None,
            "example": {what: value or None for what, value in self.seen_in.items()},
        }

    def ids_to_json(self) -> dict[str, str | None]:
        return {kind: value or None for kind, value in self.ids._asdict().items()}

    def holds_to_json(self) -> dict[str, object] | None:
        return {"records": self.held.records, "until": time_text(self.held.until)} if self.held else None


def time_text(unix_time: float | None) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if unix_time else ""


def largest_gaps_first(reports: Iterable[ExecutableReport]) -> list[ExecutableReport]:
    return sorted(reports, key=lambda report: (-report.unnamed, -report.kept, -report.named, report.name, report.ids))


def most_urgent_first(reports: Iterable[ExecutableReport]) -> list[ExecutableReport]:
    def urgency(report: ExecutableReport) -> tuple[int, ...]:
        recent, held = report.recent, report.held.records if report.held else 0
        return held, bool(report.reason), recent.unnamed, recent.kept, bool(report.rivals), recent.named

    return sorted(largest_gaps_first(reports), key=urgency, reverse=True)


def merge_reports(lists: Iterable[Iterable[ExecutableReport]]) -> list[ExecutableReport]:
    """Adds up the reports of several workers."""
    merged: dict[tuple[ExecutableId, str], ExecutableReport] = {}
    for report in (report for reports in lists for report in reports):
        key = report.ids, "" if any(report.ids) else report.name
        if earlier := merged.get(key):
            report = replace(
                earlier if earlier.reason or not report.reason else report,
                named=earlier.named + report.named,
                unnamed=earlier.unnamed + report.unnamed,
                kept=earlier.kept + report.kept,
                batches=earlier.batches + report.batches,
                # One worker may find in the cache what another has just fetched.
                answers={**report.answers, **earlier.answers},
            )
        merged[key] = report
    return largest_gaps_first(merged.values())
