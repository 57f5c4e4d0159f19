"""The ids that a file carries: its own, and that of the dwz common file that it needs."""

import hashlib
import re
import struct
from collections.abc import Iterator

from symbolizer.elf.file import Bytes, ElfFile
from symbolizer.identity import ExecutableId

_NOTE_HEADER = struct.Struct("<III")
_GNU_BUILD_ID = (b"GNU", 3)
_GO_BUILD_ID = (b"Go", 4)
_LONGEST_ID = 256
_LARGEST_NOTES = 1 << 20
_HTLHASH_WINDOW = 4096
# DWARF 5's form of the dwz link: a version, whether this is the common file, a path, and a checksum with its length.
_DEBUG_SUP = re.compile(rb"\x05\0([\0\1])[^\0]*\0.(.+)", re.DOTALL)


def read_ids(elf: ElfFile) -> ExecutableId:
    notes = {kind: value for kind, value in _notes(elf) if len(value) <= _LONGEST_ID}
    return ExecutableId(
        gnu=(notes.get(_GNU_BUILD_ID) or _supplement_id(elf, is_common=True)).hex(),
        go=notes.get(_GO_BUILD_ID, b"").rstrip(b"\0").decode(errors="replace"),
        htlhash=htlhash(elf.data) if elf.has_code else "",
    )


def htlhash(data: Bytes) -> str:
    """The profiler's hash of a deployed file: its head, its tail and its length."""
    head, tail = data[:_HTLHASH_WINDOW], data[-_HTLHASH_WINDOW:]
    return hashlib.sha256(b"".join((head, tail, struct.pack(">Q", len(data))))).hexdigest()[:32]


def dwz_needed(elf: ElfFile) -> str:
    """The id of the common file. The path that is written beside it is never used."""
    if link := elf.section(".gnu_debugaltlink"):
        return bytes(elf.contents(link)).partition(b"\0")[2][:_LONGEST_ID].hex()
    return _supplement_id(elf, is_common=False).hex()


def _supplement_id(elf: ElfFile, is_common: bool) -> bytes:
    section = elf.debug_section("sup")
    found = section and _DEBUG_SUP.match(elf.contents(section))
    return found[2][:_LONGEST_ID] if found and found[1][0] == is_common else b""


def _notes(elf: ElfFile) -> Iterator[tuple[tuple[bytes, int], bytes]]:
    # A debug file's program headers may describe the executable and not itself, so sections go first.
    areas = [(s.offset, s.size, s.alignment) for s in elf.sections if s.type == "SHT_NOTE"]
    areas = areas or [(s.offset, s.file_size, s.alignment) for s in elf.segments if s.type == "PT_NOTE"]
    for offset, size, alignment in areas:
        if offset < len(elf.data):
            yield from _notes_in(elf.data[offset : offset + min(size, _LARGEST_NOTES)], 8 if alignment == 8 else 4)


def _notes_in(area: bytes, alignment: int) -> Iterator[tuple[tuple[bytes, int], bytes]]:
    at = 0
    while at + _NOTE_HEADER.size <= len(area):
        name_size, value_size, kind = _NOTE_HEADER.unpack_from(area, at)
        name_at = at + _NOTE_HEADER.size
        value_at = name_at + name_size + -(name_at + name_size) % alignment
        if value_at + value_size > len(area):
            return
        yield (area[name_at : name_at + name_size].rstrip(b"\0"), kind), area[value_at : value_at + value_size]
        at = value_at + value_size + -value_size % alignment
