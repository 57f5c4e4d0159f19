"""Turns the merged layer into tables, and writes them as an index file."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, filterfalse
from pathlib import Path

import numpy as np

from symbolizer.common.columns import U32s, Words, starts_of
from symbolizer.index.layout import BUILDER_VERSION, HEADER, LONGEST_STRING, MAGIC, MAX_OFFSET, RANGE_EDGES, Image
from symbolizer.indexer.layers import Layer, fit

_STRINGS_AT_ONCE = 4096


@dataclass
class Tables:
    """The first row starts at 0 and the last is a gap. Strings are valid UTF-8."""

    starts: U32s  # ascending offsets from `Image.base`
    rows: Sequence[U32s]  # in parts, which spares a copy: function, line, first caller, depth
    callers: U32s  # function, line
    functions: U32s  # name, system name and file as indices into `strings`; start line
    strings: Sequence[bytes]
    ranges: U32s = field(default_factory=lambda: np.empty((0, RANGE_EDGES), np.uint32))  # offsets, like `starts`


def tables_of(layer: Layer, base: int, ranges: Words | None = None) -> Tables:
    """Keeps the 4 GiB of addresses from `base` on. `ranges` are those of `.eh_frame`."""
    first = int(layer.starts.searchsorted(np.uint64(base), "right"))
    end = int(layer.starts.searchsorted(np.uint64(min(base + MAX_OFFSET, 2**64 - 1))))
    # The row that holds `base` is moved up to it. Before the first row, that is a gap like the last.
    starts = np.zeros(max(end - first, 0) + 2, np.uint32)
    np.subtract(layer.starts[first:end], np.uint64(base), out=starts[1:-1], casting="unsafe")
    starts[-1] = MAX_OFFSET
    rows = layer.rows[[first - 1]], layer.rows[first:end], np.zeros_like(layer.rows[:1])
    tables = Tables(starts, rows, layer.callers, layer.functions, _all_fitted(layer.strings))
    if ranges is not None:
        offsets = ranges - np.uint64(base)
        tables.ranges = offsets[(offsets < MAX_OFFSET).all(axis=1)].astype(np.uint32)
    return tables


def _all_fitted(strings: list[bytes]) -> list[bytes]:
    is_short = max(map(len, strings), default=0) <= LONGEST_STRING
    if is_short and all(fit(text) == text for text in filterfalse(bytes.isascii, strings)):
        return strings
    return [text if len(text) <= LONGEST_STRING and text.isascii() else fit(text) for text in strings]


def write_index(path: Path, image: Image, tables: Tables) -> None:
    """It is not synced: an index that a power cut has damaged fails its checksum, and is built again."""
    lengths = np.fromiter(map(len, tables.strings), np.int64, len(tables.strings))
    if lengths.sum() > MAX_OFFSET:
        raise OverflowError("the names take more than 4 GiB")
    texts = tables.functions[:, :3]
    functions = np.column_stack([starts_of(lengths)[texts], lengths[texts], tables.functions[:, 3]])
    in_order = tables.starts, *tables.rows, tables.callers, functions, tables.ranges
    columns = [np.ascontiguousarray(table, "<u4") for table in in_order]
    strings = (b"".join(tables.strings[at : at + _STRINGS_AT_ONCE]) for at in range(0, len(lengths), _STRINGS_AT_ONCE))
    description = image.to_json()
    counts = *map(len, (tables.starts, tables.callers, functions, tables.ranges)), lengths.sum(), len(description)
    checksum = 0
    with path.open("wb") as file:
        file.seek(HEADER.size)
        for part in chain(
            (table.reshape(-1).data for table in columns), map(memoryview, chain(strings, [description]))
        ):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.seek(0)
        file.write(HEADER.pack(MAGIC, BUILDER_VERSION, checksum, *counts))
