"""Finds the string indices of a batch that point past its string table, where we are about to append names."""

from stages.errors import MalformedBatch
from stages.otlp.dictionary import TABLE_NAMES, Dictionary, Table
from stages.otlp.messages import Current
from stages.otlp.schema import tag_of
from stages.otlp.shapes import MAX_DEPTH, Shape, shape_of
from stages.wire.reader import Reader

_STRING_TABLE, _MAX_DEPTH = TABLE_NAMES.index("string") + 1, MAX_DEPTH
_RESOURCES, _DICTIONARY = tag_of("ProfilesData.resource_profiles"), tag_of("ProfilesData.dictionary")


def dangling_strings(message: bytes, dictionary: Dictionary) -> set[int]:
    """All but the functions', which the caller reads anyway."""
    finder, whole, shape = _Finder(dictionary.strings.size), Reader(message), shape_of(Current)
    while whole.find(_RESOURCES):
        finder.search(whole.inside(), _inner(shape, _RESOURCES))
    for table in dictionary.mappings, dictionary.attributes:
        finder.search_table(table, _inner(_inner(shape, _DICTIONARY), table.tag))
    return finder.found


def _inner(shape: Shape, tag: int) -> Shape:
    inner = shape.field(tag).inner
    assert inner is not None
    return inner


class _Finder:
    def __init__(self, strings: int) -> None:
        self.found: set[int] = set()
        self._strings = strings

    def search_table(self, table: Table, shape: Shape) -> None:
        for index in range(table.size):
            self.search(table.entry(index), shape)

    def search(self, message: Reader, shape: Shape) -> None:
        try:  # noqa: SIM105 (compiled, `suppress` costs more than the walk)
            self._walk(message, shape, 0)
        except MalformedBatch:
            pass  # naming does not need this part, and no reader gets past the damage

    def _walk(self, message: Reader, shape: Shape, depth: int) -> None:
        while message.next():
            field = shape.field(message.tag)
            if field.table == _STRING_TABLE and message.index() >= self._strings:
                self.found.add(message.index())
            elif field.inner is not None and field.inner.holds_strings and depth < _MAX_DEPTH:
                self._walk(message.inside(), field.inner, depth + 1)
