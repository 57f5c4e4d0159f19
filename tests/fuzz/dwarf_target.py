"""The DWARF pre-pass, and the ELF readers before it. An input is a program and its companion file, end to end.

`symbolic` is left out: it is not ours, and it is allowed to crash the child.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from symbolizer.indexer.dwarf.extents import covered_by_units
from symbolizer.indexer.dwarf.lines import units_of_symbols
from symbolizer.indexer.dwarf.prepass import Companions, prepare
from symbolizer.indexer.dwarf.scratch import open_scratch
from symbolizer.indexer.dwarf.split_files import units_held, units_needed
from symbolizer.indexer.elf.file import ElfFile, MalformedFile
from symbolizer.indexer.elf.ids import dwz_needed, read_ids
from symbolizer.indexer.elf.plt import plt_slots
from symbolizer.indexer.elf.sizeless import bound_sizeless
from symbolizer.indexer.elf.symbols import Symbol, dynamic_table, mini_debug_table, static_table
from symbolizer.indexer.elf.unwind import unwind_ranges
from symbolizer.indexer.symbol_map import SymbolMap
from tests.support import binaries

BETWEEN_FILES = b"\nthe companion file follows\n"
SYMBOLS = SymbolMap(Symbol(at, at + 24, b"part.cold") for at in range(0, 0x1000, 32))
SOURCE = """
struct point { long horizontal, vertical; };
long scale(long);
static inline long square(long side) { return scale(side) * side; }
long distance(struct point *to) { return to ? square(to->horizontal) + square(to->vertical) : 0; }
"""
# Small files, so that most mutations land in what is parsed.
SMALL = ("-O2", "-shared", "-fPIC", "-nostdlib", "-fno-asynchronous-unwind-tables", "-Wl,-z,noseparate-code,-z,norelro")


def library(directory, name, *flags):
    return binaries.compile_source(Path(directory, name), SOURCE, *SMALL, *flags)


def seeds():
    with tempfile.TemporaryDirectory() as directory:
        program = library(directory, "plain", "-g")
        inputs = [
            [binaries.objcopy(program, "zlib", "--compress-debug-sections=zlib")],
            [binaries.objcopy(program, "zstd", "--compress-debug-sections=zstd")],
            [binaries.with_mini_debug_info(program)],
            [binaries.without_section_headers(program)],
            binaries.with_dwz(program),
        ]
        for version in (4, 5):
            split = library(directory, f"split{version}", f"-gdwarf-{version}", "-gsplit-dwarf")
            inputs.append([split, *Path(directory).glob(f"split{version}*.dwo")])
        binaries.run("dwp", inputs[-2][1], "-o", package := Path(directory, "package"))
        inputs.append([inputs[-2][0], package])
        return [BETWEEN_FILES.join(path.read_bytes() for path in files) for files in inputs]


def run(data):
    """Damage may raise MalformedFile, and nothing else."""
    first, _, second = data.partition(BETWEEN_FILES)
    companions = Companions()
    with suppress(MalformedFile):
        program = ElfFile(first)
        for read in (ElfFile.check_whole, read_ids, units_needed, unwind_ranges, _read_symbols):
            with suppress(MalformedFile):
                read(program)
        with suppress(MalformedFile):
            companion = ElfFile(second)
            companions = Companions({dwz_needed(program): companion} if dwz_needed(program) else {}, [companion])
            units_held(companion)
        with suppress(MalformedFile):
            covered_by_units(program, np.arange(0, 0x2000, 64, np.uint64))
        with open_scratch(Path(tempfile.gettempdir())) as scratch:
            units = prepare(program, companions, SYMBOLS, scratch, without_go=True).units
            units_of_symbols(units, [(0, 0x2000)])


def _read_symbols(elf):
    tables = [table for read in (static_table, dynamic_table, mini_debug_table) if (table := read(elf))]
    plt_slots(elf, sized := [symbol for table in tables for symbol in table.functions()])
    bound_sizeless(tables, sized, unwind_ranges(elf))
