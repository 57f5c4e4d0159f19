"""How `upload` and `store` show files to a person."""

from collections.abc import Sequence
from datetime import UTC, datetime

from pipeline.terminal import printable
from symbolizer.executables import FileFacts, Role

_PARTS = {Role.DWZ: "shared DWARF (dwz)", Role.SPLIT: "split DWARF"}


def offers_of(facts: FileFacts) -> str:
    """With the share of its code that has lines, unless that is all or none."""
    if facts.role in _PARTS:
        return _PARTS[facts.role]
    if facts.line_share is None:
        return f"{facts.quality.label} (share not measured)"
    is_partial = percent(facts.line_share) != percent(1) and (facts.has_dwarf or facts.line_share)
    return facts.quality.label + (f" (lines for {percent(facts.line_share)} of its code)" if is_partial else "")


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "under 1%" if 0 < share < 0.01 else f"{int(share * 100 + 1e-9)}%"


def utc_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A line for each row, never wrapped, so that a log can be searched for an id. Nothing if there are no rows."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in [headings, *rows] if rows else []:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()), flush=True)
