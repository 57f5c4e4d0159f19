"""Which addresses a file's DWARF units cover, found without converting them."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from symbolizer.common.columns import Mask, Words
from symbolizer.indexer.dwarf.sections import Sections, copy_of, load
from symbolizer.indexer.dwarf.units import (
    DWARF64,
    At,
    Data,
    Form,
    Root,
    Unit,
    Value,
    read_leb,
    read_root,
    read_unit,
    reading_dwarf,
)
from symbolizer.indexer.elf.file import ElfFile, MalformedFile

Range = tuple[int, int]  # start and end

_NEARLY_ALL = 0.9
_LONGEST_ROOT = 1 << 16  # with the unit's header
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
    info = elf.debug_section("info")
    chunks = elf.chunks(info) if info and not elf.is_kernel_module else [copy_of(elf, info)]
    for head in _heads(iter(chunks)):
        unit = read_unit(head, 0, is_whole=False)
        root = read_root(head, sections["abbrev"], unit)
        if At.STMT_LIST in root.values:
            yield from _Addresses(sections, unit, root).of_the_unit()


def _heads(chunks: Iterator[Data | memoryview]) -> Iterator[bytes]:
    """The first bytes of each unit. The section may be far larger than memory."""
    window, at = b"", 0
    while True:
        while len(window) - at < _LONGEST_ROOT and (chunk := next(chunks, None)) is not None:
            skipped = max(at - len(window), 0)
            window, at = b"".join((window[at:], chunk[skipped:])), max(skipped - len(chunk), 0)
        if at >= len(window):
            return
        yield (head := window[at : at + _LONGEST_ROOT])
        at += read_unit(head, 0, is_whole=False).end


class _Addresses:
    """Reads the addresses of one unit's root."""

    def __init__(self, sections: Sections, unit: Unit, root: Root) -> None:
        self._sections, self._unit, self._root = sections, unit, root

    def of_the_unit(self) -> Iterator[Range]:
        values = self._root.values
        low = self._address(values[At.LOW_PC]) if At.LOW_PC in values else 0
        if (ranges := values.get(At.RANGES)) and self._unit.version < 5:
            yield from self._old_list(ranges.number, low)
        elif ranges and ranges.form == Form.RNGLISTX:
            table = self._root.number(At.RNGLISTS_BASE) or 0
            yield from self._list(table + self._item("rnglists", table, ranges.number, self._unit.offset_size), low)
        elif ranges:
            yield from self._list(ranges.number, low)
        elif high := values.get(At.HIGH_PC):
            yield low, self._address(high) if high.form in (Form.ADDR, *_ADDRESS_INDEXES) else low + high.number

    def _address(self, value: Value) -> int:
        return self._indexed(value.number) if value.form in _ADDRESS_INDEXES else value.number

    def _indexed(self, index: int) -> int:
        table = self._root.number(At.ADDR_BASE) or self._root.number(At.GNU_ADDR_BASE) or 0
        return self._item("addr", table, index, self._unit.address_size)

    def _item(self, section: str, table: int, index: int, size: int) -> int:
        return int.from_bytes(self._sections[section][table + index * size : table + (index + 1) * size], "little")

    def _old_list(self, at: int, base: int) -> Iterator[Range]:
        pair = _pair(self._unit.address_size)
        while any(edges := pair.unpack_from(self._sections["ranges"], at)):
            if edges[0] == 256**self._unit.address_size - 1:
                base = edges[1]
            else:
                yield base + edges[0], base + edges[1]
            at += pair.size

    def _list(self, at: int, base: int) -> Iterator[Range]:
        data = self._sections["rnglists"]

        def number() -> int:
            nonlocal at
            value, at = read_leb(data, at)
            return value

        def address() -> int:
            nonlocal at
            at += self._unit.address_size
            return int.from_bytes(data[at - self._unit.address_size : at], "little")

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
