"""Stacks in other words than locations, added up and sorted.

A stack's text can be a hundred times its size, so it is held as its words' ranks until it is written.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from stages.formats.stacks import Stack, respell

Word = TypeVar("Word", bound=str | tuple[Any, ...])


class Path(NamedTuple):
    process: str
    ranks: tuple[int, ...]  # positions in `Paths.words`, outermost first
    weights: list[int]  # in each profile


class Paths(Generic[Word]):
    def __init__(self, *spellings: Sequence[Sequence[Word]]) -> None:
        """For each profile, the words of each of its locations, outermost first."""
        self.words: list[Word] = sorted({word for spelling in spellings for words in spelling for word in words})
        self._format = "H" if len(self.words) <= 1 << 16 else "I"
        ranks = {word: struct.pack(f">{self._format}", rank) for rank, word in enumerate(self.words)}
        self._spellings = [[b"".join(map(ranks.__getitem__, words)) for words in spelling] for spelling in spellings]

    def add_up(self, *profiles: Iterable[tuple[str, Stack, int]]) -> Iterator[Path]:
        """Takes `Merged.stacks` of each profile. The paths come sorted."""
        by_process: dict[str, list[Counter[bytes]]] = defaultdict(lambda: [Counter() for _ in profiles])
        for at, (stacks, spelling) in enumerate(zip(profiles, self._spellings, strict=True)):
            for process, stack, weight in stacks:
                by_process[process][at][respell(stack, spelling, True)] += weight
        width = struct.calcsize(f">{self._format}")
        for process in sorted(by_process):
            totals = by_process.pop(process)
            for path in sorted(set[bytes]().union(*totals)):
                ranks = struct.unpack(f">{len(path) // width}{self._format}", path)
                yield Path(process, ranks, [weights[path] for weights in totals])
