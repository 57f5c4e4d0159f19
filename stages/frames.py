"""What `decode` has learnt of each location. Every column is indexed as the dictionary's location table is."""

from stages.otlp import mappings
from symbolizer.common.arrays import Numbers, wide_numbers

_GO, _KERNEL, _OTHER = mappings.GO, mappings.KERNEL, mappings.OTHER


class Frames:
    """The columns mean something only for a location that `is_ours` to name."""

    def __init__(self, size: int, functions: int) -> None:
        self.size, self.kind = size, bytearray([_OTHER]) * size
        self.address = wide_numbers(size)  # as it was sent
        self.mapping = Numbers(size)  # a position in `Batch.mappings`
        self.lines = Numbers(size)  # how many it came with, not counting a placeholder
        self.has_placeholder = bytearray(size)  # from an earlier pass, so it is still unnamed
        self.function, self.has_line_number = Numbers(size), bytearray(size)  # of its outermost line
        self.executable_of_mapping = Numbers()  # plus 1
        self.lines_of_function = Numbers(functions)  # how many lines of any location refer to it

    def is_ours(self, location: int) -> bool:
        return self.kind[location] != _OTHER

    def is_go(self, location: int) -> bool:
        return self.kind[location] == _GO

    def is_kernel(self, location: int) -> bool:
        """These all came with a name, and have an executable."""
        return self.kind[location] == _KERNEL

    def executable(self, location: int) -> int:
        """A position in `Batch.executables`, or NO_EXECUTABLE."""
        plus_one = self.executable_of_mapping.items[self.mapping.items[location]]
        return plus_one - 1
