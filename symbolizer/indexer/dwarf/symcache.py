"""Has `symbolic` convert DWARF, and reads its result as columns."""

import posixpath
import struct
from dataclasses import dataclass
from functools import partial

import numpy as np
from symbolic.debuginfo import Archive
from symbolic.exceptions import SymbolicError

from symbolizer.common.columns import Ints, Mask, U32s, Words
from symbolizer.common.compression import PIECE_BYTES
from symbolizer.indexer.dwarf.scratch import Scratch
from symbolizer.indexer.dwarf.units import Data
from symbolizer.indexer.elf.file import MalformedFile

NONE = 0xFFFF_FFFF
FILE, LINE, FUNCTION, CALLER = range(4)  # the columns of a location

# The layout is private to `symbolic`, so its version is checked, and a test compares us with `SymCache.lookup`.
_VERSION = 9
_HEADER = struct.Struct("<4sI36x5I16x")
_COLUMNS = (6, 4, 4, 1)  # of files, functions, locations and row starts
_FUNCTION_NAME, _FUNCTION_ENTRY = 0, 2


class UnsupportedSymbolic(ImportError):
    """The installation's fault and not the file's, so it fails the build where bad DWARF would cost only itself."""


@dataclass
class SymCache:
    """From `starts[i]` on, code is at `locations[first_row + i]`, which may lead to the location of its caller."""

    starts: Words
    first_row: int
    locations: U32s  # NONE for no file, no function (a gap) and no caller
    names: list[bytes]
    function_name: Ints  # for each function, an index into `names`
    function_entry: Words  # meaningless for an inlined one
    is_outermost: Mask  # for each function: it is not an inlined one
    paths: list[bytes]  # for each file


def convert(scratch: Scratch, base: int) -> Data:
    """The result lies in `scratch` too. Hostile input can kill the process here."""
    try:
        (dwarf,) = Archive.open(scratch.as_elf(base)).iter_objects()
        stream = dwarf.make_symcache().open_stream()  # type: ignore[no-untyped-call]
    except SymbolicError as error:
        raise MalformedFile(" ".join(str(error).partition("stacktrace:")[0].split())) from error
    scratch.write("symcache", iter(partial(stream.read, PIECE_BYTES), b""))
    return scratch.mapped("symcache")


def parse(converted: Data, base: int) -> SymCache:
    magic, version, *counts, strings_size = _HEADER.unpack_from(converted)
    if (magic, version) != (b"SYMC", _VERSION):
        raise UnsupportedSymbolic(f"the installed symbolic writes format {version}, and only {_VERSION} is supported")
    sizes = [4 * count * columns for count, columns in zip(counts, _COLUMNS, strict=True)]
    if _HEADER.size + sum(size + -size % 8 for size in sizes) + strings_size != len(converted):
        raise UnsupportedSymbolic("the installed symbolic sizes its tables in a way that is not supported")
    tables, at = [], _HEADER.size
    for count, columns in zip(counts, _COLUMNS, strict=True):
        tables.append(np.frombuffer(converted, "<u4", count * columns, at).reshape(count, columns))
        at += tables[-1].nbytes + -tables[-1].nbytes % 8
    files, functions, locations, starts = tables
    callers, first_row = locations[:, CALLER], len(locations) - len(starts)
    # Every walk up a chain of callers counts on this order to end.
    if ((callers >= np.minimum(np.arange(len(callers), dtype=np.uint32), first_row)) & (callers != NONE)).any():
        raise UnsupportedSymbolic("the installed symbolic orders inlined calls in a way that is not supported")
    name_offsets, function_name = np.unique(functions[:, _FUNCTION_NAME], return_inverse=True)
    return SymCache(
        starts=starts[:, 0].astype(np.uint64) + np.uint64(base),
        first_row=first_row,
        locations=locations,
        names=_strings(converted, at, name_offsets),
        function_name=function_name,
        function_entry=functions[:, _FUNCTION_ENTRY].astype(np.uint64) + np.uint64(base),
        is_outermost=functions[:, _FUNCTION_ENTRY] != NONE,
        paths=list(map(_path, *(_strings(converted, at, files[:, column]) for column in range(3)))),
    )


def _strings(converted: Data, table_at: int, offsets: U32s) -> list[bytes]:
    """Each lies behind its length, in LEB128."""
    data = np.frombuffer(converted, np.uint8)
    starts, lengths = offsets.astype(np.int64) + table_at, np.zeros(len(offsets), np.int64)
    unfinished, shift = np.flatnonzero(offsets != NONE), 0
    while len(unfinished):
        byte = data[starts[unfinished]].astype(np.int64)
        lengths[unfinished] |= (byte & 0x7F) << shift
        starts[unfinished] += 1
        unfinished, shift = unfinished[byte >= 0x80], shift + 7
    return [
        bytes(converted[start:end]) for start, end in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
    ]


def _path(compiled_in: bytes, directory: bytes, name: bytes) -> bytes:
    if not name:
        return b""
    # DWARF 5 lists the compilation directory itself as directory 0.
    return posixpath.normpath(posixpath.join(b"" if directory == compiled_in else compiled_in, directory, name))
