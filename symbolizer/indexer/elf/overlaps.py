"""Symbols whose sizes do not mean what they say."""

import numpy as np

from symbolizer.indexer.elf.sizeless import outside
from symbolizer.indexer.elf.symbols import Symbol


def without_markers(functions: list[Symbol]) -> list[Symbol]:
    """A symbol of one byte that lies in a larger function only marks a place in it."""
    markers = [symbol for symbol in functions if symbol.end - symbol.start == 1]
    larger = [symbol for symbol in functions if symbol.end - symbol.start > 1]
    return larger + outside(larger, markers) if markers else functions


def cut_to_their_slots(functions: list[Symbol]) -> list[Symbol]:
    """LLVM gives each slot of a jump table the size of the whole table, so symbols of one size overlap in steps."""
    extents = np.array([(symbol.end - symbol.start, symbol.start) for symbol in functions], np.uint64).reshape(-1, 2)
    sizes, starts = extents[np.lexsort(extents.T[::-1])].T
    steps = np.diff(starts)
    first = np.flatnonzero((sizes[1:] == sizes[:-1]) & (steps > 0) & (steps < sizes[1:]))
    slot_sizes: dict[tuple[int, int], int] = {}
    for at in first.tolist():
        size, step = int(sizes[at]), int(steps[at])
        slot_sizes[int(starts[at]), size] = min(step, slot_sizes.get((int(starts[at]), size), step))
        slot_sizes[int(starts[at + 1]), size] = step
    if not slot_sizes:
        return functions
    return [s._replace(end=s.start + slot_sizes.get((s.start, s.end - s.start), s.end - s.start)) for s in functions]
