"""The report that ends `replay`: what share of the samples each file leaves unnamed, why, and what to do."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipeline.commands.replay.counting import File, SampleCounts, Weights
from pipeline.telemetry.report.executable import ADVICE, ExecutableReport
from pipeline.telemetry.report.table import aligned, cache_notice, explanation, wrapped
from stages.formats.perf.names import JIT_MAP, is_kernel_path
from symbolizer.executables import ExecutableId
from symbolizer.reasons import Reason

_HEADINGS = "Executable", "Samples", "Unnamed", "Share", "As leaf", "Symbols", "Reason"
# Frames that no file with a build id could name, and those of a kernel, need other advice than a reason gives.
_JIT_CODE, _NO_MAPPING, _KERNEL = "jit_code", "no_mapping", "kernel"
_ADVICE = {
    Reason.NO_BUILD_ID: "The profile gives no build id for these files. If you have the very files that ran, pass "
    "--root DIR for the folder under which their paths lie, or --binary FILE for each.",
    _JIT_CODE: "A runtime generated this code, so only its /tmp/perf-PID.map can name it, which --root finds. Run node "
    "with --perf-basic-prof, java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, python with -X perf, or "
    ".NET with DOTNET_PerfMapEnabled=1.",
    _NO_MAPPING: "These addresses lie in no mapped code. Most come from walking through code without frame pointers: "
    "build it with -fno-omit-frame-pointer, or run java with -XX:+PreserveFramePointer.",
    _KERNEL: "Pass --root / on the machine that recorded, as a user who can read the addresses in /proc/kallsyms. "
    "Elsewhere, give --symbols that machine's ~/.debug, or supply the kernel's debug file.",
}


def reason_of(path: str, ids: ExecutableId, reason: Reason | None) -> str:
    """Why a frame in this mapping is unnamed. `reason` is what the stages said of its executable."""
    if is_kernel_path(path) and reason in (None, Reason.NOT_FOUND, Reason.NO_BUILD_ID):
        return _KERNEL
    if any(ids):
        return reason or Reason.OUTSIDE_ANY_FUNCTION
    return _JIT_CODE if JIT_MAP.fullmatch(path) else Reason.NO_BUILD_ID if path else _NO_MAPPING


def advice_for(reason: str) -> str:
    return _ADVICE.get(reason) or ADVICE[Reason(reason)]


@dataclass(frozen=True)
class Row:
    path: str
    weights: Weights
    report: ExecutableReport  # empty for a file that the sources were not asked for
    remark: str  # what was found under --root, where that did not help

    @property
    def file_name(self) -> str:
        name = self.path[: self.path.find("]") + 1] if self.path.startswith("[") else posixpath.basename(self.path)
        return name or ("(unknown)" if any(self.report.ids) else "(no mapping)")

    @property
    def reason(self) -> str | None:
        if not self.weights.unnamed:  # it may have kept the profiler's names, or be of another sample type
            return self.report.reason
        return reason_of(self.path, self.report.ids, self.report.reason)

    @property
    def advice(self) -> str | None:
        return self.reason and advice_for(self.reason)

    def to_json(self) -> dict[str, object]:
        report = self.report
        return {
            "file_name": self.file_name,
            "path": self.path or None,
            "ids": {kind: value or None for kind, value in report.ids._asdict().items()},
            **_weights_as_json(self.weights),
            "quality": None if report.quality is None else report.quality.name.lower(),
            "reason": self.reason,
            "advice": self.advice,
            "detail": " ".join(filter(None, (report.detail, self.remark))) or None,
            "answers": dict(report.answers),
        }


class Report:
    def __init__(self, counts: SampleCounts, reports: Sequence[ExecutableReport], remarks: Mapping[str, str]) -> None:
        """`remarks` are by recorded path."""
        self._tally = counts.tally()
        self._older_batches = sum(one.batches for one in reports if one.reason is Reason.UNSUPPORTED_REVISION)
        by_ids: dict[File, ExecutableReport] = {report.ids: report for report in reports if any(report.ids)}
        remarks = {_readable(path): _readable(remark) for path, remark in remarks.items()}
        self.rows = []
        for file, weights in (dict.fromkeys(by_ids, Weights()) | (self._tally.files if self._tally else {})).items():
            path, ids = counts.paths.get(file, ""), file if isinstance(file, ExecutableId) else ExecutableId()
            if file or weights.unnamed:  # an interpreter's frames have names, and no mapping
                remark = remarks.get(path, "") if weights.unnamed else ""
                self.rows.append(Row(path, weights, by_ids.get(file) or ExecutableReport(ids, ""), remark))
        self.rows.sort(key=lambda row: (-row.weights.unnamed, -row.weights.samples, row.path, row.report.ids))

    def to_json(self, notes: Sequence[str]) -> bytes:
        tally = self._tally
        document = {
            "sample_type": tally and tally.kind.name,
            "unit": tally and tally.kind.unit,
            **_weights_as_json(tally.total if tally else Weights()),
            "executables": [row.to_json() for row in self.rows],
            "notes": notes,
        }
        return json.dumps(document, indent=2).encode() + b"\n"

    def lines(self) -> Iterator[str]:
        """Plain text of any width, since it is often read in a CI log."""
        yield from self._table()
        yield from cache_notice([row.report for row in self.rows])
        for reason, advice in {row.reason: row.advice for row in self.rows if row.reason}.items():
            yield ""
            yield from wrapped(f"{reason}: {advice}")
            for row in self.rows:
                if row.reason == reason:
                    yield from explanation(row.report, row.file_name, row.remark)
        if self._older_batches:
            yield ""
            yield from wrapped(f"{Reason.UNSUPPORTED_REVISION}: {ADVICE[Reason.UNSUPPORTED_REVISION]}")
            yield f"  {self._older_batches:,} batch{'es' * (self._older_batches != 1)}"

    def _table(self) -> Iterator[str]:
        if not self._tally:
            return
        kind, total, _ = self._tally

        def figures(weights: Weights) -> tuple[str, ...]:
            shares = (f"{part / total.samples:.1%}" for part in (weights.unnamed, weights.unnamed_leaves))
            return f"{weights.samples:,}", f"{weights.unnamed:,}", *shares

        rows = [(row.file_name, *figures(row.weights), _symbols_of(row.report), row.reason or "") for row in self.rows]
        yield from aligned([_HEADINGS, *rows, ("Total", *figures(total), "", "")], numbers=range(1, 5))
        weighed = "" if kind.name == "samples" else f" Samples are weighed by {kind.name} ({kind.unit})."
        yield from wrapped(f"A sample counts for each file in its stack, and shares are of all samples.{weighed}")
        if any(row.reason and row.report.kept and not row.weights.unnamed for row in self.rows):
            yield "A file with a reason and nothing unnamed has kept the names that the profiler sent."


def _readable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")


def _symbols_of(report: ExecutableReport) -> str:
    return "" if report.quality is None else report.quality.label


def _weights_as_json(weights: Weights) -> dict[str, int]:
    return dict(zip(("samples", "unnamed_samples", "unnamed_leaf_samples"), weights, strict=True))
