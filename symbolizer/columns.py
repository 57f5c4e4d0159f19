"""Array primitives shared by everything that works on columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Words = NDArray[np.uint64]
U32s = NDArray[np.uint32]
Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]


def starts_of(counts: Ints) -> Ints:
    """Where each run begins when runs of these lengths lie end to end."""
    starts: Ints = counts.cumsum() - counts
    return starts


def expand_ranges(starts: Ints | int, counts: Ints) -> Ints:
    """`range(start, start + count)` for each pair, concatenated."""
    expanded = (starts - starts_of(counts)).repeat(counts)
    expanded += np.arange(len(expanded))
    return expanded


def distinct(keys: NDArray[Any]) -> tuple[Ints, Ints]:
    """`(chosen, inverse)`, where `keys[chosen]` are the distinct keys in order and `keys[chosen][inverse] == keys`."""
    position_bits = len(keys).bit_length()
    if keys.dtype == np.int64 and _bits(keys) + position_bits < 64:
        # Sorting keys that carry their positions is three times as fast as `argsort`.
        ordered = keys << position_bits | np.arange(len(keys))
        ordered.sort()
        order = ordered & (1 << position_bits) - 1
        ordered >>= position_bits
    else:
        order = keys.argsort()
        ordered = keys.take(order)
    is_first = np.empty(len(keys), np.bool_)
    is_first[:1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    inverse = np.empty(len(keys), np.int64)
    inverse[order] = is_first.astype(np.int64).cumsum() - 1
    return order.take(is_first.nonzero()[0]), inverse


def distinct_rows(*columns: Ints) -> tuple[Ints, Ints]:
    """`distinct` for rows that are spread over columns. They come out ordered by the first column."""
    key, key_bits = _narrowed(columns[0])
    for column in columns[1:]:
        column, bits = _narrowed(column)
        if key_bits + bits > 63:
            key, key_bits = _narrowed(key)
        key, key_bits = key << bits | column, key_bits + bits
    return distinct(key)


def _bits(column: Ints) -> int:
    """How many the widest value needs. A negative one needs 64."""
    combined = int(np.bitwise_or.reduce(column))
    return combined.bit_length() if combined >= 0 else 64


def _narrowed(column: Ints) -> tuple[Ints, int]:
    """The column and the bits that it needs, with ranks in place of values when those need too many."""
    bits = _bits(column)
    return (column, bits) if bits <= 31 else (distinct(column)[1], len(column).bit_length())
