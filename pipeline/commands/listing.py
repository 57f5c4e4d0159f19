"""How `upload` and `store` show files to a person."""

from collections.abc import Sequence

from pipeline.terminal import printable
from symbolizer.executables import FileFacts, Role

_PARTS = {Role.DWZ: "shared DWARF (dwz)", Role.SPLIT: "split DWARF"}


def offers_of(facts: FileFacts) -> str:
    return _PARTS.get(facts.role, facts.quality.label)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A line for each row, never wrapped, so that a log can be searched for an id. Nothing if there are no rows."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in [headings, *rows] if rows else []:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()), flush=True)
