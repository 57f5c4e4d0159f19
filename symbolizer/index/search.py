"""From addresses in many executables to their frames, in steps that a caller can put limits between."""

from typing import Any

from symbolizer.common.arrays import Numbering, Numbers
from symbolizer.index.functions import Functions
from symbolizer.index.short_names import shorten
from symbolizer.index.tables import Tables
from symbolizer.reasons import NameStyle

_USUAL_FUNCTIONS = 4096  # room for more is made when it is needed: very many addresses share their functions


class NamesTooLarge(Exception):
    pass


class Search:
    """`addresses` is a buffer of 64-bit numbers, of which the first `counts[0]` lie in `tables[0]`, and so on.

    Making one finds only each address's depth.
    """

    def __init__(self, tables: list[Tables], counts: list[int], addresses: Any) -> None:
        self._runs: list[tuple[Tables, int, int]] = []
        self._rows, self.depths = Numbers(len(addresses)), Numbers(len(addresses))
        self._find_rows(tables, counts, addresses)

    def _find_rows(self, tables: list[Tables], counts: list[int], addresses: Any) -> None:
        first = 0
        for owner, count in zip(tables, counts, strict=True):
            self._runs.append((owner, first, first + count))
            owner.find_rows(addresses, self._rows, self.depths, first, first + count)
            first += count

    def read_frames(self) -> None:
        """The frames of address `i` lie from `firsts.items[i]` on, innermost first, in `function` and `lines`."""
        self.firsts, frames = Numbers(self.depths.size + 1), self.depths.total()
        self.function, self.lines = Numbers(frames), Numbers(frames)
        for tables, first, end in self._runs:
            self._read_run(tables, first, end)

    def _read_run(self, tables: Tables, first: int, end: int) -> None:
        firsts, depths, function, is_damaged = self.firsts, self.depths, self.function, False
        for at in range(first, end):
            tables.list_frames(self._rows.items[at], depths.items[at], function, firsts.items[at])
            firsts.items[at + 1] = firsts.items[at] + depths.items[at]
        for frame in range(firsts.items[first], firsts.items[end]):
            self.lines.items[frame] = tables.words[function.items[frame] + 1]
            function.items[frame] = tables.words[function.items[frame]]
            is_damaged |= function.items[frame] >= tables.functions
        if is_damaged:
            self._drop_damaged(tables, first, end)

    def _drop_damaged(self, tables: Tables, first: int, end: int) -> None:
        for at in range(first, end):
            start, depth = self.firsts.items[at], self.depths.items[at]
            for frame in range(start, start + depth):
                if self.function.items[frame] >= tables.functions:
                    self.depths.items[at] = 0

    def read_names(self, style: NameStyle, most_bytes: int) -> Functions:
        """The distinct functions, which `function` indexes from now on. Raises NamesTooLarge."""
        expected = min(self.depths.size, _USUAL_FUNCTIONS)
        names, rows, numbers = _Names(expected, NameStyle(style)), Numbering(expected), Numbers(0, expected)
        functions = names.functions
        for tables, first, end in self._runs:
            self._number_rows(rows, first, end)
            tables.fetch_functions(rows.seconds, numbers.size, rows.size)
            for row in range(numbers.size, rows.size):
                numbers.append(names.read_function(tables, first, rows.seconds[row]))
                if functions.strings.edges.items[functions.strings.size] > most_bytes:
                    raise NamesTooLarge
            for at in range(first, end):
                for frame in range(self.firsts.items[at], self.firsts.items[at] + self.depths.items[at]):
                    self.function.items[frame] = numbers.items[self.function.items[frame]]
        return functions

    def _number_rows(self, rows: Numbering, first: int, end: int) -> None:
        for at in range(first, end):
            for frame in range(self.firsts.items[at], self.firsts.items[at] + self.depths.items[at]):
                self.function.items[frame] = rows.number(first, self.function.items[frame])


class _Names:
    def __init__(self, expected: int, style: NameStyle) -> None:
        self.functions = Functions(expected)
        self._is_mangled, self._is_short = style is NameStyle.NONE, style is NameStyle.SHORT
        self._files, self._string_of_file = Numbering(expected // 4), Numbers()  # many functions share a long path

    def read_function(self, tables: Tables, run: int, row: int) -> int:
        """Its number in `functions`. `run` tells one index's rows from another's."""
        strings = self.functions.strings
        name = system_name = tables.add_string(row, 1, strings)
        if not self._is_mangled and tables.string_key(row, 0) != tables.string_key(row, 1):
            name = tables.add_string(row, 0, strings)
        if self._is_short:
            name = strings.add(shorten(strings.text(name), strings.text(system_name)))
        file = self._files.number(run, tables.string_key(row, 2))
        if file == self._string_of_file.size:
            self._string_of_file.append(tables.add_string(row, 2, strings))
        return self.functions.number(name, system_name, self._string_of_file.items[file], tables.start_line(row))
