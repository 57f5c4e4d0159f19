"""The ids that a file carries: its own, and that of the dwz common file that it needs."""

import hashlib
import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from elftools.elf.notes import iter_notes

from symbolizer.executables import ExecutableId
from symbolizer.indexer.elf.file import Bytes, ElfFile, MalformedFile, parsing

_GNU_BUILD_ID = ("GNU", "NT_GNU_BUILD_ID")
_GO_BUILD_ID = ("Go", "NT_GNU_GOLD_VERSION")  # pyelftools calls type 4 so, whoever owns the note
_LONGEST_ID = 256
_LONGEST_FILE_NAME = 255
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


def read_debuglink(elf: ElfFile) -> tuple[str, int | None]:
    """The name and the checksum of its debug file."""
    with suppress(MalformedFile):
        if section := elf.section(".gnu_debuglink"):
            link = elf.contents(section)
            name = bytes(link[:_LONGEST_FILE_NAME]).partition(b"\0")[0]
            return name.decode(errors="replace"), int.from_bytes(link[-4:], "little")
    return "", None


def _supplement_id(elf: ElfFile, is_common: bool) -> bytes:
    section = elf.debug_section("sup")
    found = section and _DEBUG_SUP.match(elf.contents(section))
    return found[2][:_LONGEST_ID] if found and found[1][0] == is_common else b""


def _notes(elf: ElfFile) -> Iterator[tuple[tuple[str, str], bytes]]:
    # A debug file's program headers may describe the executable and not itself, so sections go first.
    areas = [(s.offset, s.size) for s in elf.sections if s.type == "SHT_NOTE"]
    for offset, size in areas or [(s.offset, s.file_size) for s in elf.segments if s.type == "PT_NOTE"]:
        area = elf.data[offset : offset + min(size, _LARGEST_NOTES)] if offset < len(elf.data) else b""
        with suppress(MalformedFile), parsing("a note"):
            for note in iter_notes(elf.reader_of(area), 0, len(area)):
                if len(note.n_descdata) == note.n_descsz:
                    yield (note.n_name, note.n_type), note.n_descdata
