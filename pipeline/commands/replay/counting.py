"""How many samples pass through each file, and how many of them have an unnamed frame there."""

from collections import Counter, defaultdict
from math import gcd
from typing import NamedTuple

from stages.errors import UnsupportedRevision
from stages.formats.merged import Numbering, SampleType
from stages.formats.pprof_header import DEFAULT_SAMPLE_TYPE
from stages.otlp.dictionary import Dictionary
from stages.otlp.mappings import Attributes
from stages.otlp.messages import class_of
from stages.otlp.outline import take_apart
from stages.otlp.revisions import revision_of
from stages.otlp.schema import parse, tag_of
from stages.samples.attributes import Texts
from stages.samples.weights import Weigher, marks_by_file
from stages.wire.fields import numbers
from symbolizer.common.arrays import Numbers
from symbolizer.executables import ExecutableId

_PATH = tag_of("Mapping.filename_strindex")
_LONGEST_PATH = 4096
_SAMPLES, _UNNAMED, _UNNAMED_LEAVES = range(3)

File = ExecutableId | str  # a file without an id is known by its path, which is empty for frames in no mapping


class Weights(NamedTuple):
    samples: int = 0
    unnamed: int = 0  # with an unnamed frame
    unnamed_leaves: int = 0  # whose innermost frame is unnamed


class Tally(NamedTuple):
    kind: SampleType
    total: Weights
    files: dict[File, Weights]


class SampleCounts:
    """Of named batches. Sample types are kept apart, since their weights cannot be added."""

    def __init__(self) -> None:
        self.paths: dict[File, str] = {}
        self.has_samples = False
        self._defaults: set[str] = set()
        # By type and period, then by file and column. None stands for all files.
        self._weights: dict[tuple[SampleType, int], Counter[tuple[File | None, int]]] = defaultdict(Counter)

    def add(self, message: bytes) -> None:
        """Raises MalformedBatch, having added nothing."""
        try:
            self._add(message, revision_of(message))
        except UnsupportedRevision:
            self.has_samples = True  # they cannot be read, but they pass

    def absorb(self, other: "SampleCounts") -> None:
        self.paths = other.paths | self.paths
        self.has_samples |= other.has_samples
        self._defaults |= other._defaults
        for key, weights in other._weights.items():
            self._weights[key].update(weights)

    def tally(self) -> Tally | None:
        """For the sample type that a flame graph shows first. None when no sample weighs anything."""
        kinds = {kind for (kind, _), weights in self._weights.items() if weights[None, _SAMPLES]}
        default = next(iter(self._defaults)) if len(self._defaults) == 1 else None
        if not kinds:
            return None
        kind = min(kinds, key=lambda kind: (kind.name != default, kind.preference()))
        by_period = {period: weights for (each, period), weights in self._weights.items() if each == kind}
        # A sample at 20 Hz stands for as much time as five at 100 Hz.
        unit = gcd(*(period for period in by_period if period > 0)) if kind.counts_periods else 0
        columns: dict[File | None, list[int]] = defaultdict(lambda: [0] * len(Weights._fields))
        for period, weights in by_period.items():
            for (file, column), weight in weights.items():
                columns[file][column] += weight * period // unit if unit and period > 0 else weight
        files = {file: Weights(*found) for file, found in columns.items() if file is not None}
        return Tally(kind, Weights(*columns[None]), files)

    def _add(self, message: bytes, revision: object) -> None:
        dictionary = Dictionary(message)
        texts, (files, file_of) = Texts(dictionary), self._files_of(dictionary)
        weigher = Weigher(dictionary, class_of("Sample", revision), marks_by_file(dictionary, file_of))
        totals: dict[tuple[int, ...], dict[bytes, int]] = defaultdict(dict)
        scopes = [scope for resource in take_apart(message) for scope in resource.scopes]
        for data, samples in (profile for scope in scopes for profile in scope.profiles):
            header = parse(class_of("Profile", revision), data)
            own, of_period = header.sample_type, header.period_type
            key = own.type_strindex, own.unit_strindex, of_period.type_strindex, of_period.unit_strindex, header.period
            weigher.add_up(samples, totals[key])
        described = [parse(class_of("ScopeProfiles"), data).scope for data in {scope.header for scope in scopes}]
        self._defaults.update(
            str(default) for scope in described if (default := texts.pairs(scope.attributes).get(DEFAULT_SAMPLE_TYPE))
        )
        for (*names, period), by_marks in totals.items():
            name, unit, period_type, period_unit = map(texts.string, names)
            self.has_samples |= any(by_marks) or any(by_marks.values())
            _spread(by_marks, files, self._weights[SampleType(name, unit, period_type, period_unit), period])

    def _files_of(self, dictionary: Dictionary) -> tuple[list[File], Numbers]:
        files, file_of, attributes = Numbering[File](""), Numbers(1), Attributes(dictionary)
        for index in range(1, dictionary.mappings.size):
            mapping = dictionary.mappings.entry(index)
            name = mapping.number(_PATH)
            ids = attributes.executable_of(mapping)
            if not (ids and ids in self.paths):
                path = dictionary.strings.entry(name).tail(_LONGEST_PATH).decode(errors="replace") if name else ""
                self.paths[ids or path] = path
            file_of.append(files[ids or path])
        return list(files), file_of


def _spread(by_marks: dict[bytes, int], files: list[File], weights: Counter[tuple[File | None, int]]) -> None:
    """The last row is for all files together."""
    rows = [[0] * len(Weights._fields) for _ in range(len(files) + 1)]
    for key, weight in by_marks.items():
        marks = list(numbers(key))
        unnamed = [mark >> 1 for mark in marks if mark & 1]
        for file in {*(mark >> 1 for mark in marks), -1}:
            rows[file][_SAMPLES] += weight
        for file in (*unnamed, -1) if unnamed else ():
            rows[file][_UNNAMED] += weight
        for file in (unnamed[0], -1) if unnamed and marks[0] & 1 else ():
            rows[file][_UNNAMED_LEAVES] += weight
    for name, row in zip([*files, None], rows, strict=True):
        for column, weight in enumerate(row):
            if weight:
                weights[name, column] += weight
