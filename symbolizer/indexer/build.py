"""All the files of one executable to one index."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from symbolizer.common.columns import Words
from symbolizer.executables import ExecutableId, Role
from symbolizer.index.layout import ROW_DEPTH, Image, Load, Segment
from symbolizer.indexer.demangling import demangled
from symbolizer.indexer.elf.file import MODULE_TEXT, ElfFile, MalformedFile
from symbolizer.indexer.elf.ids import read_ids
from symbolizer.indexer.elf.kernel import text_start
from symbolizer.indexer.elf.overlaps import cut_to_their_slots, without_markers
from symbolizer.indexer.elf.plt import plt_slots
from symbolizer.indexer.elf.sizeless import bound_sizeless
from symbolizer.indexer.elf.symbols import Symbol, dynamic_table, mini_debug_table, static_table
from symbolizer.indexer.elf.unwind import unwind_ranges
from symbolizer.indexer.go import read_go
from symbolizer.indexer.inspection import role_of
from symbolizer.indexer.layers import Layer, compact, covers, has_lines, overlay
from symbolizer.indexer.own_code import sample_own_code, share_of
from symbolizer.indexer.symbol_map import SymbolMap
from symbolizer.indexer.writer import tables_of, write_index
from symbolizer.reasons import LEAST_LINE_SHARE, NoSymbols, Quality, Reason

_STRIPPED = "The file is stripped of all names, and no debug file was found for it."
# An upper estimate, fitted to C, C++ and Rust programs.
_LEAST_MEMORY = 128 << 20
_MEMORY_FOR_A_BYTE = {".debug_info": 0.25, ".debug_str": 1.5, ".debug_line": 8, ".symtab": 20, ".strtab": 2}
_SYMBOL_TABLES = (
    ("The symbol table", static_table, Quality.NAMES),
    ("MiniDebugInfo", mini_debug_table, Quality.NAMES),
    ("The dynamic symbol table", dynamic_table, Quality.EXPORTED_NAMES),
)


class Oversight:
    """What a build tells whoever runs it. This one allows everything."""

    def may_read_dwarf(self, memory: int) -> bool:
        """Asked just before the step that can crash, with about how many bytes of memory it takes."""
        return True

    def needs_disk(self, size: int) -> None:
        """Scratch files are about to grow by so many bytes."""


class Builder:
    """Reads every source of names, best first. One that is damaged costs only itself, and leaves a note."""

    def __init__(self, files: Sequence[ElfFile], notes: Sequence[str] = (), oversight: Oversight | None = None) -> None:
        self.notes, self._oversight = list(notes), oversight or Oversight()
        self._is_damaged = bool(notes)
        self._files: dict[Role, list[ElfFile]] = {role: [] for role in Role}
        # The order of the files must not change the index.
        for elf in sorted(files, key=lambda elf: (elf.is_extract, -len(elf.data), elf.data[:4096])):
            with self._costing_only("A file"):
                elf.check_whole()
                self._files[role_of(elf)].append(elf)
        self._programs = self._files[Role.EXECUTABLE] + self._files[Role.DEBUG]
        if not self._programs:
            raise MalformedFile(" ".join(self.notes) or "None of the files is an executable or its debug file.")
        self._image = _describe(self._programs)
        self._code = self._programs[0].code_ranges
        self._base = min(self._code)[0]
        self._ranges = self._read_unwind_ranges()

    def write(self, output: Path, memory_for_lines: int | None = None) -> None:
        """Scratch files lie beside `output`."""
        go = self._read_go()
        whole_go = go if go and go.quality is Quality.LINES_AND_INLINES else None
        layer, has_go_lines = self._merge(go, whole_go, output.parent), whole_go is not None
        del go, whole_go  # a merged layer has its own copy
        if not layer or not layer.rows[:, ROW_DEPTH].any():
            if self._is_damaged:
                raise MalformedFile(" ".join(self.notes))
            if not len(self._ranges):
                raise NoSymbols(Reason.NOT_FOUND, _STRIPPED)
            layer = replace(SymbolMap(()).layer(Quality.NOTHING), notes=(_STRIPPED,))  # it serves placeholders
        line_share = 1.0 if has_go_lines else share_of(has_lines(layer, self._sample_own_code()))
        quality = layer.quality if line_share >= LEAST_LINE_SHARE else min(layer.quality, Quality.NAMES)
        notes = tuple(dict.fromkeys([*layer.notes, *self.notes]))
        image = replace(
            self._image, quality=quality, notes=notes, line_share=line_share, memory_for_lines=memory_for_lines
        )
        write_index(output, image, tables_of(layer, self._base, self._ranges))

    def _merge(self, go: Layer | None, whole_go: Layer | None, directory: Path) -> Layer | None:
        symbols, unbounded, quality = self._read_symbols(go)
        layers = self._read_dwarf(symbols, unbounded, whole_go, directory)
        if go and not whole_go:  # it has names alone, so DWARF is better
            layers.append(go)
        if symbols.aliases:
            layers.append(symbols.layer(quality))
        if not layers:
            return whole_go
        may_be_go = bool(self._image.ids.go or go) and not whole_go
        while len(layers) > 1:  # the lesser layers are small, so the large one is copied once
            layers[-2:] = [overlay(*layers[-2:])]
        rest = demangled(compact(layers.pop()), may_be_go)
        return overlay(whole_go, rest) if whole_go else rest

    def _sample_own_code(self) -> Words:
        for elf in self._programs:
            with suppress(MalformedFile):  # reading the symbols has left a note
                if table := static_table(elf):
                    return sample_own_code(elf, table)
        return sample_own_code(self._programs[0], None)

    @contextmanager
    def _costing_only(self, part: str) -> Iterator[None]:
        try:
            yield
        except MalformedFile as error:
            self._is_damaged = True
            self.notes.append(f"{part} is unusable: {error}.")

    def _read_unwind_ranges(self) -> Words:
        for elf in self._programs:
            try:
                if len(ranges := unwind_ranges(elf)):
                    return ranges
            except MalformedFile as error:  # it holds no names, so the file does not count as damaged
                self.notes.append(f"The .eh_frame section is unusable: {error}.")
        return np.empty((0, 2), np.uint64)

    def _read_go(self) -> Layer | None:
        for elf in self._programs:
            with self._costing_only("Go's function table"):
                if layer := read_go(elf):
                    elf.release()
                    return layer
        return None

    def _read_symbols(self, go: Layer | None) -> tuple[SymbolMap, list[Symbol], Quality]:
        """The symbols of all code that Go's table does not know, and those of them whose end is not known yet."""
        symbols: list[Symbol] = []
        tables = []
        best = Quality.EXPORTED_NAMES
        for elf in self._programs:
            for part, read, quality in _SYMBOL_TABLES:
                with self._costing_only(part):
                    if table := read(elf):
                        tables.append(table)
                        symbols += (functions := table.functions())
                        best = max(best, quality) if functions or table.labels() else best
        symbols = cut_to_their_slots(without_markers(symbols))
        for elf in self._programs:
            with self._costing_only("The PLT"):
                symbols += plt_slots(elf, symbols)
        bounded, unbounded = bound_sizeless(tables, symbols, self._ranges)
        for elf in self._programs:
            elf.release()
        return SymbolMap(self._in_other_code(symbols + bounded, go)), self._in_other_code(unbounded, go), best

    def _in_other_code(self, symbols: list[Symbol], go: Layer | None) -> list[Symbol]:
        if go:
            is_go = covers(go, np.array([symbol.start for symbol in symbols], np.uint64)).tolist()
            symbols = [symbol for symbol, known in zip(symbols, is_go, strict=True) if not known]
        return [s for start, end in self._code for s in symbols if start <= s.start and s.end <= end]

    def _read_dwarf(
        self, symbols: SymbolMap, unbounded: list[Symbol], go: Layer | None, directory: Path
    ) -> list[Layer]:
        files = [elf for elf in self._programs if elf.debug_section("info")]
        is_all_go = go and not symbols.aliases and any(elf.section(".symtab") for elf in files)
        if (
            not files
            or is_all_go
            or not self._oversight.may_read_dwarf(
                _memory_for_dwarf([*files[:1], *self._files[Role.DWZ], *self._files[Role.SPLIT]])
            )
        ):
            return []
        from symbolizer.indexer.dwarf.prepass import Companions, prepare
        from symbolizer.indexer.dwarf.read import read_dwarf
        from symbolizer.indexer.dwarf.scratch import open_scratch

        companions = Companions({read_ids(elf).gnu: elf for elf in self._files[Role.DWZ]}, self._files[Role.SPLIT])
        layers: list[Layer] = []
        for elf in files:
            with self._costing_only("DWARF"), open_scratch(directory, self._oversight.needs_disk) as scratch:
                prepared = prepare(elf, companions, symbols, scratch, without_go=go is not None)
                layers += read_dwarf(prepared, symbols, unbounded, self._base)
                self.notes += prepared.notes
                if (
                    not prepared.notes
                    and layers
                    and covers(layers[0], symbols.entries).sum() >= 0.9 * len(symbols.entries)
                ):
                    break  # the other files can add little
        return sorted(layers, key=lambda layer: -layer.quality)


def _memory_for_dwarf(files: Sequence[ElfFile]) -> int:
    needed = _LEAST_MEMORY
    for elf in files:
        for section in elf.sections:
            if factor := _MEMORY_FOR_A_BYTE.get(section.name.replace(".zdebug", ".debug").removesuffix(".dwo")):
                with suppress(MalformedFile):
                    needed += int(factor * elf.inflated_size(section))
    return needed


def _describe(programs: Sequence[ElfFile]) -> Image:
    """Executables come before debug files, so that their file offsets are used if there is one."""
    first, all_ids = programs[0], [read_ids(elf) for elf in programs]
    ids = ExecutableId(*(next(filter(None, known), "") for known in zip(*all_ids, strict=True)))
    if any(other.gnu not in ("", ids.gnu) or other.go not in ("", ids.go) for other in all_ids):
        raise MalformedFile("The files have different build ids, so they are not of one executable.")
    loads = tuple(
        Load(s.address, s.memory_size, s.offset, s.file_size, s.flags, s.alignment)
        for s in first.segments
        if s.type == "PT_LOAD"
    )
    offsets = {s.address: s.offset for s in first.segments if s.is_code and first.has_code}
    origin = MODULE_TEXT if first.is_kernel_module else 0  # a module's addresses count from its `.text`
    segments = tuple(Segment(start - origin, end - start, offsets.get(start)) for start, end in first.code_ranges)
    base = min(segment.address for segment in segments)
    kernel_base = 0 if first.is_kernel_module else _first_kernel_base(programs)
    return Image(ids, Quality.NOTHING, first.machine, first.type == "ET_DYN", base, segments, (), loads, kernel_base)


def _first_kernel_base(programs: Sequence[ElfFile]) -> int | None:
    for elf in programs:
        with suppress(MalformedFile):  # reading the symbols meets this again, and leaves a note
            if start := text_start(elf):
                return start
    return None
