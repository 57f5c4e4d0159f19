"""Every read of a batch's bytes goes through this class, which checks each against the end of its message."""

from stages.errors import MalformedBatch
from symbolizer.common.arrays import Numbers

_VARINT, _FIXED64, _LEN, _START_GROUP, _END_GROUP, _FIXED32 = range(6)  # C constants, which no other module can import
VARINT, FIXED64, LEN, FIXED32 = _VARINT, _FIXED64, _LEN, _FIXED32
MAX_VARINT_BYTES = 10
_LOW_32_BITS, _ALL_BITS = 2**32 - 1, 2**64 - 1


class Reader:
    """A cursor over the fields of one protobuf message. Any method may raise MalformedBatch.

    After `next`, the field is `data[start:at]`, and its value is `data[value_at:at]`.
    """

    def __init__(self, data: bytes) -> None:
        self.data, self.at, self.end = data, 0, len(data)
        self._bytes = data  # compiled, a pointer that only this class reads. `between` keeps `end` inside it
        self.tag = self.start = self.value_at = self.value = 0
        self._inner: Reader | None = None

    def next(self) -> bool:
        """Moves to the next field, if there is one. A group, which OTLP never uses, is one field."""
        if self.at >= self.end:
            return False
        self.start = at = self.at
        if self.end - at > 1:  # most fields have a tag of one byte, and a number or a length of one byte
            tag, second = self._bytes[at], self._bytes[at + 1]
            if tag >= 8 and (tag | second) < 0x80:
                if tag & 7 == _VARINT:
                    self.tag, self.value, self.value_at, self.at = tag, second, at + 1, at + 2
                    return True
                if tag & 7 == _LEN and second <= self.end - at - 2:
                    self.tag, self.value_at, self.at = tag, at + 2, at + 2 + second
                    return True
        self._read_field()
        if _START_GROUP <= self.tag & 7 <= _END_GROUP:
            self._skip_group()
        return True

    def find(self, tag: int) -> bool:
        """Moves to the next field with this tag, if there is one."""
        while self.next():
            if self.tag == tag:
                return True
        return False

    def inside(self) -> "Reader":
        """A reader of this field's value: a message, or the numbers of a repeated field. See `between`."""
        return self.between(self.value_at, self.at)

    def between(self, start: int, end: int) -> "Reader":
        """Every call gives the same object, moved. So be done with one part before you ask for the next."""
        if not start <= end <= len(self.data):
            raise IndexError("the range is outside the data")
        if self._inner is None:
            self._inner = Reader(self.data)
        self._inner.at, self._inner.end = start, end
        return self._inner

    def text(self) -> bytes:
        return self._slice(self.value_at, self.at)

    def head(self, most: int) -> bytes:
        """The first bytes of what is left, for a reader that stands for a string."""
        return self._slice(self.at, self.at + min(most, self.end - self.at))

    def tail(self, most: int) -> bytes:
        return self._slice(self.end - min(most, self.end - self.at), self.end)

    def number(self, tag: int) -> int:
        """The value of a varint field in what is left, or 0. That is still left afterwards."""
        at, value = self.at, 0
        while self.find(tag):
            value = self.value
        self.at = at
        return value

    def index(self) -> int:
        """This field as a position in a table. A negative one is out of range, like any other that dangles."""
        return self.value & _LOW_32_BITS

    def holds_numbers(self, packed_tag: int) -> bool:
        """A repeated number may be packed or not, and `inside` reads both."""
        return self.tag == packed_tag or self.tag == packed_tag - _LEN + _VARINT

    def next_number(self) -> bool:
        """Like `next`, for the numbers of a repeated field."""
        if self.at >= self.end:
            return False
        self.value = self.varint()
        return True

    def read_indices(self, indices: Numbers) -> None:
        """Puts this field's numbers in place of what `indices` holds, each as `index` reads it."""
        indices.resize(self.at - self.value_at)  # each takes a byte at least
        count, end = 0, self.end
        self.at, self.end = self.value_at, self.at
        while self.at < self.end:
            indices.items[count] = self.varint() & _LOW_32_BITS
            count += 1
        self.end = end
        indices.resize(count)

    def varint(self) -> int:
        value, shift, at = 0, 0, self.at
        if at < self.end and (byte := self._bytes[at]) < 0x80:  # as most are
            self.at = at + 1
            return byte
        while at < self.end and shift < 64:
            byte = self._bytes[at]
            value |= (byte & 0x7F) << shift
            at, shift = at + 1, shift + 7
            if byte < 0x80:
                self.at = at
                return value & _ALL_BITS
        raise _damage("a number is cut off or too long")

    def fixed(self, size: int) -> int:
        """The next little-endian number of up to 8 bytes, for formats that are not protobuf."""
        value, at = 0, self.at
        self.skip(size)
        for place in range(min(size, 8)):
            byte = self._bytes[at + place]
            value |= byte << 8 * place
        return value

    def skip(self, size: int) -> None:
        if self.at > self.end or size > self.end - self.at:
            raise _damage("a field is cut off")
        self.at += size

    def _slice(self, start: int, end: int) -> bytes:
        return self._bytes[start:end] if start < end <= len(self.data) else b""

    def _read_field(self) -> None:
        self.tag = self.varint()
        self.value_at, wire_type, size = self.at, self.tag & 7, 0
        if not 8 <= self.tag <= _LOW_32_BITS or wire_type > _FIXED32:
            raise _damage("a field has an invalid tag")
        if wire_type == _VARINT:
            self.value = self.varint()
        elif wire_type == _LEN:
            size = self.varint()
            self.value_at = self.at
        else:
            size = 8 if wire_type == _FIXED64 else 4 if wire_type == _FIXED32 else 0
        if size > self.end - self.at:
            raise _damage("a field is cut off")
        self.at += size

    def _skip_group(self) -> None:
        tag, value_at = self.tag, self.value_at
        open_groups = [tag]
        while open_groups:
            self._read_field()
            if self.tag & 7 == _START_GROUP:
                open_groups.append(self.tag)
            elif self.tag & 7 == _END_GROUP and self.tag != open_groups.pop() + 1:
                raise _damage("a group ends that never began")
        self.tag, self.value_at = tag, value_at


def _damage(what: str) -> MalformedBatch:
    return MalformedBatch(f"not OTLP protobuf: {what}")
