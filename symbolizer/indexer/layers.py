"""What each source of names (a pclntab, DWARF, a symbol table) says, and merging those by address range."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from symbolizer.common.columns import Mask, U32s, Words
from symbolizer.index.layout import (
    CALLER_FUNCTION,
    LONGEST_STRING,
    ROW_COLUMNS,
    ROW_DEPTH,
    ROW_FIRST_CALLER,
    ROW_FUNCTION,
)
from symbolizer.reasons import Quality


@dataclass
class Layer:
    """The index's tables (see `layout`), but by ELF address. Layers are merged by address range, best first.

    A row reaches to the start of the next. One of depth 0 is a gap, which a lesser layer may fill. The last row is a
    gap, and so is everything before the first.
    """

    starts: Words  # strictly ascending
    rows: U32s  # function, line, first caller, depth
    callers: U32s  # function, line; the depth - 1 callers of a row lie side by side, innermost first
    functions: U32s  # name, system name and file as indices into `strings`; start line
    strings: list[bytes]  # any bytes: they are repaired and capped when the index is written
    quality: Quality
    notes: tuple[str, ...] = ()  # what could not be trusted, in sentences for an operator


_WHOLE_ROW = np.dtype(f"V{4 * ROW_COLUMNS}")  # numpy moves these many times faster than rows of a matrix


def covers(layer: Layer, addresses: Words) -> Mask:
    """Whether the layer names each address."""
    # An address before the first row finds the last one, which is a gap too.
    named: Mask = layer.rows[layer.starts.searchsorted(addresses, "right") - 1, ROW_DEPTH] > 0
    return named


def has_lines(layer: Layer, addresses: Words) -> Mask:
    """Whether it knows each address's source file or inlined calls. Compilers give some code line 0."""
    rows = layer.rows[layer.starts.searchsorted(addresses, "right") - 1]
    found: Mask = rows[:, ROW_DEPTH] > 1
    outermost = np.flatnonzero(rows[:, ROW_DEPTH] == 1)
    found[outermost] = [
        bool(layer.strings[file]) for file in layer.functions[rows[outermost, ROW_FUNCTION], 2].tolist()
    ]
    return found


def overlay(upper: Layer, lower: Layer) -> Layer:
    """`upper`, with its gaps filled from `lower`."""
    cuts = lower.starts[~covers(upper, lower.starts)]
    places = upper.starts.searchsorted(cuts)
    is_new = upper.starts.take(places, mode="clip") != cuts
    starts = np.insert(upper.starts, places[is_new], cuts[is_new])
    whole_rows = np.ascontiguousarray(upper.rows, np.uint32).view(_WHOLE_ROW).ravel()
    rows = np.insert(whole_rows, places[is_new], np.zeros(1, _WHOLE_ROW)).view(np.uint32).reshape(-1, ROW_COLUMNS)

    gaps = np.flatnonzero(rows[:, ROW_DEPTH] == 0)
    filling = lower.rows[lower.starts.searchsorted(starts[gaps], "right") - 1]
    rows[gaps] = _shifted(filling, {ROW_FUNCTION: len(upper.functions), ROW_FIRST_CALLER: len(upper.callers)})
    return Layer(
        starts,
        rows,
        np.concatenate([upper.callers, _shifted(lower.callers, {CALLER_FUNCTION: len(upper.functions)})]),
        np.concatenate([upper.functions, _shifted(lower.functions, dict.fromkeys(range(3), len(upper.strings)))]),
        upper.strings + lower.strings,
        max(upper.quality, lower.quality),
        upper.notes + lower.notes,
    )


def compact(layer: Layer) -> Layer:
    """Without the functions and strings that no row leads to, and with each string once. Reuses the layer's tables."""
    is_named = layer.rows[:, ROW_DEPTH] > 0
    layer.rows[~is_named] = 0
    is_used = np.zeros(len(layer.functions) + 1, np.bool_)  # one more, for the gaps of a layer with no function
    is_used[layer.rows[is_named, ROW_FUNCTION]] = is_used[layer.callers[:, CALLER_FUNCTION]] = True
    renumbered = is_used.cumsum() - is_used
    layer.rows[:, ROW_FUNCTION] = renumbered.take(layer.rows[:, ROW_FUNCTION])
    layer.callers[:, CALLER_FUNCTION] = renumbered.take(layer.callers[:, CALLER_FUNCTION])

    functions = layer.functions[is_used[:-1]]
    used, position = np.unique(functions[:, :3].ravel(), return_inverse=True)
    numbers: dict[bytes, int] = {}
    kept = np.array([numbers.setdefault(layer.strings[old], len(numbers)) for old in used.tolist()], np.uint32)
    functions[:, :3] = kept[position].reshape(-1, 3)
    return replace(layer, functions=functions, strings=list(numbers))


def fit(text: bytes) -> bytes:
    """Valid UTF-8 of at most LONGEST_STRING bytes. A cut name ends in a checksum, so that two stay distinct."""
    text = text.decode(errors="replace").encode()
    if len(text) <= LONGEST_STRING:
        return text
    mark = f"…{zlib.crc32(text):08x}".encode()
    return text[: LONGEST_STRING - len(mark)].decode(errors="ignore").encode() + mark


def _shifted(table: U32s, shifts: dict[int, int]) -> U32s:
    return table + np.array([shifts.get(column, 0) for column in range(table.shape[1])], np.uint32)
