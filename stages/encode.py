"""Writes columns as protobuf, with no Python object for each field. Field numbers are below 16."""

from functools import cache, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from stages.records import PADDING, Records
from stages.varints import as_fields
from stages.wire import LEN
from symbolizer.columns import Bytes, Ints, expand_ranges, largest, running_sum

_CHUNK = len(PADDING)


class Encoded(NamedTuple):
    """Messages that lie end to end."""

    data: bytes
    sizes: Ints

    def spans(self, first: Ints, counts: Ints) -> tuple[Ints, Ints]:
        """The start and the size of each run of `counts[i]` messages from number `first[i]` on."""
        edges = np.zeros(len(self.sizes) + 1, np.int64)
        np.add.accumulate(self.sizes, out=edges[1:])
        starts = edges.take(first)
        return starts, edges.take(first + counts) - starts


class _Edits(NamedTuple):
    """Each puts `size` bytes from `source` in place of those from `start` to `end`. All are places in one buffer."""

    start: Ints
    end: Ints
    source: Ints
    size: Ints


def encode_messages(number: int, fields: tuple[int, ...], columns: Ints) -> Encoded:
    """Nested messages in field `number`, where `columns[i]` holds `fields[i]` of each. No message is all zero.

    Values are below 2**35. A positive varint has no zero byte, and a zero field is left out. So fields are laid out
    in 64-bit words, and deleting every zero byte closes the gaps.
    """
    words, sizes = as_fields(columns)
    words &= _tag_masks(fields)
    sizes = reduce(add, sizes)
    first = words[0]
    first <<= 16
    first |= _short_headers(number).take(sizes)
    return Encoded(words.astype("<i8", copy=False).tobytes("F").translate(None, b"\0"), sizes + 2)


@cache
def _tag_masks(fields: tuple[int, ...]) -> Ints:
    return np.array([[~0xFF | field << 3] for field in fields])


@cache
def _short_headers(number: int) -> Ints:
    """By size, for sizes that take one byte."""
    return np.arange(0x80) << 8 | (number << 3 | LEN)


def replace_nested(
    records: Records, number: int, nested: int, chosen: Ints, messages: Encoded, first: Ints, counts: Ints
) -> bytes:
    """All `records` as field `number`. The `nested` fields of the chosen ones, which ascend, are replaced.

    Record `chosen[i]` gets `counts[i]` of `messages`, from number `first[i]` on.
    """
    source, added = messages.spans(first, counts)

    # The new fields go where the last of the old ones was, or else at the end.
    old = records.fields(nested)
    starts, ends = records.ends.copy(), records.ends.copy()
    starts[old.record], ends[old.record] = old.start, old.end
    edits = [_Edits(starts.take(chosen), ends.take(chosen), source + len(records.data), added)]
    sizes = records.ends - records.starts
    sizes[chosen] += added - (edits[0].end - edits[0].start)
    if len(earlier := (starts.take(old.record) != old.start).nonzero()[0]):
        earlier = earlier[np.isin(old.record.take(earlier), chosen)]
        start, end = old.start.take(earlier), old.end.take(earlier)
        edits.append(_Edits(start, end, start, np.zeros_like(start)))
        np.subtract.at(sizes, old.record.take(earlier), end - start)

    # A header fits in the gap before its record, unless the length needs more than a byte.
    lengths = b""
    if largest(sizes) >= 0x80:
        long = (sizes >= 0x80).nonzero()[0]
        words, header_sizes = as_fields(sizes.take(long))
        lengths, start = (words >> 8).astype("<i8", copy=False).tobytes(), records.starts.take(long)
        source = np.arange(0, len(lengths), 8) + (len(records.data) + len(messages.data))
        edits.append(_Edits(start - 1, start, source, header_sizes - 1))
    buffer = np.frombuffer(bytearray().join([records.data.data, messages.data, lengths, PADDING]), np.uint8)
    gaps = records.starts - 2
    buffer[gaps], buffer[1:][gaps] = number << 3 | LEN, sizes.astype(np.uint8)
    return _edited(buffer, records.ends[-1] if len(records) else 0, edits).tobytes()


def _edited(buffer: Bytes, size: int, edits: list[_Edits]) -> Bytes:
    """The first `size` bytes of the buffer, after edits that do not overlap. Those of the first entry are in order."""
    start, end, source, added = edits[0]
    if len(edits) > 1:
        table = np.concatenate(edits, axis=1)
        start, end, source, added = table.take(table[0].argsort(kind="stable"), 1)
    starts, sizes = np.zeros((2, 2 * len(start) + 1), np.int64)  # kept, added, kept, and so on
    starts[2::2], starts[1::2] = end, source
    sizes[:-1:2], sizes[1::2], sizes[-1] = start, added, size
    sizes[2::2] -= end
    return _gather_ranges(buffer, starts, sizes)


def _gather_ranges(source: Bytes, starts: Ints, sizes: Ints) -> Bytes:
    """These ranges of `source`, which ends in padding, end to end.

    Whole chunks are copied, in order, so each range overwrites what the one before wrote past its end.
    """
    ends = running_sum(sizes)
    places, result = ends - sizes, np.empty(ends[-1] + _CHUNK, np.uint8)
    chunks_in, chunks_out = (
        np.ndarray(len(data) - _CHUNK + 1, f"V{_CHUNK}", data, strides=(1,)) for data in (source, result)
    )
    if len(long := (sizes > _CHUNK).nonzero()[0]):
        further = (sizes.take(long) - 1) // _CHUNK
        owner, offset = long.repeat(further), expand_ranges(1, further) * _CHUNK
        chunks_out[places.take(owner) + offset] = chunks_in[starts.take(owner) + offset]
    chunks_out[places] = chunks_in[starts]
    return result[:-_CHUNK]
