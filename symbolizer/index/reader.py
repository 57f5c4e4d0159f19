"""An index file, mapped."""

import mmap
import os
import zlib
from typing import Self

from symbolizer.index.layout import (
    BUILDER_VERSION,
    CALLER_COLUMNS,
    FUNCTION_COLUMNS,
    HEADER,
    MAGIC,
    MAX_OFFSET,
    RANGE_EDGES,
    ROW_COLUMNS,
    CorruptIndex,
    Image,
)
from symbolizer.index.tables import Tables

_CHECKSUM_CHUNK = 1 << 20


class Index:
    """The handle on one executable. It holds one descriptor and one mapping, and nothing for each function."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises OSError or CorruptIndex. Open only files that we own: truncating a mapped file kills the process."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            self.size = os.fstat(descriptor).st_size
            if self.size < HEADER.size:
                raise CorruptIndex("it is shorter than its header")
            memory = mmap.mmap(descriptor, self.size, prot=mmap.PROT_READ)
        finally:
            os.close(descriptor)
        self._read_header(memory)

    def _read_header(self, memory: mmap.mmap) -> None:
        magic, version, _, rows, callers, functions, ranges, strings, description = HEADER.unpack_from(memory)
        if magic != MAGIC or version != BUILDER_VERSION:
            raise CorruptIndex(f"it is not an index of builder version {BUILDER_VERSION}")
        words = (
            (1 + ROW_COLUMNS) * rows + CALLER_COLUMNS * callers + FUNCTION_COLUMNS * functions + RANGE_EDGES * ranges
        )
        if not rows or words > MAX_OFFSET or HEADER.size + 4 * words + strings + description != self.size:
            raise CorruptIndex("its size is not what its header says")
        try:
            self.image = Image.from_json(memory[self.size - description :])
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise CorruptIndex(f"its description is unreadable: {error}") from error
        self.tables = Tables(memory, self.image.base, (rows, callers, functions, ranges, strings))

    @property
    def closed(self) -> bool:
        return "tables" not in vars(self)

    def close(self) -> None:
        """The file is unmapped when the last view of it goes. Closing the mapping itself would leave views dangling."""
        vars(self).pop("tables", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def verify_index(path: str | os.PathLike[str]) -> None:
    """Reads the whole file and raises CorruptIndex unless its checksum holds. Opening does not do this."""
    with open(path, "rb") as file:
        header, checksum = file.read(HEADER.size), 0
        while chunk := file.read(_CHECKSUM_CHUNK):
            checksum = zlib.crc32(chunk, checksum)
    if len(header) < HEADER.size or HEADER.unpack(header)[2] != checksum:
        raise CorruptIndex("its checksum does not match")
    Index(path).close()
