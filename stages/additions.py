"""New entries for the function and string tables. An equal entry is reused, and nothing that is in use moves."""

from stages.dangling import dangling_strings
from stages.decode import Batch
from stages.frames import Frames
from stages.otlp.dictionary import Dictionary, Table
from stages.otlp.schema import tag_of
from stages.wire.writer import Writer
from symbolizer.common.arrays import Numbers
from symbolizer.index.functions import Functions

_FUNCTIONS, _STRINGS = tag_of("ProfilesDictionary.function_table"), tag_of("ProfilesDictionary.string_table")
_NAME, _SYSTEM_NAME = tag_of("Function.name_strindex"), tag_of("Function.system_name_strindex")
_FILE, _START_LINE = tag_of("Function.filename_strindex"), tag_of("Function.start_line")
_LOW_32_BITS = 2**32 - 1


class Additions:
    def __init__(self, batch: Batch, ours: Functions, improved: bytearray) -> None:
        """`improved` marks the locations whose lines are replaced."""
        self._ours, self._texts, self._sent_functions = ours, ours.strings.joined(), batch.dictionary.functions
        self._strings, self._string_count = (
            Writer(len(self._texts) + 3 * ours.strings.size),
            batch.dictionary.strings.size,
        )
        # An entry of ours at a dangling index would lend somebody else's frame our name. Index 0 means "not set".
        self._no_functions = {0, *batch.dangling_functions}
        self._no_strings = {0, *dangling_strings(batch.message, batch.dictionary)}
        # Each of these holds a number plus 1, or 0 for none.
        self._index_of_function, self._index_of_string = Numbers(ours.keys.size), Numbers(ours.strings.size)
        self._our_string = Numbers(self._string_count)
        self._our_function = Numbers(self._sent_functions.size, self._sent_functions.size + ours.keys.size)
        self._match_strings(batch.message, batch.dictionary.strings)
        self._match_functions(batch.dictionary)
        self._free, self._reused = Numbers(), 0
        self._find_free_places(batch.frames, improved)

    def function_index(self, ours: int) -> int:
        """Only a function that is asked for is added."""
        if not self._index_of_function.items[ours]:
            index = self._next_place()
            self._index_of_function.items[ours], self._our_function.items[index] = index + 1, ours + 1
        return self._index_of_function.items[ours] - 1

    def tables(self) -> tuple[memoryview, memoryview]:
        """The strings to append, and the whole function table. Call it last."""
        writer = Writer(24 * self._our_function.size)
        for index in range(self._our_function.size):
            if ours := self._our_function.items[index]:
                self._write_function(writer, ours - 1)
            else:
                entry = self._sent_functions.entry(index)
                writer.part(_FUNCTIONS, entry.data, entry.at, entry.end)
        return self._strings.written(), writer.written()

    def _next_place(self) -> int:
        if self._reused < self._free.size:
            self._reused += 1
            return self._free.items[self._reused - 1]
        while _is_forbidden(self._our_function.size, self._no_functions):
            self._our_function.append(0)
        self._our_function.append(0)
        return self._our_function.size - 1

    def _write_function(self, writer: Writer, ours: int) -> None:
        opened = writer.begin(_FUNCTIONS)
        writer.number(_NAME, self._string_index(self._ours.field(ours, 0)))
        writer.number(_SYSTEM_NAME, self._string_index(self._ours.field(ours, 1)))
        writer.number(_FILE, self._string_index(self._ours.field(ours, 2)))
        writer.number(_START_LINE, self._ours.field(ours, 3))
        writer.end(opened)

    def _string_index(self, ours: int) -> int:
        if not self._index_of_string.items[ours]:
            while _is_forbidden(self._string_count, self._no_strings):
                self._strings.text(_STRINGS, b"")
                self._string_count += 1
            self._string_count += 1
            self._index_of_string.items[ours] = self._string_count
            edges = self._ours.strings.edges
            self._strings.part(_STRINGS, self._texts, edges.items[ours], edges.items[ours + 1])
        return self._index_of_string.items[ours] - 1

    def _find_free_places(self, frames: Frames, improved: bytearray) -> None:
        """The functions that only replaced lines refer to, unless they equal one of ours."""
        replaced = Numbers(self._sent_functions.size)
        for ours in range(self._index_of_function.size):
            if index := self._index_of_function.items[ours]:
                replaced.items[index - 1] = frames.lines_of_function.items[index - 1]  # so it is never reached
        for location in range(frames.size):
            if improved[location] and 0 < (index := frames.function.items[location]) < replaced.size:
                replaced.items[index] += 1
                if replaced.items[index] == frames.lines_of_function.items[index]:
                    self._free.append(index)

    def _match_strings(self, message: bytes, table: Table) -> None:
        for index in range(table.size):
            entry = table.entry(index)
            if index or entry.at == entry.end:  # real data at index 0 reads as "not set", so nothing may match it
                self._our_string.items[index] = ours = self._ours.strings.find(message, entry.at, entry.end - entry.at)
                if ours and not self._index_of_string.items[ours - 1]:
                    self._index_of_string.items[ours - 1] = index + 1

    def _match_functions(self, dictionary: Dictionary) -> None:
        for index in range(dictionary.functions.size):
            self._match_function(index, dictionary)

    def _match_function(self, index: int, dictionary: Dictionary) -> None:
        name, system_name, file, start_line = dictionary.function_fields(index)
        name, system_name, file = self._as_ours(name), self._as_ours(system_name), self._as_ours(file)
        if index and name and system_name and file and start_line <= _LOW_32_BITS:
            ours = self._ours.find(name - 1, system_name - 1, file - 1, start_line)
            if ours and not self._index_of_function.items[ours - 1]:
                self._index_of_function.items[ours - 1] = index + 1

    def _as_ours(self, index: int) -> int:
        index &= _LOW_32_BITS  # as `Reader.index` does
        if index < self._our_string.size:
            return self._our_string.items[index]
        self._no_strings.add(index)
        return 0


def _is_forbidden(index: int, forbidden: set[int]) -> bool:
    return (index == 0 or len(forbidden) > 1) and index in forbidden  # mostly only 0 is, which spares the lookup
