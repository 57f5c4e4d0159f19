"""Gives an end to the symbols that have no size, as in much assembly.

The next symbol is no such end by itself: a function that has lost its symbol may lie in between.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from symbolizer.common.columns import Words
from symbolizer.indexer.elf.symbols import RawTable, Symbol


class Sizeless(NamedTuple):
    bounded: list[Symbol]
    unbounded: list[Symbol]  # these may end anywhere before their `end`


def bound_sizeless(tables: Sequence[RawTable], sized: Sequence[Symbol], unwind_ranges: Words) -> Sizeless:
    """A symbol inside a sized function only marks a place in it, and is left out."""
    labels = [label for table in tables for label in table.labels()]
    labels = outside(sized, labels)
    if not labels:
        return Sizeless([], [])
    edges = unwind_ranges.ravel().tolist()
    entries, typed = {label.start for label in labels}, {label.start for label in labels if label.has_type}

    def range_start(address: int) -> int | None:
        passed = bisect_right(edges, address)
        return edges[passed - 1] if passed % 2 else None

    sized_starts = sorted(symbol.start for symbol in sized)
    kept: list[Symbol] = []
    for label in sorted(labels, key=lambda label: (label.start, not label.has_type, label.is_local)):
        first = range_start(label.start)
        is_within_a_range = label.is_local and first != label.start and first in entries
        follows = kept and bisect_right(sized_starts, kept[-1].start) == bisect_right(sized_starts, label.start)
        is_a_mere_mark = label.start in typed or is_within_a_range or (follows and _is_label_of(kept[-1], label, first))
        if label.has_type or not is_a_mere_mark:
            kept.append(label)
    labels = kept
    data = (address for table in tables for address in table.data_in_code().tolist())
    stops = sorted({*(symbol.start for symbol in (*sized, *labels)), *edges, *data, 2**64})
    is_complete = any(table.has_local_functions() for table in tables)
    result = Sizeless([], [])
    for label in labels:
        is_bounded = is_complete or range_start(label.start) is not None
        end = min(label.end, stops[bisect_right(stops, label.start)])
        (result.bounded if is_bounded else result.unbounded).append(label._replace(end=end))
    return result


def _is_label_of(function: Symbol, label: Symbol, unwind_start: int | None) -> bool:
    """NASM calls a local label `function.label`. And where functions are given a type, a local without one is none."""
    if not label.is_local or label.start == unwind_start or label.end != function.end:
        return False
    return function.has_type or label.name.startswith(function.name + b".")


def outside(functions: Sequence[Symbol], places: Sequence[Symbol]) -> list[Symbol]:
    """Those of `places` that begin in none of the functions."""
    starts = np.sort(np.array([function.start for function in functions], np.uint64))
    ends = np.sort(np.array([min(function.end, 2**64 - 1) for function in functions], np.uint64))
    addresses = np.array([place.start for place in places], np.uint64)
    return list(compress(places, starts.searchsorted(addresses, "right") <= ends.searchsorted(addresses, "right")))
