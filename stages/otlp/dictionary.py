"""Where each entry of a batch's dictionary lies. An entry is read only when somebody asks for it."""

from stages.errors import MalformedBatch
from stages.otlp.schema import tag_of
from stages.wire.reader import Reader
from symbolizer.common.arrays import Numbers

TABLE_NAMES = "mapping", "location", "function", "link", "string", "attribute", "stack"
_TAGS = [tag_of(f"ProfilesDictionary.{name}_table") for name in TABLE_NAMES]
_DICTIONARY = tag_of("ProfilesData.dictionary")
_NAME, _SYSTEM_NAME, _FILE = (tag_of(f"Function.{name}_strindex") for name in ("name", "system_name", "filename"))
_START_LINE = tag_of("Function.start_line")
_LOW_32_BITS = 2**32 - 1


class Table:
    """Any index may dangle, and then its entry is empty."""

    def __init__(self, message: bytes, tag: int) -> None:
        self._message, self._edges, self.tag, self.size = Reader(message), Numbers(), tag, 0

    def add(self, field: Reader) -> None:
        self._edges.append(field.value_at)
        self._edges.append(field.at)
        self.size += 1

    def entry(self, index: int) -> Reader:
        """It lasts until this table is asked for another."""
        if index >= self.size:
            return self._message.between(0, 0)
        return self._message.between(self._edges.items[2 * index], self._edges.items[2 * index + 1])

    def text(self, index: int) -> bytes:
        return self.entry(index).head(_LOW_32_BITS)


class Dictionary:
    def __init__(self, message: bytes) -> None:
        """Raises MalformedBatch."""
        if len(message) > _LOW_32_BITS:
            raise MalformedBatch("it is larger than protobuf allows")
        whole = Reader(message)
        self.tables = [Table(message, tag) for tag in _TAGS]
        self.mappings, self.locations, self.functions, self.links, self.strings, self.attributes, self.stacks = (
            self.tables
        )
        while whole.find(_DICTIONARY):  # there may be several, which protobuf merges
            self._add_entries(whole.inside())

    def function_fields(self, index: int) -> tuple[int, int, int, int]:
        """The string indices of its name, system name and file, and its start line, all as they were sent."""
        function = self.functions.entry(index)
        name = system_name = file = start_line = 0
        while function.next():
            if function.tag == _NAME:
                name = function.value
            elif function.tag == _SYSTEM_NAME:
                system_name = function.value
            elif function.tag == _FILE:
                file = function.value
            elif function.tag == _START_LINE:
                start_line = function.value
        return name, system_name, file, start_line

    def _add_entries(self, entries: Reader) -> None:
        while entries.next():
            if entries.tag >> 3 <= len(self.tables):
                table = self.tables[(entries.tag >> 3) - 1]
                if entries.tag == table.tag:
                    table.add(entries)
