"""Reads a table of small protobuf messages as columns, with no Python object for each field."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stages.errors import MalformedBatch
from stages.wire import LEN, MAX_VARINT_BYTES, VARINT, field_spans
from symbolizer.columns import Bytes, Ints, expand_ranges

_PADDING = bytes(24)  # so that any read may run past the last record
_LOCK_STEP_ROUNDS = 32  # a record with more fields is finished alone
_HIGH_BITS = 0x8080_8080_8080_8080


class Spans(NamedTuple):
    """Where fields lie. The fields of one record are in order, but not side by side."""

    record: Ints
    start: Ints
    value_start: Ints
    end: Ints


class Records:
    """Raises MalformedBatch unless every record is valid protobuf."""

    def __init__(self, records: Sequence[bytes]) -> None:
        self.sizes: Ints = np.fromiter(map(len, records), np.int64, len(records))
        self.joined = b"".join(records)
        self._padded: Bytes = np.frombuffer(self.joined + _PADDING, np.uint8)
        self._tags, self._spans = self._find_fields()

    def __len__(self) -> int:
        return len(self.sizes)

    def spans(self, number: int, wire_type: int = LEN) -> Spans:
        return Spans(*self._spans.take((self._tags == (number << 3 | wire_type)).nonzero()[0], 1))

    def integers(self, number: int) -> Ints:
        """A varint field of each record, 0 where it is absent. View the result as unsigned for a uint64."""
        spans = self.spans(number, VARINT)
        column = np.zeros(len(self), np.int64)
        column[spans.record] = read_varints(self._padded, spans.value_start)
        return column

    def repeated_integers(self, number: int) -> tuple[Ints, Ints]:
        """`(record, value)` for each element of a repeated varint field, packed or not."""
        is_wanted = (self._tags | LEN) == (number << 3 | LEN)
        record, _, start, end = self._spans.take(is_wanted.nonzero()[0], 1)
        positions = expand_ranges(start, end - start)
        # An element begins after a byte that ends a varint: a tag, a length or the element before.
        first = (self._padded.take(positions - 1) < 0x80).nonzero()[0]
        return record.repeat(end - start).take(first), read_varints(self._padded, positions.take(first))

    def _find_fields(self) -> tuple[Ints, NDArray[np.int64]]:
        """Walks all records in lock step, one field a round. Whatever is unusual is left to `field_spans`."""
        field_sizes = _simple_field_sizes(self._padded)
        ends = self.sizes.cumsum()
        at, record = ends - self.sizes, np.arange(len(self))
        records, starts = [], []
        for _ in range(_LOCK_STEP_ROUNDS):
            start = at.take(record)
            size = field_sizes.take(start, mode="clip")
            going = ((start < ends.take(record)) & (size > 0)).nonzero()[0]
            record, start = record.take(going), start.take(going)
            records.append(record)
            starts.append(start)
            if not len(record):
                break
            at[record] = start + size.take(going)
        start = np.concatenate(starts)
        tags = self._padded.take(start).astype(np.int64)
        spans = np.array([np.concatenate(records), start, start + 1 + (tags >> 1 & 1), start + field_sizes.take(start)])

        if len(unfinished := (at != ends).nonzero()[0]):
            if (at > ends).any():
                raise MalformedBatch("not OTLP protobuf: a field is cut off")
            leftovers = zip(unfinished.tolist(), at[unfinished].tolist(), ends[unfinished].tolist(), strict=True)
            rest = np.array(
                [
                    (tag, one, *span)
                    for one, first, end in leftovers
                    for tag, *span in field_spans(self.joined, first, end)
                ]
            ).T
            tags, spans = np.concatenate([tags, rest[0]]), np.concatenate([spans, rest[1:]], 1)
        return tags, spans


def _simple_field_sizes(data: Bytes) -> Bytes:
    """For every byte, the size of the varint or short nested field that would begin there, or else 0."""
    continued = (data >= 0x80).view(np.uint8)  # becomes the length of the run of such bytes from here, up to 16
    for reach in (1, 2, 4, 8):
        continued[:-reach] += (continued[:-reach] == reach).view(np.uint8) * continued[reach:]
    tag, following, continued = data[:-1], data[1:], continued[1:]
    shape = tag & 0x87
    is_varint = (shape == VARINT) & (continued < MAX_VARINT_BYTES)
    is_short = (shape == LEN) & (following < 0x80)
    sizes: Bytes = is_varint.view(np.uint8) * (continued + 2) + is_short.view(np.uint8) * (following + 2)
    sizes *= (tag >= 8).view(np.uint8)
    return sizes


def read_varints(data: Bytes, at: Ints) -> Ints:
    """The varints at these positions, as 64 signed bits. At least 16 bytes must follow each position."""
    first = data.take(at)
    if not len(at) or first.max() < 0x80:
        return first.astype(np.int64)
    words: NDArray[np.uint64] = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    values, is_longer = _decode_words(words[at])
    if is_longer.any():
        values[is_longer] |= _decode_words(words[at[is_longer] + 8])[0] << 56
    return values.view(np.int64)


def _decode_words(words: NDArray[np.uint64]) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """The varint at the low end of each word, and whether it goes on past the word."""
    last_bytes = ~words & _HIGH_BITS
    words = words & (last_bytes ^ (last_bytes - 1))
    words = words & 0x007F_007F_007F_007F | (words & 0x7F00_7F00_7F00_7F00) >> 1
    words = words & 0x0000_3FFF_0000_3FFF | (words & 0x3FFF_0000_3FFF_0000) >> 2
    return words & 0x0FFF_FFFF | words >> 32 << 28, last_bytes == 0
