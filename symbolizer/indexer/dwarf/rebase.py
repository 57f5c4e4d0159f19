"""The one walk over all of a unit's entries: it adds to the offsets that moved."""

import struct
from collections.abc import Callable

from symbolizer.indexer.dwarf.units import BLOCK, LEB, Abbreviation, Unit, Writable, end_of_value, read_leb
from symbolizer.indexer.elf.file import MalformedFile

Rewrite = Callable[[Writable, int], int]  # changes the value at a position, and returns where it ends
Shift = Callable[[int, int], int | Rewrite]  # an attribute's name and form -> what to add to its value, or do with it

# An entry's steps, and the bytes after the last. A step passes some bytes, and then shifts or measures one value.
_Step = tuple[int, int, int | Rewrite]
_Plan = tuple[tuple[_Step, ...], int]
_WORDS = {4: struct.Struct("<I"), 8: struct.Struct("<Q")}


class Rebaser:
    """For the units that share one table of abbreviations, and one shape of header."""

    def __init__(self, abbreviations: list[Abbreviation], unit: Unit, shift: Shift) -> None:
        self._plans = {entry.code: _plan(entry, unit, shift) for entry in abbreviations} | {0: ((), 0)}

    def rebase(self, info: Writable, at: int, end: int) -> None:
        """Changes the entries between these positions. It runs for every entry of a file, hence the inlining."""
        plans = self._plans
        try:
            while at < end:
                code = info[at]
                if code < 0x80:
                    at += 1
                else:
                    code, at = read_leb(info, at)
                steps, rest = plans[code]
                for passed, size, shift in steps:
                    at += passed
                    if shift and not isinstance(shift, int):
                        at = shift(info, at)
                    elif shift:
                        word = _WORDS[size]
                        word.pack_into(info, at, word.unpack_from(info, at)[0] + shift)
                        at += size
                    elif size == LEB and info[at] < 0x80:
                        at += 1
                    elif size == BLOCK and info[at] < 0x80:
                        at += 1 + info[at]
                    else:
                        at = end_of_value(info, at, size)
                at += rest
        except KeyError as error:
            raise MalformedFile(f"the entry before {at:#x} has an unknown abbreviation") from error
        if at != end:
            raise MalformedFile(f"an entry reaches past the end of its unit, at {end:#x}")


def _plan(abbreviation: Abbreviation, unit: Unit, shift: Shift) -> _Plan:
    steps: list[_Step] = []
    passed = 0
    for name, form, _, _ in abbreviation.attributes:
        size, added = unit.size_of(form), shift(name, form)
        if added and isinstance(added, int) and size not in _WORDS:
            raise MalformedFile(f"a reference of form {form:#x} cannot be moved")
        if added or size < 0:
            steps.append((passed, size, added))
            passed = 0
        else:
            passed += size
    return tuple(steps), passed
