"""The index file: a header, five little-endian u32 tables, the strings, and a short JSON description.

An address belongs to the last row that starts at or before it. A row holds its innermost frame and points at its
callers, which lie side by side, so that any batch of addresses is answered by one search and four gathers. All rows
of one inlined call share those callers.
"""

import json
import struct
from dataclasses import dataclass
from typing import NamedTuple

from symbolizer.executables import ExecutableId
from symbolizer.reasons import Quality

# Raise this whenever the layout changes or the builder would give another answer: indexes are keyed by it.
BUILDER_VERSION = 4
MAGIC = b"OTLPSYMX"

# Magic, builder version, CRC-32 of what follows the header, the counts of rows, callers, functions and unwind
# ranges, and the sizes of the strings and the description.
HEADER = struct.Struct("<8sII6Q")

# The tables follow in this order: row starts (one column), rows, callers, functions, unwind ranges.
ROW_FUNCTION, ROW_LINE, ROW_FIRST_CALLER, ROW_DEPTH = range(ROW_COLUMNS := 4)  # depth 0 marks a gap
CALLER_FUNCTION, CALLER_LINE = range(CALLER_COLUMNS := 2)  # innermost caller first
FUNCTION_COLUMNS = 7  # offset of name, system name and file; length of the same three; start line
RANGE_EDGES = 2  # the start and the end of each `.eh_frame` range, in one ascending column; they have no names

MAX_DEPTH = 1024
LONGEST_STRING = 4096  # bytes
MAX_OFFSET = 0xFFFF_FFFF  # row starts are 32-bit offsets from `Image.base`


class CorruptIndex(Exception):
    """The file is not a whole index of this builder version. Build it again."""


class Segment(NamedTuple):
    """Where code lies: an executable PT_LOAD, or a code section of a file that has none."""

    address: int
    size: int
    file_offset: int | None  # None when only a debug file was seen: its offsets are not the executable's


class Load(NamedTuple):
    """A PT_LOAD, as the file at hand gives it. A debug file's `file_offset` and `file_size` may be its own."""

    address: int
    size: int  # in memory
    file_offset: int
    file_size: int
    flags: int  # 1 execute, 2 write, 4 read
    alignment: int


@dataclass(frozen=True)
class Image:
    """What the index knows of the executable as a whole."""

    ids: ExecutableId
    quality: Quality
    machine: str  # EM_X86_64, EM_AARCH64
    relocatable: bool  # false for ET_EXEC, whose runtime addresses are ELF addresses
    base: int  # the lowest executable address
    segments: tuple[Segment, ...]
    notes: tuple[str, ...] = ()  # what was unusable or missing, in sentences for an operator
    # Every PT_LOAD, code or not. A kernel module and an agent's extract have none: nothing then tells how the file
    # is mapped, and `segments` can only confirm ELF addresses.
    loads: tuple[Load, ...] = ()
    kernel_base: int | None = None  # what a kernel frame's address counts from; None unless a vmlinux or a module
    line_share: float | None = None  # of the program's own code, the share that has lines, from 0 to 1
    memory_for_lines: int | None = None  # about how many bytes a build needs, if DWARF was left out for lack of memory

    def to_json(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Image":
        fields = json.loads(text)
        return cls(
            ExecutableId(*map(str, fields["ids"])),
            Quality(fields["quality"]),
            str(fields["machine"]),
            bool(fields["relocatable"]),
            int(fields["base"]) % 2**64,
            tuple(Segment(int(a), int(s), None if o is None else int(o)) for a, s, o in fields["segments"]),
            tuple(map(str, fields["notes"])),
            tuple(Load(*map(int, load)) for load in fields["loads"]),
            None if fields["kernel_base"] is None else int(fields["kernel_base"]) % 2**64,
            None if fields["line_share"] is None else float(fields["line_share"]),
            None if fields["memory_for_lines"] is None else int(fields["memory_for_lines"]),
        )
