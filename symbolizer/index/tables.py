"""The tables of one mapped index. A damaged entry names nothing, and never leads out of the file."""

import mmap
from typing import Any

from symbolizer.common.arrays import Numbers
from symbolizer.common.strings import Strings
from symbolizer.index import layout

_ROW_COLUMNS, _CALLER_COLUMNS, _FUNCTION_COLUMNS = layout.ROW_COLUMNS, layout.CALLER_COLUMNS, layout.FUNCTION_COLUMNS
_FIRST_CALLER, _DEPTH = layout.ROW_FIRST_CALLER, layout.ROW_DEPTH
_MAX_DEPTH, _LONGEST_STRING = layout.MAX_DEPTH, layout.LONGEST_STRING
_SIZES, _START_LINE = 3, 6  # columns of a function
_ALL_BITS = 2**64 - 1


class Tables:
    """Positions count 32-bit words from the end of the header.

    Most reads miss the processor's cache. So a method takes the items from `first` to `end` through one step at a time,
    in loops without branches, which lets those reads overlap.
    """

    def __init__(self, memory: mmap.mmap, base: int, counts: tuple[int, ...]) -> None:
        """`counts` are the header's: rows, callers, functions, unwind ranges and bytes of strings."""
        self._base, (self._rows, self._callers, self.functions, self._ranges, self._string_bytes) = base, counts
        self._callers_at = self._rows + _ROW_COLUMNS * self._rows
        self._functions_at = self._callers_at + _CALLER_COLUMNS * self._callers
        self._ranges_at = self._functions_at + _FUNCTION_COLUMNS * self.functions
        self._memory = memory
        self._strings_at = layout.HEADER.size + 4 * (self._ranges_at + layout.RANGE_EDGES * self._ranges)
        self.words = memoryview(memory)[layout.HEADER.size : self._strings_at].cast("I")
        self._strings = memoryview(memory)[self._strings_at :]  # the description follows them, so this is never empty

    def find_rows(self, addresses: Any, rows: Numbers, depths: Numbers, first: int, end: int) -> None:
        """For each ELF address, the position of its row and how many frames that has. `rows` must be zeros."""
        self._search(addresses, rows, first, end, 0, self._rows)
        for at in range(first, end):
            rows.items[at] = self._rows + _ROW_COLUMNS * rows.items[at]
            depths.items[at] = self.words[rows.items[at] + _DEPTH]
        for at in range(first, end):
            depth = depths.items[at]
            has_callers = (depth < 2) | (self.words[rows.items[at] + _FIRST_CALLER] + depth <= self._callers + 1)
            depths.items[at] = depth * ((depth <= _MAX_DEPTH) & has_callers)

    def list_frames(self, row: int, depth: int, frames: Numbers, at: int) -> None:
        """From `at` on, the position of each frame's function, which its line follows. The innermost comes first."""
        callers = self._callers_at + _CALLER_COLUMNS * self.words[row + _FIRST_CALLER]
        for level in range(depth):
            frames.items[at + level] = callers + _CALLER_COLUMNS * (level - 1) if level else row

    def fetch_functions(self, functions: Any, first: int, end: int) -> int:
        """Brings the records and the names of these functions into the cache. The result means nothing."""
        total = 0
        for at in range(first, end):
            record = self._functions_at + _FUNCTION_COLUMNS * functions[at]
            total += self.words[record] + self.words[record + _START_LINE]
        for at in range(first, end):
            for column in range(2):
                start, size = self._span(functions[at], column)
                total += self._strings[start] + self._strings[start + size // 2] + self._strings[start + size]
        return total

    def start_line(self, function: int) -> int:
        return self.words[self._functions_at + _FUNCTION_COLUMNS * function + _START_LINE]

    def string_key(self, function: int, column: int) -> int:
        """Equal keys mean equal strings."""
        start, size = self._span(function, column)
        return start << 32 | size

    def add_string(self, function: int, column: int, strings: Strings) -> int:
        """The number of its name (0), system name (1) or file (2)."""
        start, size = self._span(function, column)
        return strings.number(self._strings, start, size)

    def is_named(self, address: int) -> bool:
        return self.words[self._rows + _ROW_COLUMNS * self._search_one(address, 0, self._rows) + _DEPTH] > 0

    def names_at(self, address: int) -> list[tuple[bytes, bytes]]:
        """The name and the system name of each frame at an ELF address, innermost first."""
        row = self._rows + _ROW_COLUMNS * self._search_one(address, 0, self._rows)
        depth, first_caller = self.words[row + _DEPTH], self.words[row + _FIRST_CALLER]
        if depth > _MAX_DEPTH or (depth > 1 and first_caller + depth > self._callers + 1):
            return []
        names = []
        for level in range(depth):
            function = self.words[self._callers_at + _CALLER_COLUMNS * (first_caller + level - 1) if level else row]
            if function >= self.functions:
                return []
            names.append((self._text(function, 0), self._text(function, 1)))
        return names

    def outermost_names(self, address: int) -> tuple[bytes, bytes] | None:
        names = self.names_at(address)
        return names.pop() if names else None

    def function_start(self, address: int) -> int | None:
        """The start of the `.eh_frame` range that holds an ELF address. It needs no name to be known."""
        if self._ranges == 0 or address < self._base:
            return None
        edge = self._search_one(address, self._ranges_at, 2 * self._ranges)
        start = self._base + self.words[self._ranges_at + edge]
        return start if edge % 2 == 0 and start <= address else None

    def _span(self, function: int, column: int) -> tuple[int, int]:
        at = self._functions_at + _FUNCTION_COLUMNS * function + column
        start = min(self.words[at], self._string_bytes)
        return start, min(self.words[at + _SIZES], self._string_bytes - start, _LONGEST_STRING)

    def _text(self, function: int, column: int) -> bytes:
        start, size = self._span(function, column)
        return self._memory[self._strings_at + start : self._strings_at + start + size]

    def _search_one(self, address: int, column: int, count: int) -> int:
        found, offset = 0, (address - self._base) & _ALL_BITS
        while count > 1:
            found += count // 2 * (self.words[column + found + count // 2] <= offset)
            count -= count // 2
        return found

    def _search(self, addresses: Any, found: Numbers, first: int, end: int, column: int, count: int) -> None:
        """`_search_one` for many: the last of `count` words that is at or before each address.

        An address below the base wraps around, so it too ends in the last row, which is a gap.
        """
        positions, words, base = found.items, self.words, self._base
        while count > 1:
            half = count // 2
            for at in range(first, end):
                positions[at] += half * (words[column + positions[at] + half] <= (addresses[at] - base) & _ALL_BITS)
            count -= half
