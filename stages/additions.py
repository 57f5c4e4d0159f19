"""New entries for the function and string tables. An equal entry is reused, and nothing that is there moves."""

from stages.decode import Batch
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
    """`functions` and `strings` are to be appended to the dictionary."""

    def __init__(self, batch: Batch, ours: Functions) -> None:
        self._ours, self._texts = ours, ours.strings.joined()
        self.functions, self.strings = Writer(16 * ours.keys.size), Writer(len(self._texts) + 3 * ours.strings.size)
        self._function_count, self._string_count = batch.dictionary.functions.size, batch.dictionary.strings.size
        # An entry of ours at a dangling index would lend somebody else's frame our name. Index 0 means "not set".
        self._no_functions, self._no_strings = {0, *batch.dangling_functions}, {0}
        # Each of these holds a number plus 1, or 0 for none.
        self._index_of_function, self._index_of_string = Numbers(ours.keys.size), Numbers(ours.strings.size)
        self._our_string = Numbers(self._string_count)
        self._match_strings(batch.message, batch.dictionary.strings)
        self._match_functions(batch.dictionary)

    def function_index(self, ours: int) -> int:
        """Only a function that is asked for is added."""
        if not self._index_of_function.items[ours]:
            writer = self.functions
            self._function_count = _skip(writer, _FUNCTIONS, self._function_count, self._no_functions) + 1
            self._index_of_function.items[ours] = self._function_count
            opened = writer.begin(_FUNCTIONS)
            writer.number(_NAME, self._string_index(self._ours.field(ours, 0)))
            writer.number(_SYSTEM_NAME, self._string_index(self._ours.field(ours, 1)))
            writer.number(_FILE, self._string_index(self._ours.field(ours, 2)))
            writer.number(_START_LINE, self._ours.field(ours, 3))
            writer.end(opened)
        return self._index_of_function.items[ours] - 1

    def _string_index(self, ours: int) -> int:
        if not self._index_of_string.items[ours]:
            self._string_count = _skip(self.strings, _STRINGS, self._string_count, self._no_strings) + 1
            self._index_of_string.items[ours] = self._string_count
            edges = self._ours.strings.edges
            self.strings.part(_STRINGS, self._texts, edges.items[ours], edges.items[ours + 1])
        return self._index_of_string.items[ours] - 1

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


def _skip(writer: Writer, tag: int, index: int, forbidden: set[int]) -> int:
    """The next index that is allowed. Those before it get empty entries."""
    while (index == 0 or len(forbidden) > 1) and index in forbidden:
        writer.text(tag, b"")
        index += 1
    return index
