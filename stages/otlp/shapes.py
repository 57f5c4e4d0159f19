"""What each field of a message is, taken from its descriptor. The walks over whole batches are driven by this."""

from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from stages.otlp.dictionary import TABLE_NAMES
from stages.wire.reader import LEN, VARINT

MAX_DEPTH = 100  # of nested messages: protobuf's own limit, in Python, C++ and Java
_TAGS = 128  # no field of OTLP or pprof has a larger one
_STRINGS = TABLE_NAMES.index("string") + 1
_NOT_NUMBERS = FieldDescriptor.TYPE_MESSAGE, FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES


class Field:
    """What a tag means. A field that the schema lacks is nothing of this."""

    def __init__(self) -> None:
        self.inner: Shape | None = None  # if it is a message
        self.is_entry = False  # a message or a string in a list
        self.is_packed_varints = self.is_packed_words = False
        self.table = 0  # for an index, the number of the dictionary's table that it points into


class Shape:
    def __init__(self, name: str) -> None:
        self.name, self.fields = name, [_UNKNOWN] * _TAGS
        self.holds_values = name == "AnyValue"  # at any depth; only values can nest without end
        self.holds_strings = False  # indices into the string table, at any depth

    def field(self, tag: int) -> Field:
        return self.fields[tag if tag < _TAGS else 0]


_UNKNOWN = Field()


@cache
def shape_of(message_class: Any) -> Shape:
    shapes: dict[str, Shape] = {}
    outermost = _describe(message_class.DESCRIPTOR, shapes)
    for _ in shapes:  # values hold one another, so this takes several rounds to spread
        for shape in shapes.values():
            shape.holds_values |= any(field.inner and field.inner.holds_values for field in shape.fields)
            shape.holds_strings |= any(f.inner.holds_strings if f.inner else f.table == _STRINGS for f in shape.fields)
    return outermost


def _describe(descriptor: Any, shapes: dict[str, Shape]) -> Shape:
    if descriptor.name in shapes:
        return shapes[descriptor.name]
    shape = shapes[descriptor.name] = Shape(descriptor.name)
    for declared in descriptor.fields:
        with_length = shape.fields[declared.number << 3 | LEN] = Field()
        if declared.type in _NOT_NUMBERS:
            with_length.is_entry = declared.is_repeated
            with_length.inner = declared.message_type and _describe(declared.message_type, shapes)
        elif declared.type == FieldDescriptor.TYPE_FIXED64:
            with_length.is_packed_words = declared.is_repeated
        else:
            single = shape.fields[declared.number << 3 | VARINT] = Field()
            single.table = _table_of(declared.name)
            with_length.is_packed_varints, with_length.table = declared.is_repeated, declared.is_repeated * single.table
    return shape


def _table_of(name: str) -> int:
    """OTLP's names tell: `filename_strindex`, `stack_index`, `attribute_indices`."""
    table, _, ending = name.rpartition("_")
    if ending in ("strindex", "strindices"):
        return _STRINGS
    return TABLE_NAMES.index(table) + 1 if ending in ("index", "indices") else 0
