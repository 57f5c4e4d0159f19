"""Stage 3: ask the indexes, in one call, and give each frame its answer."""

from stages.deduplicate import Wanted
from stages.go_names import drop_contradicted
from stages.limits import DEFAULT_LIMITS, Limits
from symbolizer.common.arrays import Numbers
from symbolizer.index.functions import Functions
from symbolizer.index.search import NamesTooLarge, Search
from symbolizer.reasons import NameStyle


class Answers:
    """For each location, a run of `depth` lines from `first` on, innermost first. No answer has depth 0."""

    def __init__(self, wanted: Wanted, search: Search, functions: Functions) -> None:
        self.wanted, self.functions = wanted, functions
        self.function, self.line = search.function, search.lines  # of each line; the first is a number in `functions`
        self.first, self.depth = _for_each_location(wanted, search.firsts), _for_each_location(wanted, search.depths)

    def give(self, location: int, function: int) -> None:
        """Answers a frame with one line, which has no number."""
        self.first.items[location] = self.line.size
        self.depth.items[location] = 1
        self.function.append(function)
        self.line.append(0)


def resolve(wanted: Wanted, names: NameStyle = NameStyle.FULL, limits: Limits = DEFAULT_LIMITS) -> Answers:
    """Raises OverLimit, before the memory is spent."""
    search = Search([handle.tables for handle in wanted.handles], wanted.counts, wanted.addresses)
    limits.check("max_lines", _for_each_location(wanted, search.depths).total(), "its locations would get {} lines")
    search.read_frames()
    try:
        functions = search.read_names(names, limits.max_named_bytes)
    except NamesTooLarge:
        raise limits.exceeded("max_named_bytes", "its names alone would take too many bytes") from None
    drop_contradicted(wanted, search, functions)
    return Answers(wanted, search, functions)


def _for_each_location(wanted: Wanted, by_address: Numbers) -> Numbers:
    by_location = Numbers(wanted.address_of.size)
    for location in range(by_location.size):
        if address := wanted.address_of.items[location]:
            by_location.items[location] = by_address.items[address - 1]
    return by_location
