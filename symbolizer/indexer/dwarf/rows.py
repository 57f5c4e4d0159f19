"""A SymCache as a layer, with its outermost functions checked against the symbol table and named by it."""

import numpy as np
from numpy.typing import NDArray

from symbolizer.common.columns import Ints, Mask, U32s, Words, distinct, starts_of
from symbolizer.index import layout
from symbolizer.indexer.dwarf.agreement import Agreement
from symbolizer.indexer.dwarf.line_tables import Folds
from symbolizer.indexer.dwarf.symcache import CALLER, FILE, FUNCTION, LINE, NONE, SymCache
from symbolizer.indexer.layers import Layer
from symbolizer.indexer.symbol_map import SymbolMap
from symbolizer.reasons import Quality

Positions = NDArray[np.int32]  # there are millions, so they are kept narrow
_NOWHERE = -1


def to_layer(cache: SymCache, symbols: SymbolMap, agreement: Agreement, folds: Folds) -> tuple[Layer | None, Mask]:
    """The layer, unless the cache is empty, and for each symbol whether the line table should fill gaps in it."""
    if not len(cache.function_name):
        return None, np.ones(len(symbols.aliases), np.bool_)
    names, function_name, is_misplaced, _ = agreement
    function = np.minimum(cache.locations[:, FUNCTION], len(function_name) - 1)
    has_name = np.fromiter(map(bool, names), np.bool_, len(names))[function_name]
    caller, shown = _skip_nameless(cache.locations[:, CALLER], has_name[function])
    depth, outer = _climb(caller, function, cache.first_row)

    starts = union(cache.starts, symbols.starts)
    location = cache.starts.searchsorted(starts, "right").astype(np.int32)
    is_named = (location > 0) & (location < len(cache.starts))
    location += cache.first_row - 1
    is_named &= cache.locations[location, FUNCTION] != NONE
    outer = outer[location]
    # The line table is as stale as a misplaced function, and has no names to show it.
    is_stale = symbols.holding(starts[is_named & is_misplaced[outer]])
    # DWARF that puts an address in another function than the symbol table does may be stale too.
    is_named &= (has_name & ~is_misplaced)[outer] & (symbols.at(cache.function_entry)[outer] == symbols.at(starts))
    # A function's own entry names its inlined calls and their places. Only the innermost line may be its twin's.
    doubted = location[is_named & np.isin(cache.function_entry, np.fromiter(folds.mixed, np.uint64))[outer]]
    location = shown[location]
    is_named &= depth[location] <= layout.MAX_DEPTH
    location[~is_named] = len(caller) - 1  # the cache's last row, which is a gap
    del outer, shown

    file, line = np.minimum(cache.locations[:, FILE], len(cache.paths)), cache.locations[:, LINE].copy()
    file[doubted], line[doubted] = len(cache.paths), 0
    functions, function = _functions_by_file(function, file + len(names), function_name)
    del file
    chains, first_caller = _lay_out_callers(caller, depth, location)
    rows = np.empty((len(starts), layout.ROW_COLUMNS), np.uint32)
    rows[:, layout.ROW_FUNCTION], rows[:, layout.ROW_FIRST_CALLER] = function[location], first_caller
    rows[:, layout.ROW_LINE], rows[:, layout.ROW_DEPTH] = line[location], depth[location]
    rows[~is_named] = 0
    callers = np.empty((len(chains), layout.CALLER_COLUMNS), np.uint32)
    callers[:, layout.CALLER_FUNCTION], callers[:, layout.CALLER_LINE] = function[chains], line[chains]
    layer = Layer(starts, rows, callers, functions, [*names, *cache.paths, b""], Quality.LINES_AND_INLINES)
    return layer, symbols.holding(starts[~is_named]) & ~is_stale


def union(one: Words, other: Words) -> Words:
    """Of two ascending arrays. `np.union1d` hashes, which takes many times as long."""
    both = np.sort(np.concatenate([one, other]), kind="stable")
    distinct_values: Words = both[np.append(True, both[1:] != both[:-1])]
    return distinct_values


def function_table(name: Ints, file: Ints | U32s) -> tuple[U32s, Ints]:
    """A layer's function for each distinct pair of these string numbers, and each pair's function."""
    chosen, inverse = distinct(name << 32 | file)
    functions = np.column_stack([name[chosen], name[chosen], file[chosen], np.zeros_like(chosen)])
    return functions.astype(np.uint32), inverse


def _functions_by_file(function: U32s, file: U32s, function_name: Ints) -> tuple[U32s, U32s]:
    """`function_table` for all locations. Most functions have one file, so only the other locations are sorted."""
    usual_file = np.zeros(len(function_name), np.uint32)
    usual_file[function] = file
    others = np.flatnonzero(usual_file[function] != file)
    functions, numbers = function_table(
        np.concatenate([function_name, function_name[function[others]]]), np.concatenate([usual_file, file[others]])
    )
    renumbered = numbers.astype(np.uint32)[function]
    renumbered[others] = numbers[len(function_name) :]
    return functions, renumbered


def _skip_nameless(callers: U32s, has_name: Mask) -> tuple[Positions, Positions]:
    """Each location's caller and stand-in, passing over inlined frames whose names are in a missing dwz file."""
    caller = callers.astype(np.int32)  # NONE becomes _NOWHERE
    is_hidden = ~has_name & (caller != _NOWHERE)
    shown, hidden = np.arange(len(caller), dtype=np.int32), np.flatnonzero(is_hidden)
    if not len(hidden):
        return caller, shown
    while len(hidden):  # it ends, since a caller always lies before its callees
        shown[hidden] = caller[shown[hidden]]
        hidden = hidden[is_hidden[shown[hidden]]]
    return np.where(caller == _NOWHERE, caller, shown[caller]), shown


def _climb(caller: Positions, function: U32s, calls: int) -> tuple[Positions, U32s]:
    """For each location, the number of its frames and the outermost function. Only the first `calls` are callers."""
    depth, outer = np.ones(len(caller), np.int32), function.copy()
    inlined = np.flatnonzero(caller[:calls] != _NOWHERE)
    above = caller[inlined]
    while len(inlined):
        depth[inlined] += 1
        outer[inlined] = function[above]
        goes_on = (above := caller[above]) != _NOWHERE
        inlined, above = inlined[goes_on], above[goes_on]
    is_inlined = caller[calls:] != _NOWHERE
    above = caller[calls:][is_inlined]
    depth[calls:][is_inlined], outer[calls:][is_inlined] = depth[above] + 1, outer[above]
    return depth, outer


def _lay_out_callers(caller: Positions, depth: Positions, location: Positions) -> tuple[Positions, U32s]:
    """The chain of callers of each inlined call, end to end, and where the chain of each of `location` begins."""
    is_call = np.zeros(len(caller) + 1, np.bool_)  # the last entry takes _NOWHERE
    is_call[caller[location]] = True
    link = np.flatnonzero(is_call[:-1]).astype(np.int32)
    first = np.zeros(len(is_call), np.uint32)
    first[link] = place = starts_of(depth[link].astype(np.int64))
    chains = np.empty(depth[link].sum(), np.int32)
    while len(link):
        chains[place] = link
        goes_on = caller[link] != _NOWHERE
        link, place = caller[link[goes_on]], place[goes_on] + 1
    return chains, first[caller[location]]
