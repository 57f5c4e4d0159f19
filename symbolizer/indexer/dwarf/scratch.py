"""The file that `symbolic` reads: an ELF file with nothing but DWARF sections, which would not fit in memory.

It has no name, so it is gone when its process ends, however that happens.
"""

import mmap
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from symbolizer.indexer.dwarf.units import Writable
from symbolizer.indexer.elf.file import Bytes

_ELF_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_ET_EXEC, _EM_X86_64, _PT_LOAD, _SHT_PROGBITS, _SHT_STRTAB = 2, 62, 1, 1, 3
_PAGE = mmap.ALLOCATIONGRANULARITY  # the headers have the first, and each section begins at one
_UNANNOUNCED_BYTES = 4 << 20
_MOST_ANNOUNCED_AHEAD = 128 << 20


class Scratch:
    """Sections are written one after another, so only the last can grow."""

    def __init__(self, file: BinaryIO, announce: Callable[[int], None]) -> None:
        self._file, self._announce = file, announce
        self._sections: dict[str, tuple[int, int]] = {}  # offset and size, by name without `.debug_`
        self._end, self._announced = _PAGE, _UNANNOUNCED_BYTES

    def write(self, name: str, chunks: Iterable[Bytes] = ()) -> None:
        """Begins a section, which replaces any of that name."""
        self._end += -self._end % _PAGE
        self._file.seek(self._end)
        self._sections[name] = self._end, 0
        for chunk in chunks:
            self.append(name, chunk)

    def append(self, name: str, data: Bytes) -> int:
        """Returns the offset in the section at which the data now lies."""
        offset, size = self._sections[name]
        assert offset + size == self._end
        self._end += len(data)
        if self._end > self._announced:
            more = self._end - self._announced + min(self._end, _MOST_ANNOUNCED_AHEAD)
            self._announce(more)
            self._announced += more
        self._file.write(data)
        self._sections[name] = offset, size + len(data)
        return size

    def size_of(self, name: str) -> int:
        return self._sections[name][1]

    def mapped(self, name: str) -> Writable:
        """The section as far as it is written. Changes go to the file."""
        offset, size = self._sections[name]
        self._file.flush()
        return mmap.mmap(self._file.fileno(), size, offset=offset) if size else bytearray()

    def as_elf(self, base: int) -> str:
        """Writes the headers, and returns a path. `symbolic` keeps the 4 GiB of addresses from `base` on.

        It gets no symbols, because it stretches them over unnamed neighbours and calls hot code `name.cold`.
        """
        table_at, count = _ELF_HEADER.size + _PROGRAM_HEADER.size, len(self._sections) + 2
        names, table = b"\0", []
        for name, (offset, size) in self._sections.items():
            table.append(_SECTION_HEADER.pack(len(names), _SHT_PROGBITS, 0, 0, offset if size else 0, size, 0, 0, 1, 0))
            names += f".debug_{name}\0".encode()
        names_at = table_at + count * _SECTION_HEADER.size
        table[:0] = (
            bytes(_SECTION_HEADER.size),
            _SECTION_HEADER.pack(0, _SHT_STRTAB, 0, 0, names_at, len(names), 0, 0, 1, 0),
        )
        sizes = _ELF_HEADER.size, _PROGRAM_HEADER.size, 1, _SECTION_HEADER.size, count, 1
        header = _ELF_HEADER.pack(b"\x7fELF\2\1\1", _ET_EXEC, _EM_X86_64, 1, 0, _ELF_HEADER.size, table_at, 0, *sizes)
        self._file.seek(0)
        self._file.write(b"".join([header, _PROGRAM_HEADER.pack(_PT_LOAD, 5, 0, base, base, 0, 0, 1), *table, names]))
        self._file.seek(self._end)
        self._file.flush()
        return f"/proc/self/fd/{self._file.fileno()}"


@contextmanager
def open_scratch(directory: Path, announce: Callable[[int], None] = lambda _: None) -> Iterator[Scratch]:
    """`announce` is told of each further stretch of disk, in bytes, before it is used."""
    with TemporaryFile(dir=directory) as file:
        yield Scratch(file, announce)
