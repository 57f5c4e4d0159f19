"""Rewrites each unit's line table, and notes where its runs of lines lie."""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from symbolizer.indexer.dwarf.discarded import empty_discarded_functions
from symbolizer.indexer.dwarf.extents import Addresses, Extents, Range
from symbolizer.indexer.dwarf.line_programs import LineRewriter
from symbolizer.indexer.dwarf.scratch import Scratch
from symbolizer.indexer.dwarf.sections import Sections
from symbolizer.indexer.dwarf.units import DWARF64, At, Root, Unit, Writable, read_roots
from symbolizer.indexer.elf.file import ElfFile, MalformedFile
from symbolizer.indexer.symbol_map import NO_SYMBOL, SymbolMap


@dataclass
class Folds:
    """The functions that a linker folded into one. Each twin keeps its own run of lines, at the one address."""

    shared: set[int] = field(default_factory=set)  # where several runs begin: twins, or copies of one inline function
    mixed: set[int] = field(default_factory=set)  # where they differ within one unit: no run tells whose it is


class UnitWithLines(NamedTuple):
    unit: Unit
    root: Root
    runs: Extents


class LineTables:
    """Writes `scratch`'s line section, and points the units in `info` at it."""

    def __init__(self, elf: ElfFile, lines: memoryview, symbols: SymbolMap, scratch: Scratch) -> None:
        self.folds = Folds()
        self.units: list[UnitWithLines] = []
        code = [section.address for section in elf.sections if section.is_code and section.address]
        is_symbol = (symbols.function != NO_SYMBOL).view(np.uint8)
        self._lines, self._symbols, self._scratch, self._lowest = lines, symbols, scratch, min(code, default=1)
        self._rewriter = LineRewriter(symbols.starts, is_symbol, self._lowest, elf.pointer_size)
        entries = zip(symbols.entries.tolist(), symbols.aliases, strict=True)
        self._cold_parts = {entry for entry, names in entries if b".cold" in names[0]}
        self._seen: set[int] = set()

    def rewrite(self, info: Writable, tables: Sections) -> None:
        rewritten: dict[int, tuple[int, Extents, int]] = {}
        for unit, root in read_roots(info, tables["abbrev"]):
            if (old := root.values.get(At.STMT_LIST)) is None:
                continue
            addresses, has_code = Addresses(tables, unit, root), At.LOW_PC in root.values or At.RANGES in root.values
            if old.number not in rewritten:  # type units share their table with another unit
                offset, runs = self._rewrite_table(old.number, addresses)
                rewritten[old.number] = offset, runs, self._rewriter.discarded_end
            offset, runs, discarded_end = rewritten[old.number]
            new = root.values[At.STMT_LIST] = old._replace(encoded=offset.to_bytes(len(old.encoded), "little"))
            info[new.at : new.at + len(new.encoded)] = new.encoded
            if has_code and runs:
                self.units.append(UnitWithLines(unit, root, runs))
            if has_code and discarded_end > self._lowest:
                empty_discarded_functions(info, addresses, runs, discarded_end, self._symbols)

    def _rewrite_table(self, at: int, addresses: Addresses) -> tuple[int, Extents]:
        """Its new offset, and its runs. The header is kept, with its list of files."""
        is_wide = struct.unpack_from("<I", self._lines, at)[0] == DWARF64
        offset = struct.Struct("<Q" if is_wide else "<I")
        body = at + 4 * is_wide + offset.size
        end = body + offset.unpack_from(self._lines, body - offset.size)[0]
        (version,) = struct.unpack_from("<H", self._lines, body)
        fields = body + (4 if version >= 5 else 2) + offset.size
        start = fields + offset.unpack_from(self._lines, fields - offset.size)[0]
        layout = struct.Struct("<BxxbBB" if version >= 4 else "<BxbBB")
        step, line_base, line_range, first_special = layout.unpack_from(self._lines, fields)
        if not (fields + layout.size + first_special <= start <= end <= len(self._lines) and line_range):
            raise MalformedFile(f"the line table at {at:#x} has a damaged header")
        operands = bytes(self._lines[fields + layout.size :][: max(first_special - 1, 0)])

        old = self._lines[start:end]
        program = self._rewriter.rewrite(old, step, line_base, line_range, operands)
        self._note_folds(old)
        runs = [run[:2] for run in self._rewriter.sequences]
        for first, last in self._cold_parts_without_rows(addresses, runs):
            program += self._rewriter.without_lines(first, last)
        header = bytearray(self._lines[at:start])
        offset.pack_into(header, body - offset.size - at, start - body + len(program))
        header[fields - at] = 1
        return self._scratch.append("line", header + program), runs

    def _cold_parts_without_rows(self, addresses: Addresses, runs: Extents) -> Iterator[Range]:
        """GCC may give a cold part no row at all. Where it has a section to itself, that leaves it no run either."""
        starts = sorted(start for start, _ in runs)
        for start, end in addresses.ranges_of(addresses.root.values) if self._cold_parts else ():
            if (
                start in self._cold_parts
                and start < end < 2**64
                and bisect_left(starts, start) == bisect_left(starts, end)
            ):
                yield start, end

    def _note_folds(self, program: memoryview) -> None:
        in_unit: dict[int, memoryview] = {}
        for address, _, start, end in self._rewriter.sequences:
            if address in self._seen:
                self.folds.shared.add(address)
                if address in in_unit and in_unit[address] != program[start:end]:
                    self.folds.mixed.add(address)
            self._seen.add(address)
            in_unit[address] = program[start:end]
