"""An ELF file, mapped, with its headers read and every offset checked."""

import mmap
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import zstandard

from symbolizer.elf.errors import MalformedFile, NotElf, TruncatedFile

Bytes = bytes | bytearray | memoryview | mmap.mmap

_MAGIC = b"\x7fELF"
_SMALLEST_FILE = 64
_INDEX_IS_ELSEWHERE = 0xFFFF  # SHN_XINDEX
_LONGEST_SECTION_NAME = 256
_ZDEBUG_HEADER = struct.Struct(">4sQ")
_CHUNK = 1 << 18

# By pointer size. Each skips the fields that we do not use.
_FILE_HEADER = {4: struct.Struct("<16xHH8xII8xH2xHH"), 8: struct.Struct("<16xHH12xQQ8xH2xHH")}
_PROGRAM_HEADER = {4: struct.Struct("<III4xIIII"), 8: struct.Struct("<IIQQ8xQQQ")}
_SECTION_HEADER = {4: struct.Struct("<7I4xI4x"), 8: struct.Struct("<II4QI4xQ8x")}

# The kinds that we tell apart. Any other keeps its number.
_FILE_TYPES = {2: "ET_EXEC", 3: "ET_DYN"}
_MACHINES = {
    3: "EM_386",
    21: "EM_PPC64",
    40: "EM_ARM",
    62: "EM_X86_64",
    183: "EM_AARCH64",
    243: "EM_RISCV",
    258: "EM_LOONGARCH",
}
_SEGMENT_TYPES = {1: "PT_LOAD", 2: "PT_DYNAMIC", 4: "PT_NOTE"}
_SECTION_TYPES = {
    0: "SHT_NULL",
    2: "SHT_SYMTAB",
    3: "SHT_STRTAB",
    4: "SHT_RELA",
    7: "SHT_NOTE",
    8: "SHT_NOBITS",
    11: "SHT_DYNSYM",
}
_PF_X, _SHF_ALLOC, _SHF_EXECINSTR, _SHF_COMPRESSED = 0x1, 0x2, 0x4, 0x800


class Section(NamedTuple):
    name: str
    type: str | int  # SHT_SYMTAB, SHT_NOBITS
    flags: int
    address: int
    offset: int
    size: int
    link: int
    alignment: int

    @property
    def has_contents(self) -> bool:
        return self.type not in ("SHT_NOBITS", "SHT_NULL") and self.size > 0

    @property
    def is_code(self) -> bool:
        return bool(self.flags & _SHF_EXECINSTR and self.flags & _SHF_ALLOC)


class ProgramHeader(NamedTuple):
    type: str | int  # PT_LOAD, PT_NOTE
    flags: int
    address: int
    offset: int
    file_size: int
    memory_size: int
    alignment: int

    @property
    def is_code(self) -> bool:
        return self.type == "PT_LOAD" and bool(self.flags & _PF_X) and self.memory_size > 0


class ElfFile:
    """A little-endian ELF file. Construction raises MalformedFile, as does reading a damaged section.

    pyelftools' ELFFile gives up on a whole file for one bad section, and is too slow to scan large directories.
    """

    def __init__(self, data: bytes | mmap.mmap, with_sections: bool = True) -> None:
        self.data = data
        if data[:4] != _MAGIC:
            raise NotElf("it is not an ELF file")
        if len(data) < _SMALLEST_FILE:
            raise TruncatedFile("it ends inside its ELF header")
        if data[4] not in (1, 2) or data[5] != 1:
            raise NotElf("it is not a little-endian ELF file")
        self.pointer_size = 4 * data[4]
        header = _FILE_HEADER[self.pointer_size].unpack_from(data)
        kind, machine, segments_at, sections_at, segment_count, section_count, names_index = header
        self.type = _FILE_TYPES.get(kind, str(kind))  # ET_EXEC, ET_DYN
        self.machine = _MACHINES.get(machine, str(machine))  # EM_X86_64, EM_AARCH64
        self.segments = self._read_segments(segments_at, segment_count)
        # `sstrip` leaves none.
        self.sections = self._read_sections(sections_at, section_count, names_index) if with_sections else []
        self._sections_end = sections_at + len(self.sections) * _SECTION_HEADER[self.pointer_size].size

    @classmethod
    def open(cls, path: str | os.PathLike[str], with_sections: bool = True) -> "ElfFile":
        """Raises OSError too. The mapping lasts as long as anything refers to it."""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # opening a named pipe would block
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or os.pread(descriptor, 4, 0) != _MAGIC:
                raise NotElf("it is not an ELF file")
            return cls(mmap.mmap(descriptor, status.st_size, prot=mmap.PROT_READ), with_sections)
        finally:
            os.close(descriptor)

    @property
    def has_code(self) -> bool:
        """False for a separate debug file, whose code sections are only headers."""
        if code := [section for section in self.sections if section.is_code]:
            return any(section.has_contents for section in code)
        return any(segment.is_code and segment.file_size for segment in self.segments)

    def section(self, name: str) -> Section | None:
        """The first section of this name that has contents."""
        return next((section for section in self.sections if section.name == name and section.has_contents), None)

    def debug_section(self, name: str) -> Section | None:
        """`.debug_<name>`, or its older compressed form."""
        return self.section(f".debug_{name}") or self.section(f".zdebug_{name}")

    def slice(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self.data):
            raise MalformedFile(f"{size} bytes at offset {offset} lie past the end of the file")
        return memoryview(self.data)[offset : offset + size]

    def loaded_at(self, address: int) -> memoryview:
        """The bytes from this ELF address to the end of its segment. Empty if the file does not hold them."""
        for segment in self.segments if self.has_code else ():
            if segment.type == "PT_LOAD" and 0 <= (skipped := address - segment.address) < segment.file_size:
                return memoryview(self.data)[segment.offset + skipped : segment.offset + segment.file_size]
        return memoryview(b"")

    def contents(self, section: Section) -> memoryview:
        """A section's bytes, inflated if it is compressed."""
        if not self._is_compressed(section):
            return self.slice(section.offset, section.size if section.has_contents else 0)
        inflated = bytearray()
        for chunk in self.chunks(section):
            inflated += chunk
        return memoryview(inflated)

    def chunks(self, section: Section) -> Iterator[Bytes]:
        """The same as `contents`, in small pieces."""
        stored = self.slice(section.offset, section.size if section.has_contents else 0)
        if not self._is_compressed(section):
            yield from (stored[at : at + _CHUNK] for at in range(0, len(stored), _CHUNK))
            return
        try:
            remaining, chunks = self._inflate(section, stored)
            for chunk in chunks:
                if (remaining := remaining - len(chunk)) < 0:
                    break
                yield chunk
        except (zlib.error, zstandard.ZstdError, struct.error) as error:
            raise MalformedFile(f"{section.name} cannot be inflated: {error}") from error
        if remaining:
            raise MalformedFile(f"{section.name} does not inflate to the size that it claims")

    def release(self) -> None:
        """Gives back the pages read so far. They return when touched, so views stay valid."""
        if isinstance(self.data, mmap.mmap):
            self.data.madvise(mmap.MADV_DONTNEED)

    def check_whole(self) -> None:
        """Raises TruncatedFile unless all that the headers promise is there."""
        if self._sections_end == len(self.data):
            return  # linkers write this table last, so a section that overshoots is damage of its own
        ends = [section.offset + section.size for section in self.sections if section.has_contents]
        if self.has_code:
            ends += [segment.offset + segment.file_size for segment in self.segments if segment.type == "PT_LOAD"]
        if (end := max(ends, default=0)) > len(self.data):
            raise TruncatedFile(f"it has {len(self.data)} bytes, and its headers describe {end}")

    def _is_compressed(self, section: Section) -> bool:
        return bool(section.flags & _SHF_COMPRESSED) or section.name.startswith(".zdebug_")

    def _inflate(self, section: Section, stored: memoryview) -> tuple[int, Iterator[bytes]]:
        if not section.flags & _SHF_COMPRESSED:
            return _ZDEBUG_HEADER.unpack_from(stored)[1], _inflate_zlib(stored[_ZDEBUG_HEADER.size :])
        header = struct.Struct("<I4xQ8x" if self.pointer_size == 8 else "<II4x")
        method, size = header.unpack_from(stored)
        if method not in _INFLATERS:
            raise MalformedFile(f"{section.name} is compressed by unknown method {method}")
        return size, _INFLATERS[method](stored[header.size :])

    def _read_table(self, layout: struct.Struct, offset: int, count: int) -> list[tuple[Any, ...]]:
        if not offset or not count:
            return []
        if (end := offset + count * layout.size) > len(self.data):
            raise TruncatedFile(f"it has {len(self.data)} bytes, and its headers reach to {end}")
        return list(layout.iter_unpack(self.data[offset:end]))

    def _read_segments(self, table_at: int, count: int) -> list[ProgramHeader]:
        rows = self._read_table(_PROGRAM_HEADER[self.pointer_size], table_at, count)
        if self.pointer_size == 4:  # the flags come later there
            rows = [(kind, flags, *place, alignment) for kind, *place, flags, alignment in rows]
        return [
            ProgramHeader(_SEGMENT_TYPES.get(kind, kind), flags, address, offset, *sizes)
            for kind, flags, offset, address, *sizes in rows
        ]

    def _read_sections(self, table_at: int, count: int, names_index: int) -> list[Section]:
        layout = _SECTION_HEADER[self.pointer_size]
        if table_at and (not count or names_index == _INDEX_IS_ELSEWHERE):
            *_, size, link, _ = self._read_table(layout, table_at, 1)[0]
            count, names_index = count or size, link if names_index == _INDEX_IS_ELSEWHERE else names_index
        rows = self._read_table(layout, table_at, count)
        names_at = Section(*rows[names_index]).offset if 0 < names_index < len(rows) else len(self.data)

        def name_at(offset: int) -> str:
            at = min(names_at + offset, len(self.data))
            return self.data[at : at + _LONGEST_SECTION_NAME].partition(b"\0")[0].decode(errors="replace")

        return [Section(name_at(name), _SECTION_TYPES.get(kind, kind), *rest) for name, kind, *rest in rows]


def _inflate_zlib(stored: memoryview) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    step = _CHUNK // 4  # zlib inflates a thousandfold at most
    for at in range(0, len(stored), step):
        if not inflater.eof:
            yield inflater.decompress(stored[at : at + step])


def _inflate_zstd(stored: memoryview) -> Iterator[bytes]:
    with zstandard.ZstdDecompressor().stream_reader(stored, read_across_frames=True) as reader:
        while chunk := reader.read(_CHUNK):
            yield chunk


_INFLATERS = {1: _inflate_zlib, 2: _inflate_zstd}
