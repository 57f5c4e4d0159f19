"""Gives a batch a dictionary of only the entries that it uses."""

from stages.otlp.checks import TooDeep
from stages.otlp.dictionary import TABLE_NAMES, Dictionary, Table
from stages.otlp.schema import tag_of
from stages.otlp.shapes import MAX_DEPTH, Field, Shape
from stages.wire.reader import Reader
from stages.wire.writer import Writer
from symbolizer.common.arrays import Numbers

_DICTIONARY = tag_of("ProfilesData.dictionary")
_MAX_DEPTH, _LOW_32_BITS = MAX_DEPTH, 2**32 - 1
_DICTIONARY_FOR_A_BYTE = 4  # of samples, as a rule
# Each table is copied after everything that can refer to it.
_ORDER = [
    TABLE_NAMES.index(name) for name in ("link", "stack", "location", "function", "mapping", "attribute", "string")
]


def with_dictionary(resources: bytes, source: Dictionary, shape: Shape) -> bytes:
    """`resources` is a batch of this shape whose indices refer to `source`. Raises MalformedBatch."""
    pruner, batch, dictionary = _Pruner(source), Writer(len(resources)), Writer(_DICTIONARY_FOR_A_BYTE * len(resources))
    pruner.copy(batch, Reader(resources), shape, 0)
    for position in _ORDER:
        pruner.copy_table(dictionary, position, shape.field(_DICTIONARY))
    batch.varint(_DICTIONARY)
    batch.varint(dictionary.size)
    return b"".join([batch.written(), dictionary.written()])


class _Renumbering:
    """From old indices of one table to new ones, which are given out on first use. Entry 0 stays entry 0."""

    def __init__(self, table: Table) -> None:
        self.table, self.used, self._new = table, Numbers(min(table.size, 1)), Numbers(table.size)

    def new_index(self, index: int) -> int:
        if not 0 < index < self.table.size:
            return index  # the table only shrinks, so this still dangles, and gains no other entry's meaning
        if not self._new.items[index]:
            self._new.items[index] = self.used.size
            self.used.append(index)
        return self._new.items[index]


class _Pruner:
    def __init__(self, source: Dictionary) -> None:
        self._tables = [_Renumbering(table) for table in source.tables]
        self._indices = Numbers()

    def copy(self, writer: Writer, message: Reader, shape: Shape, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise TooDeep
        copied = message.at
        while message.next():
            field = shape.field(message.tag)
            if field.inner is None and not field.table:
                continue
            if copied < message.start:
                writer.copy(message.data, copied, message.start)
            copied = message.at
            if field.inner is not None:
                opened = writer.begin(message.tag)
                self.copy(writer, message.inside(), field.inner, depth + 1)
                writer.end(opened)
            elif field.is_packed_varints:
                indices, table = self._indices, self._tables[field.table - 1]
                message.read_indices(indices)
                for at in range(indices.size):
                    indices.items[at] = table.new_index(indices.items[at])
                writer.packed(message.tag, indices)
            else:
                table = self._tables[field.table - 1]
                writer.varints(message.tag, table.new_index(message.value & _LOW_32_BITS))
        if copied < message.at:
            writer.copy(message.data, copied, message.at)

    def copy_table(self, writer: Writer, position: int, dictionary: Field) -> None:
        table = self._tables[position]
        assert dictionary.inner is not None
        shape = dictionary.inner.field(table.table.tag).inner
        for at in range(table.used.size):
            entry = table.table.entry(table.used.items[at])
            if shape is None:  # a string
                writer.part(table.table.tag, entry.data, entry.at, entry.end)
            else:
                opened = writer.begin(table.table.tag)
                self.copy(writer, entry, shape, 2)
                writer.end(opened)
