"""One file's DWARF as layers."""

from collections.abc import Sequence
from dataclasses import replace

from symbolizer.indexer.dwarf import symcache
from symbolizer.indexer.dwarf.agreement import check_lines, compare
from symbolizer.indexer.dwarf.lines import bounded_by_lines, lines_layer, units_of_symbols
from symbolizer.indexer.dwarf.prepass import Prepared
from symbolizer.indexer.dwarf.rows import to_layer
from symbolizer.indexer.dwarf.symcache import SymCache
from symbolizer.indexer.elf.symbols import Symbol
from symbolizer.indexer.layers import Layer
from symbolizer.indexer.symbol_map import SymbolMap
from symbolizer.reasons import Quality


def read_dwarf(prepared: Prepared, symbols: SymbolMap, unbounded: Sequence[Symbol], base: int) -> list[Layer]:
    """Best first. Raises MalformedFile or UnsupportedSymbolic."""
    cache = symcache.parse(symcache.convert(prepared.scratch, base), base)
    agreement = compare(cache, symbols, prepared.folds)
    layer, is_left_out = to_layer(cache, symbols, agreement, prepared.folds)
    layers = [layer]
    if misplaced := agreement.is_misplaced.sum():
        prepared.notes.append(
            f"DWARF and the symbol table disagree about where {misplaced:,} functions lie. Those have no lines."
        )
    del cache

    extents = [*zip(symbols.entries[is_left_out].tolist(), symbols.ends[is_left_out].tolist(), strict=True)]
    if lines := _read_lines(prepared, [*extents, *((symbol.start, symbol.end) for symbol in unbounded)], base):
        if not agreement.is_confirmed:
            check_lines(lines, symbols)
        bounded = SymbolMap(bounded_by_lines(lines, unbounded))
        layers += [lines_layer(lines, one, prepared.folds) for one in (symbols, bounded)]
    quality = Quality.NAMES if prepared.has_only_skeletons else Quality.LINES_AND_INLINES
    return [replace(layer, quality=quality) for layer in layers if layer]


def _read_lines(prepared: Prepared, extents: list[tuple[int, int]], base: int) -> SymCache | None:
    """The line table within these extents."""
    sections = units_of_symbols(prepared.units, extents)
    if not sections["info"]:
        return None
    for name, section in sections.items():
        prepared.scratch.write(name, [section])
    cache = symcache.parse(symcache.convert(prepared.scratch, base), base)
    return cache if len(cache.starts) else None
