"""The symbols of all of an executable's files, as one map from addresses to names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from symbolizer.common.columns import Ints, Mask, Words
from symbolizer.index import layout
from symbolizer.indexer.elf.symbols import Symbol
from symbolizer.indexer.layers import Layer
from symbolizer.reasons import Quality

NO_SYMBOL = -1


class SymbolMap:
    """Symbols with one extent are aliases, and form one function. Where functions overlap, the inner one wins."""

    def __init__(self, symbols: Iterable[Symbol]) -> None:
        by_extent = defaultdict(list)
        for symbol in symbols:
            by_extent[symbol.start, symbol.end].append(symbol)
        extents = sorted(by_extent, key=lambda extent: (extent[0], -extent[1]))
        self.aliases = [_best_first(by_extent[extent]) for extent in extents]  # for each function
        self.has_size = np.array([by_extent[extent][0].has_size for extent in extents], np.bool_)
        self.entries, self.ends = np.array(extents, np.uint64).reshape(-1, 2).T
        spans = dict(_flatten(extents))
        self.starts = np.fromiter(spans, np.uint64, len(spans))
        self.function = np.fromiter(spans.values(), np.int64, len(spans))  # from each start on

    def at(self, addresses: Words) -> Ints:
        """The function at each address, or NO_SYMBOL."""
        return self.function.take(self.starts.searchsorted(addresses, "right") - 1)

    def holding(self, addresses: Words) -> Mask:
        """For each function, whether any of these addresses is its own."""
        found = np.zeros(len(self.aliases) + 1, np.bool_)  # the last entry takes NO_SYMBOL
        found[self.at(addresses)] = True
        return found[:-1]

    def layer(self, quality: Quality) -> Layer:
        rows = np.zeros((len(self.starts), layout.ROW_COLUMNS), np.uint32)
        rows[:, layout.ROW_FUNCTION] = np.maximum(self.function, 0)
        rows[:, layout.ROW_DEPTH] = self.function != NO_SYMBOL
        functions = np.zeros((len(self.aliases), 4), np.uint32)
        functions[:, 0] = functions[:, 1] = np.arange(len(functions)) + 1
        strings = [b"", *(names[0] for names in self.aliases)]
        return Layer(self.starts, rows, np.empty((0, layout.CALLER_COLUMNS), np.uint32), functions, strings, quality)


def _best_first(aliases: list[Symbol]) -> list[bytes]:
    """The name that a programmer would call comes first: `malloc`, not `__libc_malloc` or `__GI___libc_malloc`."""
    if len(aliases) > 1:
        aliases.sort(key=lambda s: (s.is_resolver, s.is_local, len(s.name) - len(s.name.lstrip(b"_")), len(s.name), s))
    return [symbol.name for symbol in aliases]


def _flatten(extents: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """`(address, function from there on)`, ascending. Of two with one address, the later holds."""
    yield 0, NO_SYMBOL
    entered: list[tuple[int, int]] = []  # end and function, outermost first
    for function, (start, end) in enumerate([*extents, (1 << 64, 0)]):
        while entered and (left := entered[-1][0]) <= start:
            while entered and entered[-1][0] <= left:
                entered.pop()
            yield left, entered[-1][1] if entered else NO_SYMBOL
        if end:
            entered.append((end, function))
            yield start, function
