"""Writes finished tables as an index file."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from symbolizer.columns import U32s, starts_of
from symbolizer.index.layout import BUILDER_VERSION, HEADER, MAGIC, MAX_OFFSET, Image


@dataclass
class Tables:
    """The first row starts at 0 and the last is a gap. Strings are valid UTF-8."""

    starts: U32s  # ascending offsets from `Image.base`
    rows: U32s  # function, line, first caller, depth
    callers: U32s  # function, line
    functions: U32s  # name, system name and file as indices into `strings`; start line
    strings: Sequence[bytes]


def write_index(path: Path, image: Image, tables: Tables) -> None:
    lengths = np.fromiter(map(len, tables.strings), np.int64, len(tables.strings))
    if lengths.sum() > MAX_OFFSET:
        raise OverflowError("the names take more than 4 GiB")
    texts = tables.functions[:, :3]
    functions = np.column_stack([starts_of(lengths)[texts], lengths[texts], tables.functions[:, 3]])
    columns = [np.ascontiguousarray(table, "<u4") for table in (tables.starts, tables.rows, tables.callers, functions)]
    strings, description = b"".join(tables.strings), image.to_json()
    counts = len(tables.rows), len(tables.callers), len(functions), len(strings), len(description)
    checksum = 0
    with path.open("wb") as file:
        file.seek(HEADER.size)
        for part in (*(table.reshape(-1).data for table in columns), strings, description):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.seek(0)
        file.write(HEADER.pack(MAGIC, BUILDER_VERSION, checksum, *counts))
        file.flush()
        os.fsync(file.fileno())
