"""Which mapping holds each address of a process."""

from array import array
from bisect import bisect_left, bisect_right

NO_MAPPING = 0


class Space:
    """Ranges that do not overlap, in order. It never changes, so a forked process shares its parent's."""

    def __init__(self, starts: "array[int]", limits: "array[int]", mappings: "array[int]") -> None:
        self._columns, self._size = (starts, limits, mappings), len(starts)
        self._starts, self._limits, self._mappings = starts, limits, mappings

    def find(self, address: int) -> int:
        low, high = 0, self._size
        while low < high:
            middle = (low + high) >> 1
            if self._limits[middle] <= address:
                low = middle + 1
            else:
                high = middle
        return self._mappings[low] if low < self._size and self._starts[low] <= address else 0

    def holder_of(self, start: int, limit: int) -> int:
        """The one mapping that holds this whole range, or NO_MAPPING."""
        starts, limits, mappings = self._columns
        at = bisect_right(limits, start)
        return mappings[at] if at < len(starts) and starts[at] <= start and limit <= limits[at] else NO_MAPPING

    def mappings(self) -> set[int]:
        return set(self._columns[2])

    def renumbered(self, numbers: dict[int, int]) -> "Space":
        starts, limits, mappings = self._columns
        return Space(starts, limits, array("Q", map(numbers.get, mappings, mappings))) if numbers else self

    def with_mapping(self, start: int, limit: int, mapping: int) -> "Space":
        """It replaces what it overlaps. The kernel reports no unmapping, so that is how a library goes away."""
        starts, limits, mappings = self._columns
        first, end = bisect_right(limits, start), bisect_left(starts, limit)
        rows = [] if mapping == NO_MAPPING else [(start, limit, mapping)]
        if first < end and starts[first] < start:
            rows.insert(0, (starts[first], start, mappings[first]))
        if first < end and limit < limits[end - 1]:
            rows.append((limit, limits[end - 1], mappings[end - 1]))
        if first == end and not rows:
            return self
        columns = []
        for position, column in enumerate(self._columns):
            columns.append(column[:first] + array("Q", [row[position] for row in rows]) + column[end:])
        return Space(*columns)


EMPTY = Space(array("Q"), array("Q"), array("Q"))
