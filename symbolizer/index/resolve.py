"""The library's way from addresses to frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from symbolizer.common.columns import Ints, expand_ranges
from symbolizer.index.functions import Function
from symbolizer.index.reader import Index
from symbolizer.index.search import Search
from symbolizer.reasons import NameStyle

_NO_LIMIT = 2**64 - 1


class Frame(NamedTuple):
    """One function at an address. What is unknown is empty or 0."""

    name: str
    system_name: str
    file: str
    line: int
    start_line: int


@dataclass(frozen=True)
class Resolved:
    """Frames as columns: those of the first address, innermost first, then those of the next."""

    depth: Ints  # for each address; 0 when it is outside any function
    function: Ints  # for each frame, its position in `functions`
    line: Ints  # for each frame
    functions: list[Function]

    def frames(self) -> list[list[Frame]]:
        """The same answer as Python objects, a list for each address."""
        functions = [([text.decode(errors="replace") for text in one[:3]], one[3]) for one in self.functions]
        frames = []
        for function, line in zip(self.function.tolist(), self.line.tolist(), strict=True):
            (name, system_name, file), start_line = functions[function]
            frames.append(Frame(name, system_name, file, line, start_line))
        return [frames[start:end] for start, end in pairwise([0, *self.depth.cumsum().tolist()])]


def resolve(
    handles: Sequence[Index], addresses: ArrayLike, counts: ArrayLike | None = None, names: NameStyle = NameStyle.FULL
) -> Resolved:
    """Resolves ELF addresses. The first `counts[0]` belong to `handles[0]`, and so on; one handle needs no counts.

    The result holds copies, so it outlives the handles.
    """
    search = locate(handles, addresses, counts)
    functions = search.read_names(names, _NO_LIMIT).tolist()
    depth, firsts, function, line = (
        np.asarray(one.view(), np.int64) for one in (search.depths, search.firsts, search.function, search.lines)
    )
    if depth.sum() < len(line):  # a damaged index left frames that belong to no address
        kept = expand_ranges(firsts[:-1], depth)
        function, line = function[kept], line[kept]
    return Resolved(depth, function, line, functions)


def locate(handles: Sequence[Index], addresses: ArrayLike, counts: ArrayLike | None = None) -> Search:
    """Finds every frame, and reads no name."""
    wanted = np.asarray(addresses, np.uint64)
    shares = [len(wanted)] if counts is None else np.asarray(counts, np.int64).tolist()
    if len(shares) != len(handles) or sum(shares) != len(wanted) or min(shares, default=0) < 0:
        raise ValueError("counts needs one entry for each handle, and they must add up to the number of addresses")
    search = Search([handle.tables for handle in handles], shares, np.ascontiguousarray(wanted).data)
    search.read_frames()
    return search
