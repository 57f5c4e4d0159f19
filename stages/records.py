"""Reads a table of small protobuf messages as columns, with no Python object for each field."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stages.errors import MalformedBatch
from stages.wire import LEN, MAX_VARINT_BYTES, VARINT, field_spans
from symbolizer.columns import Bytes, Ints, Mask, Words, expand_ranges

PADDING = bytes(32)  # so that a wide read may run past the last record
_LOCK_STEP_ROUNDS = 32  # a record with more fields is finished alone
_END, _UNKNOWN_TAG = 0, 0xFF


class Records:
    """The records lie end to end in `data`, each followed by a zero byte, which counts as its last field.

    The fields of all records are numbered in order. Raises MalformedBatch if a field is not valid protobuf.
    """

    def __init__(self, records: Sequence[bytes]) -> None:
        self.entries = records
        self.sizes: Ints = np.fromiter(map(len, records), np.int64, len(records))
        self.ends: Ints = (self.sizes + 1).cumsum() - 1
        self._joined = b"\0".join(records) + b"\0" + PADDING
        self.data: Bytes = np.frombuffer(self._joined, np.uint8)

        is_start, unusual = self._mark_fields()
        self.field_starts: Ints = is_start.nonzero()[0]
        self._tags: Bytes = self.data.take(self.field_starts)
        self._header_sizes: Bytes = (self._tags >> 1 & 1) + 1  # the tag, and a length if it has one
        if unusual:
            tag, start, value_start, _ = np.array(unusual).T
            field = self.field_starts.searchsorted(start)
            self._tags[field], self._header_sizes[field] = np.minimum(tag, _UNKNOWN_TAG), value_start - start
        # How many records have ended before a field that is no end itself.
        self.record_of: Ints = (self._tags == _END).astype(np.int64).cumsum()

    def __len__(self) -> int:
        return len(self.sizes)

    def fields(self, number: int, wire_type: int = LEN) -> Ints:
        is_wanted: Mask = self._tags == (number << 3 | wire_type)
        return is_wanted.nonzero()[0]

    def value_starts(self, fields: Ints) -> Ints:
        starts: Ints = self.field_starts.take(fields) + self._header_sizes.take(fields)
        return starts

    def field_ends(self, fields: Ints) -> Ints:
        return self.field_starts[1:].take(fields)

    def values(self, fields: Ints) -> list[bytes]:
        bounds = zip(self.value_starts(fields).tolist(), self.field_ends(fields).tolist(), strict=True)
        return [self._joined[start:end] for start, end in bounds]

    def integers(self, number: int) -> Ints:
        """A varint field of each record, 0 where it is absent. View the result as unsigned for a uint64."""
        fields, column = self.fields(number, VARINT), np.zeros(len(self.sizes), np.int64)
        column[self.record_of.take(fields)] = read_varints(self.data, self.value_starts(fields))
        return column

    def repeated_integers(self, number: int) -> tuple[Ints, Ints]:
        """`(record, value)` for each element of a repeated varint field, packed or not."""
        fields = ((self._tags | LEN) == (number << 3 | LEN)).nonzero()[0]
        record, at = self.record_of.take(fields), self.value_starts(fields)
        sizes = self.field_ends(fields) - at
        if np.count_nonzero(sizes - 1):
            at = expand_ranges(at, sizes)
            # An element begins after a byte that ends a varint: a tag, a length or the element before.
            first = (self.data.take(at - 1) < 0x80).nonzero()[0]
            record, at = record.repeat(sizes).take(first), at.take(first)
        return record, read_varints(self.data, at)

    def _mark_fields(self) -> tuple[Mask, list[tuple[int, int, int, int]]]:
        """Walks all records in lock step, one field a round. A walk halts at its end, or at anything unusual."""
        field_sizes, is_start = _simple_field_sizes(self.data), np.zeros(len(self.data), np.bool_)
        at = self.ends - self.sizes
        for _ in range(_LOCK_STEP_ROUNDS):
            is_start[at] = True
            steps = field_sizes.take(at, mode="clip")
            if not np.count_nonzero(steps):
                break
            at += steps
            if np.count_nonzero(at > self.ends):
                raise MalformedBatch("not OTLP protobuf: a field is cut off")

        unusual: list[tuple[int, int, int, int]] = []
        if len(halted := (at != self.ends).nonzero()[0]):
            for first, end in zip(at[halted].tolist(), self.ends[halted].tolist(), strict=True):
                unusual += field_spans(self._joined, first, end)
            is_start[[start for _, start, _, _ in unusual]] = True
        is_start[self.ends] = True
        return is_start, unusual


def _simple_field_sizes(data: Bytes) -> Bytes:
    """For every byte, the size of the varint or short nested field that would begin there, or else 0."""
    tag, following = data[:-1], data[1:]
    is_continued = following >= 0x80
    continued = is_continued.astype(np.uint8)  # becomes the length of the run of such bytes from here, up to 16
    for reach in (1, 2, 4, 8):
        head = continued[:-reach]
        head += (head == reach).view(np.uint8) * continued[reach:]
    shape = tag & 0x87
    is_varint = (shape == VARINT) & (continued < MAX_VARINT_BYTES)
    is_short = (shape == LEN) > is_continued
    is_simple = (is_varint | is_short) & (tag >= 8)
    sizes: Bytes = (is_short.view(np.uint8) * following + continued + 2) * is_simple.view(np.uint8)
    return sizes


def read_varints(data: Bytes, at: Ints) -> Ints:
    """The varints at these positions, as 64 signed bits. At least 16 bytes must follow each position."""
    first = data.take(at)
    if not np.count_nonzero(first & 0x80):
        return first.astype(np.int64)
    words: Words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    values, last_bytes = _decode_words(words[at])
    if np.count_nonzero(last_bytes) < len(at):
        is_longer = last_bytes == 0
        values[is_longer] |= _decode_words(words[at[is_longer] + 8])[0] << 56
    signed: Ints = values.view(np.int64)
    return signed


def _decode_words(words: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The varint at the low end of each word, and its bytes that could end one: none, if it goes on past the word."""
    last_bytes = ~words & 0x8080_8080_8080_8080
    words = words & (last_bytes ^ (last_bytes - 1))
    words = words & 0x007F_007F_007F_007F | (words & 0x7F00_7F00_7F00_7F00) >> 1
    words = words & 0x0000_3FFF_0000_3FFF | (words & 0x3FFF_0000_3FFF_0000) >> 2
    return words & 0x0FFF_FFFF | words >> 32 << 28, last_bytes
