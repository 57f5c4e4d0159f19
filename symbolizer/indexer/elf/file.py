"""An ELF file, mapped. pyelftools reads its structures, and every offset that they give is checked here."""

import copy
import io
import mmap
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile

from symbolizer.common.compression import PIECE_BYTES, BadCompression, expand


class MalformedFile(Exception):
    """The bytes contradict their format."""


class NotElf(MalformedFile):
    """Not an ELF file, or not a kind that holds names for running code."""


class TruncatedFile(MalformedFile):
    """The headers point past the end of the file."""


Bytes = bytes | bytearray | memoryview | mmap.mmap

_MAGIC = b"\x7fELF"
_SMALLEST_FILE = 64
_LONGEST_SECTION_NAME = 256
_ZDEBUG_HEADER_BYTES = 12  # "ZLIB", then the size
_MODULE_SECTIONS = (".modinfo", ".gnu.linkonce.this_module")
_SIZED_WHEN_LOADED = (".plt", ".text.ftrace_trampoline")
_CODECS = {"ELFCOMPRESS_ZLIB": "zlib", "ELFCOMPRESS_ZSTD": "zstd", 2: "zstd"}
MODULE_TEXT = 1 << 20  # where a kernel module's `.text` is put while it is read: DWARF takes address 0 for dead code
_BEYOND_REACH = 1 << 30  # further than any module or section of code extends


@contextmanager
def parsing(what: str) -> Iterator[None]:
    try:
        yield
    except (ELFError, ConstructError, ValueError, OverflowError) as error:
        raise MalformedFile(f"{what} cannot be read") from error


class Section(NamedTuple):
    name: str
    type: str | int  # SHT_SYMTAB, SHT_NOBITS
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int

    @property
    def has_contents(self) -> bool:
        return self.type not in ("SHT_NOBITS", "SHT_NULL") and self.size > 0

    @property
    def is_code(self) -> bool:
        return bool(self.flags & SH_FLAGS.SHF_EXECINSTR and self.flags & SH_FLAGS.SHF_ALLOC)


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
        return self.type == "PT_LOAD" and bool(self.flags & P_FLAGS.PF_X) and self.memory_size > 0


class ElfFile:
    """A little-endian ELF file. Construction raises MalformedFile, as does reading a damaged section.

    Only headers are taken from pyelftools: its section objects give up on a whole file for one bad link.
    """

    def __init__(self, data: bytes | mmap.mmap, with_sections: bool = True) -> None:
        self.data = data
        if data[:4] != _MAGIC:
            raise NotElf("it is not an ELF file")
        if len(data) < _SMALLEST_FILE:
            raise TruncatedFile("it ends inside its ELF header")
        if data[4] not in (1, 2) or data[5] != 1:
            raise NotElf("it is not a little-endian ELF file")
        with parsing("its ELF header"):
            self._reader = ELFFile(io.BytesIO(data) if isinstance(data, bytes) else data)  # type: ignore[arg-type]
        self.pointer_size = self._reader.elfclass // 8
        self.type = str(self._reader["e_type"])  # ET_EXEC, ET_DYN
        self.machine = str(self._reader["e_machine"])  # EM_X86_64, EM_AARCH64
        self.segments = [
            ProgramHeader(s.p_type, s.p_flags, s.p_vaddr, s.p_offset, s.p_filesz, s.p_memsz, s.p_align)
            for s in self._read_table(self._reader.structs.Elf_Phdr, self._reader["e_phoff"], self._reader["e_phnum"])
        ]
        self.sections = self._read_sections() if with_sections and self._reader["e_shoff"] else []  # `sstrip` has none
        self.is_kernel_module = self.type == "ET_REL" and any(s.name in _MODULE_SECTIONS for s in self.sections)
        if self.is_kernel_module:
            self.sections = _as_loaded(self.sections)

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
        """False for a separate debug file, whose code sections are only headers, and for an extract."""
        if self.is_extract:  # it keeps the PLT
            return False
        if code := [section for section in self.sections if section.is_code]:
            return any(section.has_contents for section in code)
        return any(segment.is_code and segment.file_size for segment in self.segments)

    @cached_property
    def is_extract(self) -> bool:
        """Whether it is what parca-agent uploads: it has no PT_LOAD, and a section that was left out has size 0."""
        is_linked = self.type in ("ET_EXEC", "ET_DYN") and any(s.is_code and s.address for s in self.sections)
        return is_linked and not any(segment.type == "PT_LOAD" for segment in self.segments)

    @cached_property
    def code_ranges(self) -> list[tuple[int, int]]:
        """Start and end addresses. Empty unless the file is a program, a library or a module, or describes one."""
        if self.is_kernel_module:
            ranges = [(s.address, s.address + s.size) for s in self.sections if s.is_code and s.size]
        elif self.is_extract:  # a section reaches at most to the next
            starts = sorted({s.address for s in self.sections if s.address and not s.flags & SH_FLAGS.SHF_TLS})
            ends = dict(pairwise(starts))
            code = {section.address for section in self.sections if section.is_code and section.address}
            ranges = [(start, ends.get(start, start + _BEYOND_REACH)) for start in sorted(code)]
        else:
            segments = self.segments if self.type in ("ET_EXEC", "ET_DYN") else ()
            ranges = [(s.address, s.address + s.memory_size) for s in segments if s.is_code]
        return [(start, min(end, 2**64 - 1)) for start, end in ranges]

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
        """From this ELF address to the end of its segment, or of an extract's section. Empty if the file lacks it."""
        for section in self.sections if self.is_extract else ():
            if section.address and section.has_contents and 0 <= (skipped := address - section.address) < section.size:
                return self.slice(section.offset + skipped, section.size - skipped)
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

    def chunks(self, section: Section) -> Iterator[bytes | memoryview]:
        """The same as `contents`, in small pieces."""
        stored = self.slice(section.offset, section.size if section.has_contents else 0)
        if not self._is_compressed(section):
            yield from (stored[at : at + PIECE_BYTES] for at in range(0, len(stored), PIECE_BYTES))
            return
        codec, remaining, start = self._compression(section, stored)
        try:
            for chunk in expand(codec, [stored[start:]]):
                if (remaining := remaining - len(chunk)) < 0:
                    break
                yield chunk
        except BadCompression as error:
            raise MalformedFile(f"{section.name} cannot be inflated: {error}") from error
        if remaining:
            raise MalformedFile(f"{section.name} does not inflate to the size that it claims")

    def inflated_size(self, section: Section) -> int:
        """What the section claims."""
        if not self._is_compressed(section):
            return section.size
        return self._compression(section, self.slice(section.offset, section.size))[1]

    def reader_of(self, part: Bytes) -> ELFFile:
        """pyelftools, confined to one part of the file. Use it inside `parsing`."""
        reader = copy.copy(self._reader)
        reader.stream = io.BytesIO(part)
        return reader

    @cached_property
    def dynamic_tags(self) -> dict[str, int]:
        """By name, such as DT_SYMTAB."""
        segment = next((segment for segment in self.segments if segment.type == "PT_DYNAMIC"), None)
        data = bytes(self.loaded_at(segment.address)[: segment.file_size]) if segment else b""
        size = 2 * self.pointer_size
        tags = (self._reader.structs.Elf_Dyn.parse(data[at : at + size]) for at in range(0, len(data) - size + 1, size))
        return {tag.d_tag: tag.d_val for tag in takewhile(lambda tag: tag.d_tag != "DT_NULL", tags)}

    def release(self) -> None:
        """Gives back the pages read so far. They return when touched, so views stay valid."""
        if isinstance(self.data, mmap.mmap):
            self.data.madvise(mmap.MADV_DONTNEED)

    def check_whole(self) -> None:
        """Raises TruncatedFile unless all that the headers promise is there."""
        if self._reader["e_shoff"] + len(self.sections) * self._reader.structs.Elf_Shdr.sizeof() == len(self.data):
            return  # linkers write this table last, so a section that overshoots is damage of its own
        ends = [section.offset + section.size for section in self.sections if section.has_contents]
        if self.has_code:
            ends += [segment.offset + segment.file_size for segment in self.segments if segment.type == "PT_LOAD"]
        if (end := max(ends, default=0)) > len(self.data):
            raise TruncatedFile(f"it has {len(self.data)} bytes, and its headers describe {end}")

    def _is_compressed(self, section: Section) -> bool:
        return bool(section.flags & SH_FLAGS.SHF_COMPRESSED) or section.name.startswith(".zdebug_")

    def _compression(self, section: Section, stored: memoryview) -> tuple[str, int, int]:
        """The codec, the size that the section claims to inflate to, and where its data begins."""
        if not section.flags & SH_FLAGS.SHF_COMPRESSED:
            return "zlib", int.from_bytes(stored[4:_ZDEBUG_HEADER_BYTES]), _ZDEBUG_HEADER_BYTES
        layout = self._reader.structs.Elf_Chdr
        with parsing(section.name):
            header = layout.parse(bytes(stored[: layout.sizeof()]))
        if header.ch_type not in _CODECS:
            raise MalformedFile(f"{section.name} is compressed by unknown method {header.ch_type}")
        return _CODECS[header.ch_type], header.ch_size, layout.sizeof()

    def _read_table(self, layout: Any, offset: int, count: int) -> list[Any]:
        size = layout.sizeof()
        if offset and count and (end := offset + count * size) > len(self.data):
            raise TruncatedFile(f"it has {len(self.data)} bytes, and its headers reach to {end}")
        return [layout.parse(self.data[at : at + size]) for at in range(offset, offset + count * size, size) if offset]

    def _read_sections(self) -> list[Section]:
        layout, table_at = self._reader.structs.Elf_Shdr, self._reader["e_shoff"]
        self._read_table(layout, table_at, 1)  # it holds the count when that is large, so it must be there
        with parsing("its section headers"):
            count, names_index = self._reader.num_sections(), self._reader.get_shstrndx()
        headers = self._read_table(layout, table_at, count)
        names_at = headers[names_index].sh_offset if 0 < names_index < count else len(self.data)

        def name_at(offset: int) -> str:
            at = min(names_at + offset, len(self.data))
            return self.data[at : at + _LONGEST_SECTION_NAME].partition(b"\0")[0].decode(errors="replace")

        fields = "sh_type", "sh_flags", "sh_addr", "sh_offset", "sh_size", "sh_link", "sh_info", "sh_addralign"
        return [Section(name_at(header.sh_name), *(header[field] for field in fields)) for header in headers]


def _as_loaded(sections: list[Section]) -> list[Section]:
    """A module's sections, with its code laid out as the kernel does it: in the file's order, and aligned.

    Code whose distance from `.text` cannot be known, such as `.init.text`, is put where no frame can point.
    """
    placed, is_known = [], False
    ends = {True: MODULE_TEXT, False: MODULE_TEXT + _BEYOND_REACH}
    for section in sections:
        address = 0
        if section.is_code:
            is_known = section.name == ".text" or (is_known and section.name not in _SIZED_WHEN_LOADED)
            follows_text = is_known and not section.name.startswith(".init")
            address = ends[follows_text] + -ends[follows_text] % max(section.alignment, 1)
            ends[follows_text] = address + section.size
        placed.append(section._replace(address=address % 2**64))
    return placed
