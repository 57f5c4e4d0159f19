"""Writes columns as protobuf, with no Python object for each field.

A positive varint has no zero byte, and a zero field is left out. So fields are laid out in 64-bit words, and deleting
every zero byte closes the gaps. Field numbers are below 16, and values from 0 to 2**35 - 1.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stages.records import Records
from stages.wire import LEN
from symbolizer.columns import Bytes, Ints, Mask


class Encoded(NamedTuple):
    """Pieces that lie end to end."""

    data: Bytes
    sizes: Ints


def encode_messages(number: int, columns: Mapping[int, Ints]) -> Encoded:
    """One nested message in field `number` for each row. No row is all zero. `columns` is keyed by field number."""
    values = np.array(list(columns.values()))
    words, sizes = _varint_words(values)
    is_set = values > 0
    words = (words << 8 | np.array([[field << 3] for field in columns])) * is_set
    body_sizes = ((sizes + 1) * is_set).sum(0)
    words[0] = words[0] << 16 | body_sizes << 8 | (number << 3 | LEN)
    return Encoded(_without_zeros(words.T), body_sizes + 2)


def replace_nested(records: Records, number: int, nested: int, counts: Ints, messages: Encoded) -> bytes:
    """All `records` as field `number`, where record i has `counts[i]` of `messages` in place of its `nested` fields.

    A record with a count of 0 stays as it is.
    """
    kept = _without_nested(records, nested, counts > 0)
    message_ends = np.concatenate([[0], messages.sizes.cumsum()])
    last = counts.cumsum()
    added = Encoded(messages.data, message_ends.take(last) - message_ends.take(last - counts))
    return _interleave(_headers(number, kept.sizes + added.sizes), _interleave(kept, added)).data.tobytes()


def _varint_words(values: Ints) -> tuple[Ints, Ints]:
    """Each value's varint in the low bytes of a word, and its size."""
    words, sizes = values & 0x7F, np.ones_like(values)
    for byte in range(1, (int(values.max(initial=0)).bit_length() + 6) // 7):
        rest = values >> 7 * byte
        has_more = np.minimum(rest, 1)
        words |= ((rest & 0x7F) << 1 | has_more) << 8 * byte - 1
        sizes += has_more
    return words, sizes


def _without_zeros(words: Ints) -> Bytes:
    return np.frombuffer(words.astype("<i8", copy=False).tobytes().translate(None, b"\0"), np.uint8)


def _headers(number: int, body_sizes: Ints) -> Encoded:
    words, sizes = _varint_words(body_sizes)
    # An empty record's length is a zero byte, so here the gaps are closed by size.
    data = (words << 8 | (number << 3 | LEN)).astype("<i8", copy=False).view(np.uint8)
    is_used = data > 0
    is_used[1::8] = True
    return Encoded(data[is_used], sizes + 1)


def _without_nested(records: Records, nested: int, is_chosen: Mask) -> Encoded:
    data, spans = np.frombuffer(records.joined, np.uint8), records.spans(nested)
    dropped = is_chosen.take(spans.record).nonzero()[0]
    if not len(dropped):
        return Encoded(data, records.sizes)
    start, end = spans.start.take(dropped), spans.end.take(dropped)
    sizes = records.sizes.copy()
    np.subtract.at(sizes, spans.record.take(dropped), end - start)
    edges = np.sort(np.concatenate([[0, len(data)], start, end]))
    return Encoded(data[_alternating(edges[1:] - edges[:-1])], sizes)


def _interleave(first: Encoded, second: Encoded) -> Encoded:
    """Piece i of the result is piece i of `first`, then piece i of `second`."""
    runs = np.empty(2 * len(first.sizes), np.int64)
    runs[0::2], runs[1::2] = first.sizes, second.sizes
    is_first = _alternating(runs)
    data = np.empty(len(is_first), np.uint8)
    data[is_first], data[~is_first] = first.data, second.data
    return Encoded(data, first.sizes + second.sizes)


def _alternating(runs: Ints) -> Mask:
    """`runs[0]` times true, `runs[1]` times false, and so on."""
    values = np.zeros(len(runs), np.bool_)
    values[0::2] = True
    return values.repeat(runs)
