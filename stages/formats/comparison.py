"""A profile beside an earlier one. Frames are compared by name, since two builds share no address and few lines."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from stages.formats.merged import PROCESS_NAME, Frame, Labels, Location, Merged, SampleType, Stack

_BASE_LABEL = ("pprof::base", "true", "")  # what `pprof -diff_base` marks the subtracted samples with


class Row(NamedTuple):
    process: str
    names: tuple[str, ...]  # outermost first
    old: int
    new: int


def _names_of(location: Location) -> list[str]:
    """Outermost first. A placeholder may hold an address, which means something else in another build."""
    return [location.stand_in] if location.is_unnamed else [frame.name for frame in reversed(location.frames)]


class Comparison:
    def __init__(self, new: Merged, old: Merged, *, normalize: bool) -> None:
        self.new, self.old, self.is_normalized = new, old, normalize
        # The types of which both have samples, the most telling one first.
        self.sample_types = {
            kind: name for kind, name in new.sample_types().items() if new.total(kind) and old.total(kind)
        }

    def scale(self, kind: SampleType) -> Fraction:
        """What the old weights are multiplied by."""
        return Fraction(self.new.total(kind), self.old.total(kind)) if self.is_normalized else Fraction(1)

    def stacks(self, side: Merged, kind: SampleType) -> Iterator[tuple[str, Stack, int]]:
        """As `Merged.stacks`. One program on each side is the same program, even if it was renamed or has no name."""
        new, old = ({process for process, _, _ in each.stacks(kind)} for each in (self.new, self.old))
        only_process = new.pop() if len(new) == len(old) == 1 else None
        for process, stack, weight in side.stacks(kind):
            yield process if only_process is None else only_process, stack, weight

    def rows(self, kind: SampleType) -> Iterator[Row]:
        """Sorted. The running total is what is rounded, so that many small stacks still add up under their callers."""
        old, new, scale = self._by_name(self.old, kind), self._by_name(self.new, kind), self.scale(kind)
        total = scaled = 0
        for key in sorted(old.keys() | new.keys()):
            total += old[key]
            before, scaled = scaled, round(total * scale)
            yield Row(*key, scaled - before, new[key])

    def difference(self) -> Merged:
        """One profile in which the old samples are negative, with one location for each name."""
        merged = Merged(with_labels=True)
        for kind in self.sample_types:
            merged.periods[kind] = self.new.periods[kind]
            for process, names, old, new in self.rows(kind):
                locations = (Location(frames=(Frame(name, name, "", 0, 0, 0),)) for name in reversed(names))
                stack = tuple(map(merged.locations.__getitem__, locations))
                labels: Labels = ((PROCESS_NAME, process, ""),)
                merged.count(kind, stack, labels, new)
                merged.count(kind, stack, (_BASE_LABEL, *labels), -old)
        merged.header.texts, merged.header.columns = self.new.header.texts, self.new.header.columns
        return merged

    def _by_name(self, side: Merged, kind: SampleType) -> Counter[tuple[str, tuple[str, ...]]]:
        names, weights = list(map(_names_of, side.locations)), Counter[tuple[str, tuple[str, ...]]]()
        for process, stack, weight in self.stacks(side, kind):
            weights[process, tuple(name for position in reversed(stack) for name in names[position])] += weight
        return weights
