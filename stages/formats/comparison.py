"""A profile beside an earlier one. Frames are compared by name, since two builds share no address and few lines."""

from collections.abc import Callable, Iterator
from fractions import Fraction

from stages.formats.alignment import align
from stages.formats.merged import PROCESS_NAME, Frame, Labels, Location, Merged, SampleType
from stages.formats.paths import Path, Paths
from stages.formats.stacks import Stack
from stages.wire.fields import packed

_BASE_LABEL = ("pprof::base", "true", "")  # what `pprof -diff_base` marks the subtracted samples with


class Comparison:
    def __init__(self, new: Merged, old: Merged, *, normalize: bool) -> None:
        self.new, self.old, self.is_normalized = new, old, normalize
        # The types of which both have samples, the most telling one first.
        self.sample_types = {
            kind: name for kind, name in new.sample_types().items() if new.total(kind) and old.total(kind)
        }
        for kind in self.sample_types:
            if kind.counts_periods:  # so that both count in one unit
                new.periods[kind] = old.periods[kind] = new.periods[kind] | old.periods[kind]
        self.alignment = align(new, old)

    def scale(self, kind: SampleType) -> Fraction:
        """What the old weights are multiplied by."""
        return Fraction(self.new.total(kind), self.old.total(kind)) if self.is_normalized else Fraction(1)

    def stacks(self, side: Merged, kind: SampleType) -> Iterator[tuple[str, Stack, int]]:
        """As `Merged.stacks`, with one name for a program that was renamed."""
        only_process = self.alignment.only_process
        for process, stack, weight in side.stacks(kind):
            yield process if only_process is None else only_process, stack, weight

    def by_name(self, kind: SampleType, spell: Callable[[str], str] = str) -> tuple[list[str], Iterator[Path]]:
        """The names, and the paths through them with the scaled old weight and the new one."""
        sides = self.alignment.old, self.alignment.new
        paths = Paths(*([list(map(spell, location.names)) for location in side] for side in sides))
        measured = paths.add_up(self.stacks(self.old, kind), self.stacks(self.new, kind))
        return paths.words, _scaled(measured, self.scale(kind))

    def difference(self) -> Merged:
        """One profile in which the old samples are negative, with one location for each name."""
        merged = Merged(with_labels=True)
        for kind in self.sample_types:
            merged.periods[kind] = {self.new.period(kind)}
            names, paths = self.by_name(kind)
            positions = [merged.locations[Location(frames=(Frame(name, "", "", 0, 0, 0),))] for name in names]
            for process, ranks, (old, new) in paths:
                stack = packed([positions[rank] for rank in reversed(ranks)])
                labels: Labels = ((PROCESS_NAME, process, ""),)
                merged.count(kind, stack, labels, new, 0)
                merged.count(kind, stack, (_BASE_LABEL, *labels), -old, 0)
        merged.header.texts, merged.header.columns = self.new.header.texts, self.new.header.columns
        return merged


def _scaled(paths: Iterator[Path], scale: Fraction) -> Iterator[Path]:
    """The running total is what is rounded, so that many small stacks still add up under their callers."""
    total = scaled = 0
    for path in paths:
        total += path.weights[0]
        before, scaled = scaled, (2 * total * scale.numerator + scale.denominator) // (2 * scale.denominator)
        path.weights[0] = scaled - before
        yield path
