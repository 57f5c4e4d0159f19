"""The containers of the compiled loops. They hold unsigned numbers, with no Python object for each."""

import secrets
from array import array

_ALL_BITS, _LOW_32_BITS = 2**64 - 1, 2**32 - 1
# Keys come from input, so whoever sends them must not be able to make them collide.
_FIRST_FACTOR, _SECOND_FACTOR = secrets.randbits(64) | 1, secrets.randbits(64) | 1
_ZERO, _WIDE_ZERO = array("I", [0]), array("Q", [0])


def wide_numbers(size: int) -> "array[int]":
    """So many zeros of 64 bits, for addresses."""
    return _WIDE_ZERO * size


class Numbers:
    """A list of 32-bit numbers that begins as `size` zeros. Read and write it through `items`, which may be longer."""

    def __init__(self, size: int = 0, room: int = 64) -> None:
        if size > _LOW_32_BITS:  # or another list could not hold a position in this one
            raise MemoryError
        self.size, self._room = size, max(size, room, 1)
        self.items = self._array = _ZERO * self._room

    def append(self, number: int) -> None:
        if self.size == self._room:
            self._grow()
        self.items[self.size] = number
        self.size += 1

    def resize(self, size: int) -> None:
        """Items that this adds hold any number."""
        while self._room < size:
            self._grow()
        self.size = size

    def total(self) -> int:
        total = 0
        for position in range(self.size):
            total += self.items[position]
        return total

    def view(self) -> memoryview:
        return memoryview(self._array)[: self.size]

    def _grow(self) -> None:
        self.items = self._array = self._array * 2
        self._room *= 2


class Numbering:
    """Gives each distinct pair of 64-bit numbers the next number. Pair `n` is `(firsts[n], seconds[n])`."""

    def __init__(self, expected: int = 0) -> None:
        self.size, self.firsts, self.seconds = 0, _WIDE_ZERO, _WIDE_ZERO
        self._make_room(max(expected, 32))

    def find(self, first: int, second: int) -> int:
        """A pair's number plus 1, or 0 if it has none."""
        return self._slots.items[self._slot_of(first, second)]

    def number(self, first: int, second: int) -> int:
        if self.size == self._room:
            self._make_room(2 * self.size)
        slot = self._slot_of(first, second)
        if not self._slots.items[slot]:
            self.firsts[self.size] = first
            self.seconds[self.size] = second
            self.size += 1
            self._slots.items[slot] = self.size
        return self._slots.items[slot] - 1

    def _slot_of(self, first: int, second: int) -> int:
        """Where the pair is, or else the free slot where it belongs."""
        mixed = (first * _FIRST_FACTOR + second * _SECOND_FACTOR) & _ALL_BITS
        slot = ((mixed ^ mixed >> 32) * _FIRST_FACTOR & _ALL_BITS) >> self._shift
        while taken := self._slots.items[slot]:
            if self.firsts[taken - 1] == first and self.seconds[taken - 1] == second:
                break
            slot = (slot + 1) & (self._slots.size - 1)
        return slot

    def _make_room(self, pairs: int) -> None:
        firsts, seconds, known = self.firsts, self.seconds, self.size
        self.size, self._room, self._shift = 0, pairs, 63
        while _ALL_BITS >> self._shift < 2 * pairs - 1:  # half of the slots stay free
            self._shift -= 1
        self._slots = Numbers((_ALL_BITS >> self._shift) + 1)
        self.firsts, self.seconds = wide_numbers(pairs), wide_numbers(pairs)
        for number in range(known):
            self.number(firsts[number], seconds[number])
