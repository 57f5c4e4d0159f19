"""Symbol tables: `.symtab`, `.dynsym` and the one inside MiniDebugInfo.

Their entries are read as columns: pyelftools makes an object of each, which `make bench` shows to be far slower.
"""

import re
import struct
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from elftools.elf.hash import ELFHashTable, GNUHashTable
from numpy.typing import NDArray

from symbolizer.common.columns import Mask, Words
from symbolizer.common.compression import BadCompression, decompress
from symbolizer.indexer.elf.file import Bytes, ElfFile, MalformedFile, parsing

_ENTRY = {
    8: np.dtype(
        [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")]
    ),
    4: np.dtype(
        [("name", "<u4"), ("value", "<u4"), ("size", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2")]
    ),
}
_STT_NOTYPE, _STT_OBJECT, _STT_FUNC, _STT_FILE, _STT_GNU_IFUNC = 0, 1, 2, 4, 10
_STB_LOCAL = 0
_SHN_UNDEF = 0
# An assembler's labels, ARM's and RISC-V's mapping symbols, NASM's labels in macros, and LLVM's marks for CFI.
_NOT_A_FUNCTION = re.compile(rb"\.L|L\d+[\1\2]|\$(?:[adtx](?:\.|$)|xrv)|\.\.@|__typeid_")
_VERSIONED = re.compile(rb"([\w.$]+)@@?([\w.+-]+)")
_USUAL_VERSION = re.compile(rb"[A-Z][A-Z_]*(?:\d[\w.]*|_PRIVATE)")
_STATIC_IN_STARTUP_CODE = (b"frame_dummy", b"__do_init")  # GCC's, and LLVM's
_LARGEST_MINI_DEBUG_INFO = 1 << 28


class Symbol(NamedTuple):
    start: int
    end: int
    name: bytes  # without its version
    is_local: bool = False
    is_resolver: bool = False  # an IFUNC: this code only picks the function that bears its name
    has_type: bool = True
    has_size: bool = True


class RawTable:
    """One table's entries, as they lie in the file."""

    def __init__(self, elf: ElfFile, entries: Bytes, strings: Bytes) -> None:
        layout = _ENTRY[elf.pointer_size]
        self.entries: NDArray[Any] = np.frombuffer(entries, layout, len(entries) // layout.itemsize)
        self._strings, self._elf = bytes(strings), elf
        self._types = self.entries["info"] & 15
        self.addresses: Words = self.entries["value"].astype(np.uint64)
        if elf.machine == "EM_ARM":  # the lowest bit marks Thumb code
            self.addresses &= ~np.uint64(1)
        if elf.is_kernel_module:  # each value counts from its section
            section_at = np.array([*(section.address for section in elf.sections), 0], np.uint64)
            self.addresses += section_at.take(self.entries["section"], mode="clip")

    def address_of(self, name: bytes) -> int | None:
        # A linker may store a name as the tail of a longer one.
        offsets = [found.start() for found in re.finditer(re.escape(name) + b"\0", self._strings)]
        addresses = self.addresses[np.isin(self.entries["name"], offsets) & (self.entries["section"] != _SHN_UNDEF)]
        return int(addresses[0]) if len(addresses) else None

    def name_at(self, offset: int) -> bytes:
        """Empty when the offset is damaged."""
        end = self._strings.find(b"\0", offset)
        return self._strings[offset:end] if end > 0 else b""

    def _function_name(self, offset: int, info: int) -> bytes:
        """Without its version. Empty for a symbol that only marks a place."""
        name = self.name_at(offset)
        if b"@" in name and (parts := _VERSIONED.fullmatch(name)):  # Zig and others have an `@` in plain names too
            is_exported_by_version = self._defines_versions and info >> 4 != _STB_LOCAL
            name = parts[1] if is_exported_by_version or b"@@" in name or _USUAL_VERSION.fullmatch(parts[2]) else name
        return b"" if _NOT_A_FUNCTION.match(name) else name

    @cached_property
    def _defines_versions(self) -> bool:
        return any(section.name == ".gnu.version_d" for section in self._elf.sections)

    def is_function(self) -> Mask:
        """Only symbols with a size count. `labels` has the others."""
        is_code = np.isin(self._types, (_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC))
        found: Mask = is_code & (self.entries["size"] > 0) & (self.entries["section"] != _SHN_UNDEF)
        return found

    def functions(self) -> list[Symbol]:
        is_function = self.is_function()
        entries, starts = self.entries[is_function], self.addresses[is_function]
        columns = (column.tolist() for column in (starts, entries["size"], entries["name"], entries["info"]))
        return [
            Symbol(start, start + size, name, info >> 4 == _STB_LOCAL, info & 15 == _STT_GNU_IFUNC)
            for start, size, offset, info in zip(*columns, strict=True)
            if (name := self._function_name(offset, info))
        ]

    def labels(self) -> list[Symbol]:
        """The symbols in code that have no size, each reaching to the end of its section."""
        ends = self._section_ends
        is_code = np.isin(self._types, (_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC)) & (self.addresses < ends)
        chosen = is_code & (self.entries["size"] == 0)
        columns = (
            column[chosen].tolist() for column in (self.addresses, ends, self.entries["name"], self.entries["info"])
        )
        return [
            Symbol(start, end, name, info >> 4 == _STB_LOCAL, info & 15 == _STT_GNU_IFUNC, bool(info & 15), False)
            for start, end, offset, info in zip(*columns, strict=True)
            if (name := self._function_name(offset, info))
        ]

    def data_in_code(self) -> Words:
        return self.addresses.compress((self._types == _STT_OBJECT) & (self.addresses < self._section_ends))

    def has_local_functions(self) -> bool:
        """Whether it kept the symbols that are local to a source file, so that no function is missing from it.

        Being local is not enough: `ld -x` keeps hidden symbols as local ones, though under no file's name.
        """
        is_local = (self.entries["info"] >> 4 == _STB_LOCAL) & (self.entries["other"] & 3 == 0)
        is_code = np.isin(self._types, (_STT_NOTYPE, _STT_FUNC)) & (self.addresses < self._section_ends)
        chosen, file = (is_local & is_code) | (self._types == _STT_FILE), b""
        for kind, offset in zip(self._types[chosen].tolist(), self.entries["name"][chosen].tolist(), strict=True):
            name = self.name_at(offset)
            if kind == _STT_FILE:
                file = name
            elif name in _STATIC_IN_STARTUP_CODE or (file and not _NOT_A_FUNCTION.match(name)):
                return True
        return False

    @cached_property
    def _section_ends(self) -> Words:
        """For each symbol, the end of its section if that holds code, and otherwise 0."""
        elf = self._elf
        if not elf.sections:
            is_defined = (self.entries["section"] != _SHN_UNDEF) & (self._types != _STT_NOTYPE)
            return np.where(is_defined, np.uint64(max((end for _, end in elf.code_ranges), default=0)), np.uint64(0))
        limits = dict(elf.code_ranges) if elf.is_extract else {}
        ends = [min(limits.get(s.address, s.address + s.size), 2**64 - 1) * s.is_code for s in elf.sections]
        return np.array([*ends, 0], np.uint64).take(self.entries["section"], mode="clip")


def static_table(elf: ElfFile) -> RawTable | None:
    return _table_of_type(elf, "SHT_SYMTAB")


def dynamic_table(elf: ElfFile) -> RawTable | None:
    return _table_of_type(elf, "SHT_DYNSYM") if elf.sections else _table_from_dynamic_segment(elf)


def mini_debug_table(elf: ElfFile) -> RawTable | None:
    """The table in `.gnu_debugdata`, an xz-compressed ELF file with the functions that `.dynsym` lacks."""
    if not (section := elf.section(".gnu_debugdata")):
        return None
    try:
        return static_table(ElfFile(decompress("xz", elf.contents(section), _LARGEST_MINI_DEBUG_INFO)))
    except BadCompression as error:
        raise MalformedFile(f".gnu_debugdata cannot be inflated: {error}") from error


def _table_of_type(elf: ElfFile, kind: str) -> RawTable | None:
    section = next((section for section in elf.sections if section.type == kind), None)
    if section is None:
        return None
    if section.link >= len(elf.sections) or elf.sections[section.link].type != "SHT_STRTAB":
        raise MalformedFile(f"{section.name} has no string table")
    return RawTable(elf, elf.contents(section), elf.contents(elf.sections[section.link]))


def _table_from_dynamic_segment(elf: ElfFile) -> RawTable | None:
    """The loader's way to `.dynsym`, which needs no section headers."""
    if not (tags := elf.dynamic_tags):
        return None
    try:
        size = _dynamic_symbol_count(elf) * _ENTRY[elf.pointer_size].itemsize
        strings = elf.loaded_at(tags["DT_STRTAB"])[: tags["DT_STRSZ"]]
        return RawTable(elf, elf.loaded_at(tags["DT_SYMTAB"])[:size], strings)
    except (KeyError, struct.error) as error:
        raise MalformedFile("the dynamic segment does not describe a symbol table") from error


def _dynamic_symbol_count(elf: ElfFile) -> int:
    """Only the hash tables tell how many there are."""
    tags, no_symbols = elf.dynamic_tags, cast(Any, None)
    with parsing("its hash table"):
        if "DT_HASH" in tags:
            return ELFHashTable(
                elf.reader_of(elf.loaded_at(tags["DT_HASH"])), 0, None, no_symbols
            ).get_number_of_symbols()
        return GNUHashTable(elf.reader_of(elf.loaded_at(tags["DT_GNU_HASH"])), 0, no_symbols).get_number_of_symbols()
