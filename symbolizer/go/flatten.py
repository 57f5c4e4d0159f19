"""A pclntab as index rows: one wherever the file, the line or the inlined call changes."""

from typing import NamedTuple

import numpy as np

from symbolizer.columns import Bytes, Ints, Mask, U32s, distinct, distinct_rows, starts_of
from symbolizer.elf.errors import MalformedFile
from symbolizer.go.header import Header
from symbolizer.go.memory import Memory
from symbolizer.go.module import Module
from symbolizer.go.records import NO_FILE, Funcs, read_files, read_funcs, read_inlined_calls
from symbolizer.go.values import ValueTables
from symbolizer.index import layout
from symbolizer.index.layer import Layer
from symbolizer.reasons import Quality

_FUNCTIONS_AT_A_TIME = 2048  # keeps the working columns small, whatever the program's size
_NOT_INLINED = -1


class _Rows(NamedTuple):
    start: Ints
    owner: Ints  # the outer function
    named: Mask  # false in padding, and in code that Go did not compile
    file: Ints
    line: Ints
    inline_index: Ints


class _Part(NamedTuple):
    """The tables of a `Layer` for a stretch of functions."""

    starts: Ints
    rows: U32s
    callers: U32s
    functions: Ints  # offset of the name; offset of the file; start line


def flatten(memory: Memory, module: Module, with_inlines: bool) -> Layer:
    """Without inlines, code that was inlined is named after its outer function, with no line."""
    tables = ValueTables(module.header)
    parts = []
    for first in range(0, module.header.count, _FUNCTIONS_AT_A_TIME):
        funcs = read_funcs(memory, module, first, first + _FUNCTIONS_AT_A_TIME)
        rows = _read_rows(module.header, tables, funcs)
        parts.append(_name_rows(memory, module.header, funcs, rows, with_inlines))
    return _join(module, parts, Quality.LINES_AND_INLINES if with_inlines else Quality.NAMES)


def _read_rows(header: Header, tables: ValueTables, funcs: Funcs) -> _Rows:
    files, lines, inlines = (
        tables.decode(offsets, funcs.entry, funcs.limit)
        for offsets in (funcs.file_table, funcs.line_table, funcs.inline_table)
    )
    # Only its tables tell a function's size. Past them lies padding, or C code that has no entry of its own.
    has_inlines = funcs.inline_table > 0
    ends = np.minimum.reduce([files.ends, lines.ends, np.where(has_inlines, inlines.ends, funcs.limit)])
    starts = np.concatenate([funcs.entry, files.starts, lines.starts, inlines.starts, ends])
    starts.sort(kind="stable")  # which merges sorted stretches
    starts = starts[(starts != np.append(-1, starts[:-1])) & (starts < funcs.limit[-1])]

    owner = np.arange(len(ends)).repeat(np.diff(starts.searchsorted(funcs.limit), prepend=0))
    named = starts < ends.take(owner)
    file = read_files(header, funcs.unit.take(owner), np.where(named, files.at(starts), NO_FILE))
    inline_index = np.where(named & has_inlines.take(owner), inlines.at(starts), _NOT_INLINED)
    return _Rows(starts, owner, named, file, np.maximum(lines.at(starts), 0), inline_index)


def _name_rows(memory: Memory, header: Header, funcs: Funcs, rows: _Rows, with_inlines: bool) -> _Part:
    inlined = np.flatnonzero((rows.inline_index >= 0) & with_inlines)
    chosen, call = distinct_rows(rows.owner.take(inlined), rows.inline_index.take(inlined))
    chosen = inlined.take(chosen)
    calls = read_inlined_calls(memory, header, funcs, rows.owner.take(chosen), rows.inline_index.take(chosen))
    call_of_row = np.full(len(rows.start), _NOT_INLINED)
    call_of_row[inlined] = call
    site = rows.start.searchsorted(calls.call_site, "right") - 1
    caller_counts = _count_callers(call_of_row.take(site), rows.named.take(site))
    caller_rows = _list_callers(site, call_of_row, caller_counts)

    is_rooted = caller_counts.take(call) > 0
    inlined, call = inlined[is_rooted], call[is_rooted]
    name, start_line = funcs.name.take(rows.owner), funcs.start_line.take(rows.owner)
    name[inlined], start_line[inlined] = calls.name.take(call), calls.start_line.take(call)
    depth, first_caller = rows.named.astype(np.int64), np.zeros(len(name), np.int64)
    depth[inlined], first_caller[inlined] = 1 + caller_counts.take(call), starts_of(caller_counts).take(call)

    file, line = _without_foreign_lines(rows, (rows.inline_index >= 0) & (depth == 1), len(funcs.entry))
    functions, function = _distinct_functions(name, file, np.maximum(start_line, 0))
    table = np.empty((len(name), layout.ROW_COLUMNS), np.uint32)
    table[:, 0], table[:, 1], table[:, 2], table[:, 3] = function, line, first_caller, depth
    return _Part(rows.start, table, table[:, : layout.CALLER_COLUMNS].take(caller_rows, 0), functions)


def _count_callers(parent: Ints, is_sound: Mask) -> Ints:
    """How many frames enclose each inlined call. 0 if they never reach the outer function: valid tables have cycles."""
    counts = ((parent == _NOT_INLINED) & is_sound).astype(np.int64)
    pending = np.flatnonzero(parent != _NOT_INLINED)
    for count in range(2, layout.MAX_DEPTH):
        reached = counts.take(parent.take(pending)) > 0
        if not reached.any():
            break
        counts[pending[reached]] = count
        pending = pending[~reached]
    return counts


def _list_callers(site: Ints, call_of_row: Ints, counts: Ints) -> Ints:
    """For each inlined call, the row of its call site, then the row of that one's, and so on."""
    listed = np.empty(counts.sum(), np.int64)
    slots, rows = starts_of(counts)[counts > 0], site[counts > 0]
    while len(rows):
        listed[slots] = rows
        calls = call_of_row.take(rows)
        slots, rows = slots[calls >= 0] + 1, site.take(calls[calls >= 0])
    return listed


def _without_foreign_lines(rows: _Rows, is_foreign: Mask, func_count: int) -> tuple[Ints, Ints]:
    """Files and lines. A row that lost its inlined frames must not put their position under the outer name."""
    if not is_foreign.any():
        return rows.file, rows.line
    own = np.flatnonzero(rows.named & (rows.inline_index < 0))
    owners, first = np.unique(rows.owner.take(own), return_index=True)
    own_file = np.full(func_count, NO_FILE)
    own_file[owners] = rows.file.take(own.take(first))
    return np.where(is_foreign, own_file.take(rows.owner), rows.file), np.where(is_foreign, 0, rows.line)


def _distinct_functions(name: Ints, file: Ints, start_line: Ints) -> tuple[Ints, Ints]:
    """The distinct triples, and each row's. Most rows repeat the one before, and those need no sorting."""
    changes = np.ones(len(name), np.bool_)
    changes[1:] = (name[1:] != name[:-1]) | (file[1:] != file[:-1]) | (start_line[1:] != start_line[:-1])
    name, file, start_line = name[changes], file[changes], start_line[changes]
    chosen, inverse = distinct_rows(name, file - NO_FILE, start_line)
    return np.column_stack([name, file, start_line]).take(chosen, 0), inverse.take(changes.cumsum() - 1)


def _join(module: Module, parts: list[_Part], quality: Quality) -> Layer:
    functions, renumbered = _distinct_functions(*np.concatenate([part.functions for part in parts]).T)
    starts = np.empty(1 + sum(len(part.starts) for part in parts), np.uint64)
    rows = np.zeros((len(starts), layout.ROW_COLUMNS), np.uint32)
    callers = np.empty((sum(len(part.callers) for part in parts), layout.CALLER_COLUMNS), np.uint32)
    starts[-1] = module.entries[-1]
    row_at = caller_at = function_at = 0
    while parts:
        part = parts.pop(0)  # freed as it is copied
        part.rows[:, layout.ROW_FUNCTION] = renumbered[function_at:].take(part.rows[:, layout.ROW_FUNCTION])
        part.callers[:, layout.CALLER_FUNCTION] = renumbered[function_at:].take(part.callers[:, layout.CALLER_FUNCTION])
        part.rows[:, layout.ROW_FIRST_CALLER] += caller_at
        starts[row_at : row_at + len(part.rows)], rows[row_at : row_at + len(part.rows)] = part.starts, part.rows
        callers[caller_at : caller_at + len(part.callers)] = part.callers
        row_at, caller_at = row_at + len(part.rows), caller_at + len(part.callers)
        function_at += len(part.functions)

    names, name = _read_strings(module.header.names, functions[:, 0])
    files, file = _read_strings(module.header.files, functions[:, 1])
    table = np.column_stack([name, name, file + len(names), functions[:, 2]]).astype(np.uint32)
    return Layer(starts, rows, callers, table, names + files, quality)


def _read_strings(table: Bytes, offsets: Ints) -> tuple[list[bytes], Ints]:
    """The distinct strings at these offsets, and which each is. A negative offset is the empty string."""
    chosen, inverse = distinct(offsets)
    starts, zeros = offsets.take(chosen), np.flatnonzero(table == 0)
    if not len(zeros) or starts[-1] > zeros[-1]:
        raise MalformedFile("a name in its pclntab has no end")
    ends = np.where(starts < 0, starts, zeros.take(zeros.searchsorted(starts)))
    text = table.data
    return [bytes(text[start:end]) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)], inverse
