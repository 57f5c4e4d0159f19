"""Writes protobuf."""

from stages.wire.reader import MAX_VARINT_BYTES, Reader
from symbolizer.common.arrays import Numbers

_LONGEST_VARINT = MAX_VARINT_BYTES
_LONG_COPY = 4096  # bytes, from which a slice is quicker than a loop


class Writer:
    def __init__(self, room: int = 256) -> None:
        self._buffer, self._room, self.size = bytearray(room), room, 0

    def varint(self, value: int) -> None:
        self._make_room(_LONGEST_VARINT)
        self.size = self._put_varint(self.size, value)

    def varints(self, first: int, second: int) -> None:
        self._make_room(2 * _LONGEST_VARINT)
        self.size = self._put_varint(self._put_varint(self.size, first), second)

    def number(self, tag: int, value: int) -> None:
        """A zero is left out, as protobuf does."""
        if value:
            self.varints(tag, value)

    def packed(self, tag: int, numbers: Numbers) -> None:
        opened = at = self.begin(tag)
        self._make_room(_LONGEST_VARINT // 2 * numbers.size)  # they have 32 bits
        for position in range(numbers.size):
            at = self._put_varint(at, numbers.items[position])
        self.size = at
        self.end(opened)

    def pair(self, tag: int, first_tag: int, first: int, second_tag: int, second: int) -> None:
        """A nested message of two numbers, which is always short."""
        self._make_room(6 * _LONGEST_VARINT)
        opened = at = self._put_varint(self.size, tag) + 1
        if first:
            at = self._put_varint(self._put_varint(at, first_tag), first)
        if second:
            at = self._put_varint(self._put_varint(at, second_tag), second)
        self._put_varint(opened - 1, at - opened)
        self.size = at

    def text(self, tag: int, value: bytes) -> None:
        self.part(tag, value, 0, len(value))

    def part(self, tag: int, data: bytes, start: int, end: int) -> None:
        """A field that holds `data[start:end]`."""
        self.varints(tag, end - start)
        self.copy(data, start, end)

    def field(self, field: Reader) -> None:
        """The reader's current field, as the bytes that it came in."""
        self.copy(field.data, field.start, field.at)

    def begin(self, tag: int) -> int:
        """Opens a nested message. Give the result to `end`."""
        self._make_room(_LONGEST_VARINT + 1)
        self.size = self._put_varint(self.size, tag) + 1
        return self.size

    def end(self, start: int) -> None:
        if not 0 < start <= self.size:
            raise IndexError("no message begins there")
        length, more = self.size - start, 0
        while length >> 7 * (more + 1):
            more += 1
        if more:  # `begin` left one byte for the length
            self._move(start, more)
        self._put_varint(start - 1, length)

    def copy(self, data: bytes, start: int, end: int) -> None:
        if not start <= end <= len(data):
            raise IndexError("the range is outside the data")
        size, at = end - start, self.size
        self._make_room(size)
        self.size += size
        if size > _LONG_COPY:
            memoryview(self._buffer)[at : at + size] = memoryview(data)[start:end]
        else:
            source, target = data, self._buffer  # compiled, these are pointers: both ranges were checked above
            for offset in range(size):
                target[at + offset] = source[start + offset]

    def written(self) -> memoryview:
        return memoryview(self._buffer)[: self.size]

    def take(self) -> bytes:
        """What was written. The writer is then empty."""
        source, size, self.size = self._buffer, self.size, 0
        return b"" + source[:size]  # compiled, the slice is bytes already, and a call of `bytes` would cost far more

    def _move(self, start: int, distance: int) -> None:
        size, spare = self.size - start, self.size + distance
        self._make_room(distance + min(size, _LONG_COPY))
        if size > _LONG_COPY:
            whole = memoryview(self._buffer)
            whole[start + distance : spare] = whole[start : self.size]
        else:  # there and back, since only loops without overlap become vector code
            target = self._buffer
            for offset in range(size):
                target[spare + offset] = target[start + offset]
            for offset in range(size):
                target[start + distance + offset] = target[spare + offset]
        self.size += distance

    def _put_varint(self, at: int, value: int) -> int:
        """The caller has made room."""
        target = self._buffer
        while value >= 0x80:
            target[at] = value & 0x7F | 0x80
            at, value = at + 1, value >> 7
        target[at] = value
        return at + 1

    def _make_room(self, size: int) -> None:
        if self.size + size > self._room:
            self._buffer += bytes(size + self.size // 2)
            self._room = len(self._buffer)
