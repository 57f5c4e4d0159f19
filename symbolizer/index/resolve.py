"""Addresses in many executables to frames, in one call.

Each executable costs one search and three gathers. All other arithmetic is done once, over every address.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from symbolizer.columns import Ints, U32s, Words, distinct, expand_ranges, starts_of
from symbolizer.index import layout
from symbolizer.index.reader import Index
from symbolizer.names import shorten
from symbolizer.reasons import NameStyle


class Frame(NamedTuple):
    """One function at an address. What is unknown is empty or 0."""

    name: str
    system_name: str
    file: str
    line: int
    start_line: int


class Functions(NamedTuple):
    """Distinct functions. The first three columns index `strings`, which are UTF-8 and may repeat."""

    name: Ints
    system_name: Ints
    file: Ints
    start_line: Ints
    strings: list[bytes]


@dataclass(frozen=True)
class Resolved:
    """Frames as columns: those of the first address, innermost first, then those of the next."""

    depth: Ints  # for each address; 0 when it is outside any function
    function: Ints  # for each frame, its row in `functions`
    line: Ints  # for each frame
    functions: Functions

    def frames(self) -> list[list[Frame]]:
        """The same answer as Python objects, a list for each address."""
        texts = [text.decode(errors="replace") for text in self.functions.strings]
        functions = list(zip(*(column.tolist() for column in self.functions[:4]), strict=True))
        frames = []
        for function, line in zip(self.function.tolist(), self.line.tolist(), strict=True):
            name, system_name, file, start_line = functions[function]
            frames.append(Frame(texts[name], texts[system_name], texts[file], line, start_line))
        return [frames[start:end] for start, end in pairwise([0, *self.depth.cumsum().tolist()])]


def resolve(
    handles: Sequence[Index], addresses: ArrayLike, counts: ArrayLike | None = None, names: NameStyle = NameStyle.FULL
) -> Resolved:
    """Resolves ELF addresses. The first `counts[0]` belong to `handles[0]`, and so on; one handle needs no counts.

    The result holds copies, so it outlives the handles.
    """
    wanted = np.asarray(addresses, np.uint64)
    shares = np.asarray([len(wanted)] if counts is None else counts, np.int64)
    if len(shares) != len(handles) or shares.sum() != len(wanted):
        raise ValueError("counts needs one entry for each handle, and they must add up to the number of addresses")
    owner = np.arange(len(handles)).repeat(shares)
    extents = np.array([handle.extent for handle in handles], np.uint64).reshape(-1, 4)
    _, caller_counts, function_counts, strings_at = extents.view(np.int64).T

    rows = _find_rows(handles, owner, wanted - extents[:, 0].take(owner))
    depth, first_caller = rows[:, layout.ROW_DEPTH], rows[:, layout.ROW_FIRST_CALLER]
    # A damaged row names nothing, rather than reading out of bounds.
    depth = depth * ((depth <= layout.MAX_DEPTH) & ((depth == 1) | (first_caller + depth <= caller_counts[owner] + 1)))

    inlined = np.maximum(depth - 1, 0)
    callers = _gather([h.callers for h in handles], owner.repeat(inlined), expand_ranges(first_caller, inlined), 2)
    function, line = rows[:, layout.ROW_FUNCTION].repeat(depth), rows[:, layout.ROW_LINE].repeat(depth)
    outer = expand_ranges(starts_of(depth) + 1, inlined)
    function[outer], line[outer] = callers[:, layout.CALLER_FUNCTION], callers[:, layout.CALLER_LINE]

    frame_owner = owner.repeat(depth)
    if (damaged := function >= function_counts.take(frame_owner)).any():
        address_of = np.arange(len(depth)).repeat(depth)
        depth[address_of[damaged]] = 0
        kept = depth[address_of] > 0
        function, line, frame_owner = function[kept], line[kept], frame_owner[kept]

    chosen, inverse = distinct(frame_owner << 32 | function)
    functions = _read_functions(handles, frame_owner.take(chosen), function.take(chosen), strings_at)
    return Resolved(depth, inverse, line, _restyle(functions, NameStyle(names)))


def _bounds(owner: Ints, owners: int) -> list[int]:
    bounds: list[int] = owner.searchsorted(np.arange(owners + 1)).tolist()
    return bounds


def _find_rows(handles: Sequence[Index], owner: Ints, offsets: Words) -> Ints:
    # Addresses below the base have wrapped around, so they too end in the last row, which is a gap.
    # The keys must be as narrow as the table, or numpy widens the whole table for each search.
    keys = np.minimum(offsets, layout.MAX_OFFSET).astype(np.uint32)
    found = [
        handle.rows.take(handle.starts[1:].searchsorted(keys[start:end], "right"), 0)
        for handle, (start, end) in zip(handles, pairwise(_bounds(owner, len(handles))), strict=True)
    ]
    return _joined(found, layout.ROW_COLUMNS)


def _gather(tables: Sequence[U32s], owner: Ints, positions: Ints, columns: int) -> Ints:
    """`tables[owner[i]][positions[i]]` for every i, where `owner` ascends."""
    spans = zip(tables, pairwise(_bounds(owner, len(tables))), strict=True)
    return _joined([table.take(positions[start:end], 0) for table, (start, end) in spans if start < end], columns)


def _joined(parts: list[U32s], columns: int) -> Ints:
    return np.concatenate(parts).astype(np.int64) if parts else np.empty((0, columns), np.int64)


def _read_functions(handles: Sequence[Index], owner: Ints, function: Ints, strings_at: Ints) -> Functions:
    records = _gather([handle.functions for handle in handles], owner, function, layout.FUNCTION_COLUMNS)
    offset, length, text_owner = records[:, :3].ravel(), records[:, 3:6].ravel(), owner.repeat(3)
    # An empty string has the offset of the string after it.
    chosen, inverse = distinct((text_owner << 33 | offset << 1 | 1) * (length > 0))
    text_owner = text_owner.take(chosen)
    start = offset.take(chosen) + strings_at.take(text_owner)
    memories = [handle.memory for handle in handles]
    spans = zip(text_owner.tolist(), start.tolist(), (start + length.take(chosen)).tolist(), strict=True)
    strings = [memories[memory][first:end] for memory, first, end in spans]
    return Functions(inverse[0::3], inverse[1::3], inverse[2::3], records[:, 6], strings)


def _restyle(functions: Functions, names: NameStyle) -> Functions:
    if names is NameStyle.FULL:
        return functions
    if names is NameStyle.NONE:
        return functions._replace(name=functions.system_name)
    strings = functions.strings
    pairs = zip(functions.name.tolist(), functions.system_name.tolist(), strict=True)
    short = [shorten(strings[name], strings[system_name]) for name, system_name in pairs]
    return functions._replace(name=np.arange(len(short)) + len(strings), strings=strings + short)
