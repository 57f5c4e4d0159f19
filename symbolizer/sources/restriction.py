"""Keeps a source from hearing of executables that are none of its business."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from symbolizer.sources.base import Source
from symbolizer.sources.hints import Hints


def restrict(source: Source, file_names: Collection[str]) -> None:
    """From now on it is asked only about executables with a mapping whose base name fits one of these patterns."""
    may_ask_before = source.may_ask

    def may_ask(hints: Hints) -> bool:
        fits = any(fnmatchcase(name, pattern) for name in hints.file_names for pattern in file_names)
        return fits and may_ask_before(hints)

    source.may_ask = may_ask  # type: ignore[method-assign]
    source.holds_indexes = source.takes_indexes = False  # those requests are made for every executable
