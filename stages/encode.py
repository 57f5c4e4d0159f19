"""Writes columns as protobuf, with no Python object for each field. Field numbers are below 16."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stages.records import PADDING, Records
from stages.wire import LEN
from symbolizer.columns import Bytes, Ints, expand_ranges

_CHUNK = len(PADDING)
_TABULATED = 1 << 14


class Encoded(NamedTuple):
    """Pieces that lie end to end."""

    data: bytes
    sizes: Ints


def encode_messages(number: int, fields: Sequence[int], columns: Ints) -> Encoded:
    """Nested messages in field `number`, where `columns[i]` holds `fields[i]` of each. No message is all zero.

    Values are below 2**35. A positive varint has no zero byte, and a zero field is left out. So fields are laid out
    in 64-bit words, and deleting every zero byte closes the gaps.
    """
    words, sizes = _as_fields(columns)
    words += (words & 1) * np.array([[(field << 3) - 1] for field in fields])
    body_sizes = sum(sizes[1:], sizes[0])
    words[0] = (words[0] << 8 | body_sizes) << 8 | (number << 3 | LEN)
    return Encoded(words.astype("<i8", copy=False).T.tobytes().translate(None, b"\0"), body_sizes + 2)


def replace_nested(records: Records, number: int, nested: int, counts: Ints, messages: Encoded) -> bytes:
    """All `records` as field `number`, where record i has `counts[i]` of `messages` in place of its `nested` fields.

    A record with a count of 0 stays as it is.
    """
    starts, sizes = np.empty((2, 3, len(records)), np.int64)  # of each record's header, kept bytes and new messages
    kept, starts[1], sizes[1] = _without_nested(records, nested, counts)

    message_ends = np.zeros(len(messages.sizes) + 1, np.int64)
    messages.sizes.cumsum(out=message_ends[1:])
    last = counts.cumsum()
    starts[2] = message_ends.take(last - counts)
    sizes[2] = message_ends.take(last) - starts[2]
    starts[2] += len(kept)

    headers, header_sizes = _as_fields(sizes[1] + sizes[2])
    headers = (headers & ~1 | (number << 3 | LEN)).astype("<i8", copy=False)
    first_header = len(kept) + len(messages.data)
    starts[0] = np.arange(first_header, first_header + headers.nbytes, 8)
    sizes[0] = np.maximum(header_sizes, 2)  # a length of 0 is written all the same

    source = np.frombuffer(b"".join([kept.data, messages.data, headers.data, PADDING]), np.uint8)
    return gather_ranges(source, starts.T.ravel(), sizes.T.ravel())[:-_CHUNK].tobytes()


def gather_ranges(source: Bytes, starts: Ints, sizes: Ints) -> Bytes:
    """These ranges of `source` end to end. Both it and the result end in padding.

    Whole chunks are copied, in order, so each range overwrites what the one before wrote past its end.
    """
    ends = sizes.cumsum()
    places, result = ends - sizes, np.empty((ends[-1] if len(ends) else 0) + _CHUNK, np.uint8)
    chunks_in, chunks_out = (
        np.ndarray(len(data) - _CHUNK + 1, f"V{_CHUNK}", data, strides=(1,)) for data in (source, result)
    )
    if len(long := (sizes > _CHUNK).nonzero()[0]):
        further = (sizes.take(long) - 1) // _CHUNK
        owner, offset = long.repeat(further), expand_ranges(np.ones_like(long), further) * _CHUNK
        chunks_out[places.take(owner) + offset] = chunks_in[starts.take(owner) + offset]
    chunks_out[places] = chunks_in[starts]
    return result


def _without_nested(records: Records, nested: int, counts: Ints) -> tuple[Bytes, Ints, Ints]:
    """The records, less the `nested` fields of those with a count; and where each starts, and its size."""
    fields = records.fields(nested)
    fields = fields.take(counts.take(records.record_of.take(fields)).nonzero()[0])
    if not len(fields):
        return records.data, records.ends - records.sizes, records.sizes
    edges = np.empty(2 * len(fields) + 2, np.int64)
    edges[0], edges[-1] = 0, len(records.data)
    edges[1:-1:2], edges[2:-1:2] = records.field_starts.take(fields), records.field_ends(fields)
    runs = edges[1:] - edges[:-1]  # kept, dropped, kept, and so on
    is_kept = np.zeros(len(runs), np.bool_)
    is_kept[::2] = True
    sizes = records.sizes.copy()
    np.subtract.at(sizes, records.record_of.take(fields), runs[1::2])
    return records.data[is_kept.repeat(runs)], (sizes + 1).cumsum() - sizes - 1, sizes


def _as_fields(values: Ints) -> tuple[Ints, Ints]:
    """Each value as a word that holds the byte 1, where its tag will go, and then its varint; and that size.

    A value of 0 gives 0 and 0.
    """
    words, sizes = _SMALL_WORDS.take(values, mode="clip"), _SMALL_SIZES.take(values, mode="clip")
    if np.count_nonzero(is_large := values >= _TABULATED):
        words[is_large], sizes[is_large] = _computed_fields(values[is_large])
    return words, sizes


def _computed_fields(values: Ints) -> tuple[Ints, Ints]:
    is_set = np.minimum(values, 1)
    words, sizes = (values & 0x7F) << 8 | is_set, 2 * is_set
    for byte in range(1, (int(values.max()).bit_length() + 6) // 7):
        rest = values >> 7 * byte
        has_more = np.minimum(rest, 1)
        words |= ((rest & 0x7F) << 1 | has_more) << 8 * byte + 7
        sizes += has_more
    return words, sizes


_SMALL_WORDS, _SMALL_SIZES = _computed_fields(np.arange(_TABULATED))
