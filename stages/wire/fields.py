"""A message's fields as Python objects, for code that looks at few of them."""

from collections.abc import Iterable, Iterator
from typing import Any

from stages.wire.reader import LEN, VARINT, Reader
from stages.wire.writer import Writer

_LEN = LEN


def fields(data: bytes) -> Iterator[tuple[int, int, Any]]:
    """`(number, wire type, value)` of each field. A varint's value is an int, and any other's is bytes."""
    message = Reader(data)
    while message.next():
        yield message.tag >> 3, message.tag & 7, message.value if message.tag & 7 == VARINT else message.text()


def children(data: bytes, number: int) -> Iterator[bytes]:
    """The nested messages or strings in one field."""
    message = Reader(data)
    while message.find(number << 3 | LEN):
        yield message.text()


def has_field(data: bytes, *path: int, wire_type: int = LEN) -> bool:
    """Whether a field lies at this path of field numbers. A varint of 0 counts as absent."""
    return _has(Reader(data), path, 0, path[len(path) - 1] << 3 | wire_type)


def _has(message: Reader, path: tuple[int, ...], depth: int, tag: int) -> bool:
    if depth + 1 == len(path):
        while message.find(tag):
            if tag & 7 == _LEN or message.value:
                return True
        return False
    number = path[depth]
    while message.find(number << 3 | _LEN):
        if _has(message.inside(), path, depth + 1, tag):
            return True
    return False


def numbers(varints: bytes) -> Iterator[int]:
    elements = Reader(varints)
    while elements.next_number():
        yield elements.value


def packed(values: Iterable[int]) -> bytes:
    writer = Writer()
    for value in values:
        writer.varint(value)
    return writer.take()
