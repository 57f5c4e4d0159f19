"""Holds DWARF's functions against the symbol table: which symbol is each one's own, and whether they lie alike."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symbolizer.common.columns import Ints, Mask
from symbolizer.indexer.dwarf.line_tables import Folds
from symbolizer.indexer.dwarf.symcache import FILE, LINE, NONE, SymCache
from symbolizer.indexer.elf.file import MalformedFile
from symbolizer.indexer.symbol_map import NO_SYMBOL, SymbolMap

_STALE = "it and the symbol table disagree about where functions lie, so the symbols alone are used"
_MANGLED = (b"_Z", b"_R")
_IDENTIFIER = re.compile(rb"(?!operator\b)(\w+)(?:<.*)?", re.DOTALL)
_VARIANT = re.compile(rb"(?<=[CD])[012](?=[EIB])")  # of one constructor or destructor
_MOST_MISPLACED = 0.1  # beyond this share, those that seem to be in place may be so by chance
_FEWEST_ALIGNED = 0.7  # the share of functions that begin with a line; nearly all do, unless they were moved


class Agreement(NamedTuple):
    names: list[bytes]
    function_name: Ints  # for each of the cache's functions, an index into `names`
    is_misplaced: Mask  # for each function: another's symbol lies where DWARF puts it
    is_confirmed: bool  # some function lies where its symbol does


def compare(cache: SymCache, symbols: SymbolMap, folds: Folds) -> Agreement:
    """Raises MalformedFile if the DWARF describes the code as it lay before it was moved."""
    names, function_name = list(cache.names), cache.function_name.copy()
    is_misplaced = np.zeros(len(function_name), np.bool_)
    known = {alias.partition(b".")[0] for aliases in symbols.aliases for alias in aliases}
    outer = np.flatnonzero(cache.is_outermost)
    entries = cache.function_entry[outer]
    symbol_entries = symbols.entries.tolist()
    in_place, in_a_gap, in_another = set(), set(), {}
    for function, entry, symbol in zip(outer.tolist(), entries.tolist(), symbols.at(entries).tolist(), strict=True):
        name = names[function_name[function]]
        if symbol == NO_SYMBOL:
            in_a_gap.add(name)
            continue
        aliases, is_shared = symbols.aliases[symbol], entry in folds.shared
        if own := [alias for alias in aliases if alias == name or _spells(alias, name)]:
            in_place.add(name)
        elif name and not is_shared:  # gold drops a local twin's symbol
            is_misplaced[function] = entry != symbol_entries[symbol]
            in_another[function] = name
        if (chosen := _choose(name, own, aliases, entry, folds)) != name:
            function_name[function] = len(names)
            names.append(chosen)
    for function, name in in_another.items():  # GCC may give a thunk the name of its target
        is_misplaced[function] |= name in known and name not in in_place
    # A weak function that another has replaced lies in a gap too, so a few of those prove nothing.
    misplaced, elsewhere = int(is_misplaced.sum()), len(in_a_gap & known - in_place)
    if misplaced + elsewhere > len(in_place) * (_MOST_MISPLACED if misplaced else 1):
        raise MalformedFile(_STALE)
    return Agreement(names, function_name, is_misplaced, bool(in_place))


def check_lines(lines: SymCache, symbols: SymbolMap) -> None:
    """The same for a line table alone, which has no names to compare. Raises MalformedFile."""
    rows = lines.locations[lines.first_row :]
    starts = lines.starts[(rows[:, FILE] != NONE) & (rows[:, LINE] != 0)]
    after_entry = starts.searchsorted(symbols.entries, "right")
    has_lines = symbols.has_size & (starts.searchsorted(symbols.ends) > after_entry)
    is_aligned = starts.searchsorted(symbols.entries) < after_entry
    if is_aligned[has_lines].sum() < _FEWEST_ALIGNED * has_lines.sum() - 1:
        raise MalformedFile(_STALE)


def are_one_function(aliases: Sequence[bytes]) -> bool:
    return len({_VARIANT.sub(b"", alias) for alias in aliases}) == 1


def _spells(symbol: bytes, name: bytes) -> bool:
    """GCC records no linkage name for a function that is local to its file, and no suffix for a copy."""
    if symbol.startswith(name + b"."):
        return True
    bare = symbol.startswith(_MANGLED) and _IDENTIFIER.fullmatch(name)
    return bool(bare and b"%d%s" % (len(bare[1]), bare[1]) in symbol)


def _choose(name: bytes, own: list[bytes], aliases: list[bytes], entry: int, folds: Folds) -> bytes:
    """A symbol says more than DWARF's name. But it may be a twin's, and the lines are of the one that DWARF names."""
    if not name:
        return aliases[0]
    if name.startswith(b"_") and not name.startswith(_MANGLED) and entry not in folds.shared:
        own = [alias for alias in aliases if alias.lstrip(b"_") in name] or own  # `malloc` for `__libc_malloc`
        return own[0] if own else aliases[0]
    if name in own:
        return name
    if own:
        words = [b"%d%s" % (len(word), word) for word in re.findall(rb"\w+", name)]  # of its template arguments too
        spelled = {alias: sum(word in alias for word in words) for alias in own}
        most = max(spelled.values())
        own = [alias for alias in own if spelled[alias] == most]
        return own[0] if are_one_function(own) else name
    # No symbol can be seen to spell an operator, and each unit may have a copy of one.
    may_be_a_twin = entry in folds.mixed or (entry in folds.shared and _IDENTIFIER.fullmatch(name))
    return aliases[0] if are_one_function(aliases) and not may_be_a_twin else name
