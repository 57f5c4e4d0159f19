"""Symbol tables: `.symtab`, `.dynsym` and the one inside MiniDebugInfo."""

import lzma
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symbolizer.columns import Mask
from symbolizer.elf.errors import MalformedFile
from symbolizer.elf.file import Bytes, ElfFile

_ENTRY = {
    8: np.dtype(
        [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")]
    ),
    4: np.dtype(
        [("name", "<u4"), ("value", "<u4"), ("size", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2")]
    ),
}
_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC = 0, 2, 10
_STB_LOCAL = 0
_SHN_UNDEF = 0
_DT_NULL, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_GNU_HASH = 0, 4, 5, 6, 10, 0x6FFFFEF5
_LARGEST_MINI_DEBUG_INFO = 1 << 28


class Symbol(NamedTuple):
    start: int
    end: int
    name: bytes  # without its version
    is_local: bool = False
    is_resolver: bool = False  # an IFUNC: this code only picks the function that bears its name


class RawTable:
    """One table's entries, as they lie in the file."""

    def __init__(self, elf: ElfFile, entries: Bytes, strings: Bytes) -> None:
        layout = _ENTRY[elf.pointer_size]
        self.entries: NDArray[Any] = np.frombuffer(entries, layout, len(entries) // layout.itemsize)
        self._strings = bytes(strings)
        self._has_thumb_bit = elf.machine == "EM_ARM"

    def name_at(self, offset: int) -> bytes:
        """Empty when the offset is damaged."""
        end = self._strings.find(b"\0", offset)
        return self._strings[offset:end].partition(b"@")[0] if end > 0 else b""

    def is_function(self) -> Mask:
        """Only symbols with a size count: the code after any other may belong to a function that has no symbol."""
        is_code = np.isin(self.entries["info"] & 15, (_STT_NOTYPE, _STT_FUNC, _STT_GNU_IFUNC))
        found: Mask = is_code & (self.entries["size"] > 0) & (self.entries["section"] != _SHN_UNDEF)
        return found

    def functions(self) -> list[Symbol]:
        entries = self.entries[self.is_function()]
        starts = entries["value"] >> 1 << 1 if self._has_thumb_bit else entries["value"]
        columns = (column.tolist() for column in (starts, entries["size"], entries["name"], entries["info"]))
        return [
            Symbol(start, start + size, name, info >> 4 == _STB_LOCAL, info & 15 == _STT_GNU_IFUNC)
            for start, size, offset, info in zip(*columns, strict=True)
            if (name := self.name_at(offset))
        ]


def static_table(elf: ElfFile) -> RawTable | None:
    return _table_of_type(elf, "SHT_SYMTAB")


def dynamic_table(elf: ElfFile) -> RawTable | None:
    return _table_of_type(elf, "SHT_DYNSYM") if elf.sections else _table_from_dynamic_segment(elf)


def mini_debug_table(elf: ElfFile) -> RawTable | None:
    """The table in `.gnu_debugdata`, an xz-compressed ELF file with the functions that `.dynsym` lacks."""
    if not (section := elf.section(".gnu_debugdata")):
        return None
    inflater = lzma.LZMADecompressor(memlimit=_LARGEST_MINI_DEBUG_INFO)
    try:
        inner = inflater.decompress(elf.contents(section), _LARGEST_MINI_DEBUG_INFO)
    except lzma.LZMAError as error:
        raise MalformedFile(f".gnu_debugdata cannot be inflated: {error}") from error
    if not inflater.eof:
        raise MalformedFile(".gnu_debugdata is cut short or too large")
    return static_table(ElfFile(inner))


def _table_of_type(elf: ElfFile, kind: str) -> RawTable | None:
    section = next((section for section in elf.sections if section.type == kind), None)
    if section is None:
        return None
    if section.link >= len(elf.sections) or elf.sections[section.link].type != "SHT_STRTAB":
        raise MalformedFile(f"{section.name} has no string table")
    return RawTable(elf, elf.contents(section), elf.contents(elf.sections[section.link]))


def _table_from_dynamic_segment(elf: ElfFile) -> RawTable | None:
    """The loader's way to `.dynsym`, which needs no section headers."""
    segment = next((segment for segment in elf.segments if segment.type == "PT_DYNAMIC"), None)
    if segment is None:
        return None
    tags: dict[int, int] = {}
    try:
        pair = "<QQ" if elf.pointer_size == 8 else "<II"
        for tag, value in struct.iter_unpack(pair, elf.slice(segment.offset, segment.file_size)):
            if tag == _DT_NULL:
                break
            tags[tag] = value
        size = _dynamic_symbol_count(elf, tags) * _ENTRY[elf.pointer_size].itemsize
        return RawTable(elf, elf.loaded_at(tags[_DT_SYMTAB])[:size], elf.loaded_at(tags[_DT_STRTAB])[: tags[_DT_STRSZ]])
    except (KeyError, struct.error) as error:
        raise MalformedFile("the dynamic segment does not describe a symbol table") from error


def _dynamic_symbol_count(elf: ElfFile, tags: dict[int, int]) -> int:
    """Only the hash tables tell how many there are."""
    if _DT_HASH in tags:
        return int(struct.unpack_from("<I", elf.loaded_at(tags[_DT_HASH]), 4)[0])
    table = elf.loaded_at(tags[_DT_GNU_HASH])
    buckets, first_hashed, filter_words = struct.unpack_from("<III", table)
    buckets_at = 16 + filter_words * elf.pointer_size
    last: int = max(struct.unpack_from(f"<{buckets}I", table, buckets_at), default=0)
    if last < first_hashed:
        return int(first_hashed)
    while not struct.unpack_from("<I", table, buckets_at + 4 * (buckets + last - first_hashed))[0] & 1:
        last += 1  # the low bit ends a chain
    return last + 1
