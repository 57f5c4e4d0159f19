"""The units in `.dwo` and `.dwp` files, and the skeletons that ask for them. They are paired by id, never by path."""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from symbolizer.indexer.dwarf.sections import Sections, copy_of, stream_roots
from symbolizer.indexer.dwarf.units import Data, Root, Unit, read_root, read_units, reading_dwarf, split_id
from symbolizer.indexer.elf.file import ElfFile

_INDEX_HEADER = struct.Struct("<HxxIII")
# The columns of a package's index. Before DWARF 5, column 8 is something else, which is then never read.
_COLUMNS = {"info": 1, "abbrev": 3, "str_offsets": 6, "rnglists": 8}
# DW_AT_dwo_name or DW_AT_GNU_dwo_name, with the form of a string. After two zeros, 0x76 is an entry's code.
_MAY_BE_A_SKELETON = re.compile(rb"(?:\x76(?<!\0\0\x76)|\xb0\x42)[\x08\x0e\x1a\x1f\x25-\x28]")

Spans = dict[str, slice]  # a unit's share of each section


class Skeleton(NamedTuple):
    id: int
    unit: Unit
    root: Root


def is_split_file(elf: ElfFile) -> bool:
    return elf.debug_section("info.dwo") is not None


def units_held(elf: ElfFile) -> tuple[str, ...]:
    with reading_dwarf():
        ids = _read_index(elf) if elf.debug_section("cu_index") else [id for id, _ in read_split_units(elf)]
    return tuple(f"{id:016x}" for id in ids)


def units_needed(elf: ElfFile) -> tuple[str, ...]:
    abbreviations = copy_of(elf, elf.debug_section("abbrev"))
    with reading_dwarf():
        skeletons = find_skeletons(stream_roots(elf, abbreviations), abbreviations)
    return tuple(dict.fromkeys(f"{skeleton.id:016x}" for skeleton in skeletons))


def find_skeletons(roots: Iterable[tuple[Unit, Root]], abbreviations: Data) -> list[Skeleton]:
    """`roots` are read only if the abbreviations may be those of a skeleton."""
    if not _MAY_BE_A_SKELETON.search(abbreviations):
        return []
    return [Skeleton(id, unit, root) for unit, root in roots if (id := split_id(unit, root)) is not None]


def read_split_units(elf: ElfFile) -> Iterator[tuple[int, Sections]]:
    """Each unit's id, and sections that hold that unit alone. Only the strings are shared by all of a file's units."""
    found_sections = {name: elf.debug_section(f"{name}.dwo") for name in _COLUMNS}
    if elf.debug_section("cu_index"):  # a package may be larger than memory
        views = {
            name: elf.contents(section) if section else memoryview(b"") for name, section in found_sections.items()
        }
        for id, spans in _read_index(elf).items():
            yield id, {name: bytearray(views[name][spans.get(name, slice(0))]) for name in _COLUMNS}
        return
    whole = {name: copy_of(elf, section) for name, section in found_sections.items()}
    for section in elf.sections:  # GCC gives each type unit a section of this same name
        if section.name in (".debug_info.dwo", ".zdebug_info.dwo"):
            info = copy_of(elf, section)
            for unit in read_units(info):
                if (found := split_id(unit, read_root(info, whole["abbrev"], unit))) is not None:
                    yield found, whole | {"info": info[unit.start : unit.end], "abbrev": whole["abbrev"].copy()}


def _read_index(elf: ElfFile) -> dict[int, Spans]:
    index = copy_of(elf, elf.debug_section("cu_index"))
    _, columns, units, slots = _INDEX_HEADER.unpack_from(index)
    table = struct.unpack_from(f"<{slots}Q{slots}I{columns * (2 * units + 1)}I", index, _INDEX_HEADER.size)
    ids, rows, cells = table[:slots], table[slots : 2 * slots], table[2 * slots :]
    place = {name: cells.index(kind) for name, kind in _COLUMNS.items() if kind in cells[:columns]}

    def span(row: int, column: int) -> slice:
        offset, size = cells[row * columns + column], cells[(units + row) * columns + column]
        return slice(offset, offset + size)

    return {id: {name: span(row, place[name]) for name in place} for id, row in zip(ids, rows, strict=True) if row}
