"""The merged profile as folded stacks: `process;root;...;leaf weight`, one stack a line."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from stages.formats.comparison import Comparison
from stages.formats.merged import Merged, SampleType
from stages.formats.paths import Path, Paths

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def to_folded(merged: Merged, kind: SampleType) -> Iterator[bytes]:
    """The format has one column, and so holds one sample type."""
    safe = cache(_safe)
    paths = Paths([[safe(name) for name in location.names] for location in merged.locations])
    return (_line(path, paths.words) for path in paths.add_up(merged.stacks(kind)))


def to_two_columns(comparison: Comparison, kind: SampleType) -> Iterator[bytes]:
    """`stack old new`, which flamegraph.pl draws as a difference."""
    names, paths = comparison.by_name(kind, cache(_safe))
    return (_line(path, names) for path in paths)


def _line(path: Path, names: Sequence[str]) -> bytes:
    frames = ";".join([names[rank] for rank in path.ranks]) or "[unknown]"
    process = f"{_safe(path.process)};" if path.process else ""
    return f"{process}{frames} {' '.join(map(str, path.weights))}\n".encode()


def _safe(name: str) -> str:
    """The format has no escapes. Rust's `[u8; 32]` and Java's descriptors hold its separator."""
    return _CONTROLS.sub(" ", name).replace(";", ":")
