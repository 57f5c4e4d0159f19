"""`perf-PID.map`, in which a runtime lists the code that it has generated."""

import re
from bisect import bisect_right
from collections import Counter

_ENTRY = re.compile(rb"^(?:0x)?([0-9a-fA-F]{1,16}) +(?:0x)?([0-9a-fA-F]{1,16}) +(\S[^\r\n]*)\r?\n", re.MULTILINE)
_LONGEST_NAME = 4096


class JitMap:
    """The file has no times. So where two functions have had one address, nobody can tell which of them ran."""

    def __init__(self, text: bytes) -> None:
        """A last line without its end is still being written, and is left out."""
        edges: list[tuple[int, int, bytes]] = []
        for start, size, name in _ENTRY.findall(text):
            edges += (int(start, 16), 1, name), (int(start, 16) + int(size, 16), -1, name)
        self._starts, self._names = [0], [(0, b"")]  # from each start on: how many names there are, and one of them
        open_names: Counter[bytes] = Counter()
        for address, step, name in sorted(edges):
            open_names[name] += step
            if not open_names[name]:
                del open_names[name]
            self._starts.append(address)
            self._names.append((len(open_names), next(reversed(open_names), b"")))

    def name_at(self, address: int) -> bytes:
        count, name = self._names[bisect_right(self._starts, address) - 1]
        return name.rstrip()[:_LONGEST_NAME] if count == 1 else b""

    def count_at(self, address: int) -> int:
        """How many functions it lists there."""
        return self._names[bisect_right(self._starts, address) - 1][0]
