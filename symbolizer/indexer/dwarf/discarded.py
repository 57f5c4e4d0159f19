"""Empties the entries of discarded functions that seem to lie on live code.

gold resolves an address in a discarded section to its offset there. Only the section's first function gets 0, which
`symbolic` knows to skip. The others would lend their inlined calls to whatever lies at their offsets.
"""

import numpy as np

from symbolizer.indexer.dwarf.extents import Addresses, Extents
from symbolizer.indexer.dwarf.units import At, Tag, Writable, read_abbreviations, read_leb, read_values
from symbolizer.indexer.elf.file import MalformedFile
from symbolizer.indexer.symbol_map import NO_SYMBOL, SymbolMap


def empty_discarded_functions(
    info: Writable, addresses: Addresses, runs: Extents, reach: int, symbols: SymbolMap
) -> None:
    """`runs` are the unit's live runs of lines, and its discarded ones end by `reach`."""
    unit, at = addresses.unit, addresses.root.end
    abbreviations = {entry.code: entry for entry in read_abbreviations(addresses.tables["abbrev"], unit.abbreviations)}
    runs = [run for run in runs if run[0] < reach]
    while at < unit.end:
        code, at = read_leb(info, at)
        if not code:
            continue
        if code not in abbreviations:
            raise MalformedFile(f"the entry before {at:#x} has an unknown abbreviation")
        values, at = read_values(info, at, abbreviations[code], unit)
        if abbreviations[code].tag == Tag.SUBPROGRAM and (At.LOW_PC in values or At.RANGES in values):
            parts = list(addresses.ranges_of(values))
            if all(end <= reach for _, end in parts) and not any(_is_live(*part, runs, symbols) for part in parts):
                addresses.empty(info, values)


def _is_live(start: int, end: int, runs: Extents, symbols: SymbolMap) -> bool:
    if not any(first < end and start < last for first, last in runs):
        return False
    (symbol,) = symbols.at(np.array([start], np.uint64))
    return bool(symbol == NO_SYMBOL or (symbols.entries[symbol], symbols.ends[symbol]) == (start, end))
