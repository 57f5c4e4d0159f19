"""The distinct functions of an answer."""

from symbolizer.common.arrays import Numbering
from symbolizer.common.strings import Strings

Function = tuple[bytes, bytes, bytes, int]  # name, system name and file in UTF-8; start line
_LOW_32_BITS = 2**32 - 1


class Functions:
    """A function has four fields below 2**32, of which the first three are numbers in `strings`."""

    def __init__(self, expected: int) -> None:
        self.strings, self.keys = Strings(2 * expected), Numbering(expected)

    def number(self, name: int, system_name: int, file: int, start_line: int) -> int:
        return self.keys.number(name << 32 | system_name, file << 32 | start_line)

    def find(self, name: int, system_name: int, file: int, start_line: int) -> int:
        """A function's number plus 1, or 0 if it has none."""
        return self.keys.find(name << 32 | system_name, file << 32 | start_line)

    def field(self, number: int, field: int) -> int:
        pair = self.keys.firsts[number] if field < 2 else self.keys.seconds[number]
        return pair & _LOW_32_BITS if field % 2 else pair >> 32

    def tolist(self) -> list[Function]:
        texts = [self.strings.text(number) for number in range(self.strings.size)]
        return [
            (texts[self.field(n, 0)], texts[self.field(n, 1)], texts[self.field(n, 2)], self.field(n, 3))
            for n in range(self.keys.size)
        ]
