# cython: boundscheck=False
"""Distinct byte strings, end to end, with no Python object for each.

Each method checks its range once, so that the C compiler can turn its loops into vector code.
"""

import secrets
from array import array
from typing import Any

from symbolizer.common.arrays import Numbering, Numbers

LONGEST = 4096  # bytes
_LONGEST, _LOW_32_BITS = LONGEST, 2**32 - 1
# A sum of bytes under secret factors. Nobody can choose strings that collide.
_FACTORS = array("H", secrets.token_bytes(2 * LONGEST))


class Strings:
    """String `n` is `data[edges.items[n] : edges.items[n + 1]]`. A `source` is any buffer of bytes."""

    def __init__(self, expected: int) -> None:
        self.data, self.edges, self.size = bytearray(32 * expected), Numbers(1, expected), 0
        self._keys = Numbering(expected)  # a hash with the size, and how many other strings had both before

    def find(self, source: Any, start: int, size: int) -> int:
        """A string's number plus 1, or 0 if it has none."""
        if size > _LONGEST:
            return 0
        key, clashes = _hash(source, start, size), 0
        while (found := self._keys.find(key, clashes)) and not self._equals(found - 1, source, start, size):
            clashes += 1
        return found

    def number(self, source: Any, start: int, size: int) -> int:
        key, clashes = _hash(source, start, size), 0
        while (number := self._keys.number(key, clashes)) < self.size:
            if self._equals(number, source, start, size):
                return number
            clashes += 1
        at = self.edges.items[self.size]
        if at + size > _LOW_32_BITS:
            raise MemoryError
        if at + size > len(self.data):
            self.data += bytes(at + size)
        target = self.data
        for offset in range(size):
            target[at + offset] = source[start + offset]
        self.edges.append(at + size)
        self.size += 1
        return number

    def equals(self, number: int, source: Any, start: int, size: int) -> bool:
        if number >= self.size or not start <= start + size <= len(source):
            raise IndexError("there is no such string")
        is_as_long = self.edges.items[number + 1] - self.edges.items[number] == size
        return is_as_long and self._equals(number, source, start, size)

    def add(self, text: bytes) -> int:
        return self.number(text, 0, len(text))

    def text(self, number: int) -> bytes:
        if number >= self.size:
            raise IndexError("there is no such string")
        return bytes(self.data[self.edges.items[number] : self.edges.items[number + 1]])

    def joined(self) -> bytes:
        return bytes(memoryview(self.data)[: self.edges.items[self.size]])

    def _equals(self, number: int, source: Any, start: int, size: int) -> bool:
        """Only for a string with the same key, and so of the same size."""
        ours, at, differences = self.data, self.edges.items[number], 0
        for offset in range(size):
            differences |= ours[at + offset] ^ source[start + offset]
        return differences == 0


def _hash(source: Any, start: int, size: int) -> int:
    if size > _LONGEST or not start <= start + size <= len(source):
        raise IndexError("the string is too long, or outside its source")
    total = 0
    for offset in range(size):
        total += source[start + offset] * _FACTORS[offset]
    return size << 32 | total & _LOW_32_BITS
