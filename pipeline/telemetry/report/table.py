"""Reports on executables as plain text of any width, since they are often read in a CI log."""

import sys
import textwrap
from collections.abc import Container, Iterator, Sequence
from typing import TextIO

from pipeline.telemetry.report.executable import ADVICE, ExecutableReport
from pipeline.terminal import printable
from symbolizer.reasons import Quality, Reason

_HEADINGS = ("Executable", "Named", "Unnamed", "Kept", "Symbols", "Reason")


def print_report(reports: Sequence[ExecutableReport], file: TextIO | None = None) -> None:
    """The frames that a stage has counted."""
    for line in _lines(reports):
        print(printable(line), file=file or sys.stderr)


def aligned(rows: Sequence[Sequence[str]], numbers: Container[int]) -> Iterator[str]:
    """`numbers` are the columns that are set to the right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.rjust(widths[at]) if at in numbers else cell.ljust(widths[at]) for at, cell in enumerate(row))
        yield "  ".join(cells).rstrip()


def wrapped(text: str) -> list[str]:
    return textwrap.wrap(printable(text), 100, subsequent_indent="  ", break_on_hyphens=False)


def cache_notice(reports: Sequence[ExecutableReport]) -> Iterator[str]:
    if cached := [report.name or "(unknown)" for report in reports if report.named and report.is_from_cache_alone]:
        yield from wrapped(f"Named from the cache alone, as an earlier run indexed them: {', '.join(cached)}.")
        yield "To see what the sources give by themselves, name an empty directory with --cache-dir."


def explanation(report: ExecutableReport, name: str, remark: str = "") -> Iterator[str]:
    """Its ids, where it ran, and what each source said. Nothing when it has all the symbols that there are."""
    has_all_there_is = report.quality is Quality.LINES_AND_INLINES and not report.detail
    if not remark and (has_all_there_is or not any(report.ids)):
        return
    ids = ", ".join(f"{kind} {value}" for kind, value in report.ids._asdict().items() if value)
    yield f"  {name}: {ids or 'no build id'}"
    facts = {
        "seen in": ", ".join(f"{what} {value}" for what, value in report.seen_in.items() if value),
        "detail": " ".join(filter(None, (report.detail, remark))),
        **report.answers,
    }
    yield from (f"    {what}: {value}" for what, value in facts.items() if value)


def _lines(reports: Sequence[ExecutableReport]) -> Iterator[str]:
    if not reports:
        yield "No native or Go frames were found."
        return
    named, unnamed, kept = (sum(getattr(report, count) for report in reports) for count in ("named", "unnamed", "kept"))
    total = "Total", f"{named:,}", f"{unnamed:,}", f"{kept:,}", "", ""
    yield from aligned([_HEADINGS, *map(_row, reports), total], numbers=(1, 2, 3))
    if kept:
        yield "Kept: we had no answer, and the name that the profiler sent stays."
    yield from cache_notice(reports)
    for reason in dict.fromkeys(report.reason for report in reports if report.reason):
        yield ""
        yield from wrapped(f"{reason}: {ADVICE[reason]}")
        for report in reports:
            if report.reason is reason is Reason.UNSUPPORTED_REVISION:
                yield f"  {report.batches:,} batch{'es' * (report.batches != 1)}"
            elif report.reason is reason:
                yield from explanation(report, report.name or "(unknown)")


def _row(report: ExecutableReport) -> tuple[str, ...]:
    symbols = "" if report.quality is None else report.quality.label
    counts = (f"{count:,}" for count in (report.named, report.unnamed, report.kept))
    return report.name or "(unknown)", *counts, symbols, report.reason or ""
