"""Lines for the functions that DWARF has no entry for, which `symbolic` passes over.

That is every function without inlined calls under `-gline-tables-only`, all of a unit whose `.dwo` file is missing,
and thunks and assembly. They get entries in units that are made up, and `symbolic` is run again.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from symbolizer.common.columns import Mask, Words, expand_ranges
from symbolizer.index import layout
from symbolizer.indexer.dwarf import synthesis
from symbolizer.indexer.dwarf.agreement import are_one_function
from symbolizer.indexer.dwarf.extents import Extents
from symbolizer.indexer.dwarf.line_tables import Folds, UnitWithLines
from symbolizer.indexer.dwarf.rows import function_table, union
from symbolizer.indexer.dwarf.sections import Sections
from symbolizer.indexer.dwarf.symcache import FILE, LINE, NONE, SymCache
from symbolizer.indexer.dwarf.units import At, Form, Tag, Value
from symbolizer.indexer.elf.symbols import Symbol
from symbolizer.indexer.layers import Layer
from symbolizer.indexer.symbol_map import NO_SYMBOL, SymbolMap
from symbolizer.reasons import Quality

_ROOT, _FUNCTION = 1, 2
_EXTENT = {At.LOW_PC: Value(Form.ADDR, b""), At.HIGH_PC: Value(Form.DATA8, b"")}


def units_of_symbols(units: Sequence[UnitWithLines], extents: Extents) -> Sections:
    """Replacements for `info` and `abbrev`, with a function wherever one of these extents meets a run of lines."""
    starts, ends = _joined(extents)
    info, table = bytearray(), bytearray()
    for unit, root, runs in units:
        run_starts, run_ends = np.array(runs, np.uint64).T
        first = ends.searchsorted(run_starts, "right")
        counts = np.maximum(starts.searchsorted(run_ends) - first, 0)
        if not counts.any():
            continue
        met = expand_ranges(first, counts)
        functions = np.full(len(met), _FUNCTION, [("code", "u1"), ("start", f"<u{unit.address_size}"), ("size", "<u8")])
        functions["start"] = np.maximum(starts[met], run_starts.repeat(counts))
        functions["size"] = np.minimum(ends[met], run_ends.repeat(counts)) - functions["start"]
        context = {name: root.values[name] for name in synthesis.OF_THE_LINE_TABLE if name in root.values}
        context[At.LOW_PC] = Value(Form.ADDR, (1).to_bytes(unit.address_size, "little"))  # 0 would mean discarded
        entries = synthesis.entry(_ROOT, context) + functions.tobytes() + b"\0"
        info += synthesis.unit_header(unit, len(table), len(entries)) + entries
        table += synthesis.abbreviation(_ROOT, Tag.COMPILE_UNIT, context, has_children=True)
        table += synthesis.abbreviation(_FUNCTION, Tag.SUBPROGRAM, _EXTENT, has_children=False) + b"\0"
    return {"info": info, "abbrev": table}


def _joined(extents: Extents) -> tuple[Words, Words]:
    """Starts and ends, ascending. Extents that overlap become one."""
    starts, ends = np.sort(np.array(extents, np.uint64).reshape(-1, 2), axis=0).T
    is_apart = starts[1:] >= ends[:-1]
    return np.append(starts[:1], starts[1:][is_apart]), np.append(ends[:-1][is_apart], ends[-1:])


def bounded_by_lines(cache: SymCache, symbols: Sequence[Symbol]) -> Iterator[Symbol]:
    """Each as far as its lines follow one another. Where one is skipped, a function without a symbol may begin."""
    file, line = cache.locations[cache.first_row :, [FILE, LINE]].astype(np.int64).T
    goes_on = (file[1:] == file[:-1]) & (np.diff(line) == 1)
    breaks = np.append(cache.starts[1:][~goes_on], cache.starts[-1:])
    for symbol in symbols:
        row = cache.starts.searchsorted(start := np.uint64(symbol.start))
        if row < len(file) - 1 and cache.starts[row] == start and line[row]:
            yield symbol._replace(end=min(symbol.end, int(breaks[breaks.searchsorted(start, "right")])))


def lines_layer(cache: SymCache, symbols: SymbolMap, folds: Folds) -> Layer | None:
    """Each symbol with the lines that lie in it."""
    if not symbols.aliases:
        return None
    starts = union(cache.starts, symbols.starts)
    row, symbol = cache.starts.searchsorted(starts, "right") - 1, symbols.at(starts)
    location = cache.locations[row + cache.first_row]
    # A line that began before the symbol did is its neighbour's.
    is_own = (row >= 0) & (symbol != NO_SYMBOL) & (cache.starts[row] >= symbols.entries[symbol])
    is_named = is_own & (location[:, FILE] != NONE) & ~_is_folded(symbols, folds)[symbol]

    names = [aliases[0] for aliases in symbols.aliases]
    functions, function = function_table(symbol[is_named], location[is_named, FILE] + len(names))
    rows = np.zeros((len(starts), layout.ROW_COLUMNS), np.uint32)
    rows[is_named, layout.ROW_FUNCTION] = function
    rows[is_named, layout.ROW_LINE] = location[is_named, LINE]
    rows[:, layout.ROW_DEPTH] = is_named
    callers = np.empty((0, layout.CALLER_COLUMNS), np.uint32)
    return Layer(starts, rows, callers, functions, names + cache.paths, Quality.LINES_AND_INLINES)


def _is_folded(symbols: SymbolMap, folds: Folds) -> Mask:
    """For each symbol, whether the lines in it may be those of a twin."""
    extents = zip(symbols.entries.tolist(), symbols.aliases, strict=True)
    return np.array(
        [at in folds.mixed or (at in folds.shared and not are_one_function(names)) for at, names in extents]
    )
