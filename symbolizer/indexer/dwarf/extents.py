"""Which addresses a file's DWARF units cover, found without converting them."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from symbolizer.common.columns import Mask, Words
from symbolizer.indexer.dwarf.sections import Sections, copy_of, load, stream_roots
from symbolizer.indexer.dwarf.units import (
    DWARF64,
    At,
    Data,
    Form,
    Root,
    Unit,
    Value,
    Values,
    Writable,
    read_leb,
    reading_dwarf,
)
from symbolizer.indexer.elf.file import ElfFile, MalformedFile

Range = tuple[int, int]  # start and end
Extents = list[Range]

_NEARLY_ALL = 0.9
_ADDRESS_INDEXES = (Form.ADDRX, Form.ADDRX1, Form.ADDRX2, Form.ADDRX3, Form.ADDRX4, Form.GNU_ADDR_INDEX)
# The kinds of entry in a DWARF 5 range list.
_END, _BASE_INDEX, _INDEX_INDEX, _INDEX_LENGTH, _OFFSETS, _BASE, _START_END, _START_LENGTH = range(8)


def covered_by_units(elf: ElfFile, addresses: Words) -> Mask:
    """Raises MalformedFile."""
    is_covered = np.zeros(len(addresses), np.bool_)
    with suppress(MalformedFile), reading_dwarf():
        is_covered = _covered(addresses, _listed_ranges(copy_of(elf, elf.debug_section("aranges"))))
    if is_covered.mean() < _NEARLY_ALL:  # clang and Go list nothing there, so the units themselves must be read
        with reading_dwarf():
            is_covered |= _covered(addresses, _ranges_of_units(elf))
    return is_covered


def _covered(addresses: Words, ranges: Iterable[Range]) -> Mask:
    # Linkers leave discarded code at address 0 or 1.
    live = np.array([(start, end) for start, end in ranges if 1 < start < end < 2**64], np.uint64).reshape(-1, 2)
    begun, ended = (np.sort(edges).searchsorted(addresses, "right") for edges in live.T)
    is_covered: Mask = begun > ended
    return is_covered


def _listed_ranges(aranges: Data) -> Iterator[Range]:
    at = 0
    while at < len(aranges):
        is_wide = struct.unpack_from("<I", aranges, at)[0] == DWARF64
        header = struct.Struct("<4xQ10xBx" if is_wide else "<I6xBx")
        length, address_size = header.unpack_from(aranges, at)
        pair, end = _pair(address_size), at + (12 if is_wide else 4) + length
        first = at + header.size + -header.size % pair.size
        yield from ((start, start + size) for start, size in pair.iter_unpack(aranges[first:end]))
        at = end


def _pair(address_size: int) -> struct.Struct:
    return struct.Struct("<QQ" if address_size == 8 else "<II")


def _ranges_of_units(elf: ElfFile) -> Iterator[Range]:
    sections = load(elf, ("abbrev", "addr", "ranges", "rnglists"))
    for unit, root in stream_roots(elf, sections["abbrev"]):
        if At.STMT_LIST in root.values:
            yield from Addresses(sections, unit, root).ranges_of(root.values)


class Addresses:
    """The addresses of one unit's entries."""

    def __init__(self, tables: Sections, unit: Unit, root: Root) -> None:
        self.tables, self.unit, self.root = tables, unit, root

    def ranges_of(self, values: Values) -> Iterator[Range]:
        if ranges := values.get(At.RANGES):
            base = self._address(low) if (low := self.root.values.get(At.LOW_PC)) else 0
            yield from (self._old_list if self.unit.version < 5 else self._list)(self._list_offset(ranges), base)
        elif (low := values.get(At.LOW_PC)) and (high := values.get(At.HIGH_PC)):
            start = self._address(low)
            yield start, self._address(high) if high.form in (Form.ADDR, *_ADDRESS_INDEXES) else start + high.number

    def empty(self, info: Writable, values: Values) -> None:
        """Makes an entry cover nothing."""
        size = self.unit.address_size
        if ranges := values.get(At.RANGES):
            name, size = ("ranges", 2 * size) if self.unit.version < 5 else ("rnglists", 1)
            target, at = self.tables[name], self._list_offset(ranges)
        elif (low := values[At.LOW_PC]).form in _ADDRESS_INDEXES:
            target, at = self.tables["addr"], self._address_table + low.number * size
        else:
            info[low.at : low.at + len(low.encoded)] = bytes(len(low.encoded))
            return
        struct.pack_into(f"{size}x", target, at)

    @property
    def _address_table(self) -> int:
        return self.root.number(At.ADDR_BASE) or self.root.number(At.GNU_ADDR_BASE) or 0

    def _list_offset(self, ranges: Value) -> int:
        if ranges.form != Form.RNGLISTX:
            return ranges.number
        table = self.root.number(At.RNGLISTS_BASE) or 0
        return table + self._item("rnglists", table, ranges.number, self.unit.offset_size)

    def _address(self, value: Value) -> int:
        return self._indexed(value.number) if value.form in _ADDRESS_INDEXES else value.number

    def _indexed(self, index: int) -> int:
        return self._item("addr", self._address_table, index, self.unit.address_size)

    def _item(self, section: str, table: int, index: int, size: int) -> int:
        return int.from_bytes(self.tables[section][table + index * size : table + (index + 1) * size], "little")

    def _old_list(self, at: int, base: int) -> Iterator[Range]:
        pair = _pair(self.unit.address_size)
        while any(edges := pair.unpack_from(self.tables["ranges"], at)):
            if edges[0] == 256**self.unit.address_size - 1:
                base = edges[1]
            else:
                yield base + edges[0], base + edges[1]
            at += pair.size

    def _list(self, at: int, base: int) -> Iterator[Range]:
        data = self.tables["rnglists"]

        def number() -> int:
            nonlocal at
            value, at = read_leb(data, at)
            return value

        def address() -> int:
            nonlocal at
            at += self.unit.address_size
            return int.from_bytes(data[at - self.unit.address_size : at], "little")

        while (kind := number()) != _END:
            if kind in (_BASE_INDEX, _BASE):
                base = address() if kind == _BASE else self._indexed(number())
            elif kind == _OFFSETS:
                yield base + number(), base + number()
            elif kind in (_INDEX_LENGTH, _START_LENGTH):
                start = address() if kind == _START_LENGTH else self._indexed(number())
                yield start, start + number()
            elif kind == _INDEX_INDEX:
                yield self._indexed(number()), self._indexed(number())
            elif kind == _START_END:
                yield address(), address()
            else:
                raise MalformedFile(f"a range list has an entry of the unknown kind {kind}")
