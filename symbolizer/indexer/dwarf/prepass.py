"""Makes one self-contained set of DWARF sections that `symbolic` reads correctly."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from symbolizer.indexer.dwarf.address_forms import simplify_addresses
from symbolizer.indexer.dwarf.dwz import merge_common_file
from symbolizer.indexer.dwarf.line_tables import Folds, LineTables, UnitWithLines
from symbolizer.indexer.dwarf.scratch import Scratch
from symbolizer.indexer.dwarf.sections import TABLES, Sections, chunks_of, copy_of, load
from symbolizer.indexer.dwarf.split import merge_split_units
from symbolizer.indexer.dwarf.split_files import find_skeletons
from symbolizer.indexer.dwarf.units import (
    LANGUAGE_GO,
    At,
    Data,
    Writable,
    blank,
    hide_declarations,
    read_roots,
    reading_dwarf,
)
from symbolizer.indexer.elf.file import ElfFile, MalformedFile
from symbolizer.indexer.elf.ids import dwz_needed
from symbolizer.indexer.symbol_map import SymbolMap


@dataclass
class Companions:
    """The other files that an executable's DWARF may lie in."""

    common_files: dict[str, ElfFile] = field(default_factory=dict)  # by GNU id
    split_files: Sequence[ElfFile] = ()


@dataclass
class Prepared:
    scratch: Scratch
    folds: Folds = field(default_factory=Folds)
    units: list[UnitWithLines] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_only_skeletons: bool = False


def prepare(
    elf: ElfFile, companions: Companions, symbols: SymbolMap, scratch: Scratch, without_go: bool = False
) -> Prepared:
    """Fills `scratch`. Only the small sections pass through memory. Raises MalformedFile."""
    prepared, tables = Prepared(scratch), load(elf, TABLES)
    with reading_dwarf():
        _join_units(prepared, tables, elf, companions, without_go)
        info = scratch.mapped("info")
        simplify_addresses(info, tables["abbrev"], tables["addr"])
        lines = LineTables(elf, memoryview(copy_of(elf, elf.debug_section("line"))), symbols, scratch)
        scratch.write("line")
        lines.rewrite(info, tables)
        hide_declarations(info, tables["abbrev"])
    prepared.folds, prepared.units = lines.folds, lines.units
    for name, table in tables.items():
        scratch.write(name, [table])
    return prepared


def _join_units(prepared: Prepared, tables: Sections, elf: ElfFile, companions: Companions, without_go: bool) -> None:
    """Writes the strings and the units of all the files."""
    scratch, common_id = prepared.scratch, dwz_needed(elf)
    common = companions.common_files.get(common_id)
    scratch.write("str", chunks_of(elf, "str"))
    strings_at = {common: _append_strings(scratch, common, "str")} if common else {}
    for file in companions.split_files:
        with suppress(MalformedFile):  # it costs only its own units
            strings_at[file] = _append_strings(scratch, file, "str.dwo")

    scratch.write("info", chunks_of(elf, "info"))
    info = scratch.mapped("info")
    if without_go:
        _drop_go_units(info, tables["abbrev"])
    if common:
        merge_common_file(scratch, info, tables["abbrev"], common, strings_at.pop(common))
    elif common_id:
        prepared.notes.append(f"Some inlined calls are left out: the dwz file with build id {common_id} is missing.")
    skeletons = find_skeletons(read_roots(info, tables["abbrev"]), tables["abbrev"])
    if skeletons and (merged := merge_split_units(scratch, info, tables, skeletons, strings_at)) < len(skeletons):
        prepared.has_only_skeletons = not merged
        prepared.notes.append(
            f"Inlined calls are left out for {len(skeletons) - merged} of {len(skeletons)} split DWARF units: "
            "their .dwo or .dwp files are missing or damaged."
        )


def _append_strings(scratch: Scratch, file: ElfFile, name: str) -> int:
    offset = scratch.size_of("str")
    for chunk in chunks_of(file, name):
        scratch.append("str", chunk)
    return offset


def _drop_go_units(info: Writable, abbreviations: Data) -> None:
    for unit, root in read_roots(info, abbreviations):
        if root.number(At.LANGUAGE) == LANGUAGE_GO:
            blank(info, unit)
