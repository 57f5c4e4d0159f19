"""Many batches added up into one profile, which pprof, folded stacks and the flame graph are all written from."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping
from math import gcd
from typing import Any, NamedTuple, TypeVar

from stages.decode import is_placeholder
from stages.formats import pprof_header
from stages.formats.perf.names import JIT_MAP
from stages.formats.stacks import Seen, Stack, Stacks, Totals, respell
from stages.limits import DEFAULT_LIMITS, Limits
from stages.otlp.dictionary import Dictionary
from stages.otlp.messages import class_of
from stages.otlp.outline import take_apart
from stages.otlp.revisions import revision_of
from stages.otlp.schema import parse
from stages.samples.attributes import Value, elements
from stages.wire.fields import packed
from symbolizer.executables import ExecutableId

T = TypeVar("T")


class Numbering(dict[T, int]):
    """Gives each distinct key the next index. Iterating gives the keys in the order of their indices."""

    def __init__(self, *first: T) -> None:
        super().__init__({key: index for index, key in enumerate(first)})

    def __missing__(self, key: T) -> int:
        self[key] = len(self)
        return self[key]


Labels = tuple[tuple[str, Value, str], ...]  # key, value, unit
PROCESS_NAME = "process.executable.name"
_MERGED_PER_ENTRY = 10


class SampleType(NamedTuple):
    name: str
    unit: str
    period_type: str  # samples of CPU time and of wall time are both called "samples"
    period_unit: str
    repeat: int = 0  # how many earlier columns of its pprof file have the same four

    @property
    def counts_periods(self) -> bool:
        """Each unit stands for one period of the sampling, so its worth depends on the rate."""
        return self.name in ("samples", self.period_type) and self.unit in ("count", "samples", "")

    def preference(self) -> tuple[bool, bool, "SampleType"]:
        """CPU time comes first."""
        return self.name not in ("samples", "cpu"), self.period_type != "cpu" or self.name != "samples", self


class File(NamedTuple):
    path: str = ""
    ids: ExecutableId = ExecutableId()
    memory_start: int = 0
    memory_limit: int = 0
    file_offset: int = 0

    @property
    def name(self) -> str:
        """Without what differs from run to run, or what perf appends to [kernel.kallsyms]."""
        name = posixpath.basename(self.path)
        if JIT_MAP.fullmatch(self.path):
            return "[JIT]"
        return "".join(name.partition("]")[:2]) if name.startswith("[") else name


class Frame(NamedTuple):
    name: str
    system_name: str
    file: str
    start_line: int
    line: int
    column: int


class Location(NamedTuple):
    file: File = File()
    address: int = 0
    frames: tuple[Frame, ...] = ()  # innermost first
    kind: str = ""  # such as native, go, kernel or jvm
    is_folded: bool = False  # the linker gave several functions this address

    @property
    def is_compiled(self) -> bool:
        """Symbols can name it. An interpreter's or a JIT's frames have only the profiler's names."""
        return self.kind in ("native", "go", "rust", "")

    @property
    def is_unnamed(self) -> bool:
        """It has no frames, or only a placeholder."""
        frames = self.frames
        return not frames or (len(frames) == 1 and not frames[0].file and is_placeholder(frames[0].name.encode()))

    @property
    def names(self) -> list[str]:
        """Outermost first."""
        return [frame.name for frame in reversed(self.frames)] or [self.stand_in]

    @property
    def stand_in(self) -> str:
        """What to show when it has no frames. Its address is left out, so that a file's unnamed frames add up."""
        name = self.file.name or ("" if self.kind == "native" else self.kind) or "unknown"
        return name if name.startswith("[") else f"[{name}]"


class _Profile(NamedTuple):
    kind: SampleType
    header: Any
    resource: Any  # its attributes
    samples: list[bytes]


class Merged:
    """Its size follows the distinct stacks and labels, not the length of the input."""

    def __init__(self, *, with_labels: bool) -> None:
        """Without labels, a sample keeps only its process's name."""
        self._with_labels = with_labels
        self.locations: Numbering[Location] = Numbering()
        self._totals: dict[SampleType, dict[tuple[Labels, int], Totals]] = {}  # by labels and period
        self.periods: dict[SampleType, set[int]] = {}
        self.times: tuple[int, ...] = ()  # the earliest start and the latest end, once there are any
        self.longest_duration = 0  # for profiles that do not say when they began
        self.header = pprof_header.Header()
        self._seen = Seen()
        self._shared: dict[Any, Any] = {}  # one copy of each file, frame and label

    def add(self, message: bytes, limits: Limits = DEFAULT_LIMITS) -> None:
        """For a batch that has passed `check_samples`. Raises MalformedBatch, having added nothing."""
        revision, dictionary, header = revision_of(message), Dictionary(message), pprof_header.Header()
        stacks = Stacks(dictionary, class_of("Sample", revision), self._seen, self._position)
        profiles: list[_Profile] = []
        for resource in take_apart(message):
            attributes = parse(class_of("ResourceProfiles", revision), resource.header).resource.attributes
            for scope in resource.scopes:
                parsed = [parse(class_of("Profile", revision), profile.header) for profile in scope.profiles]
                described = parse(class_of("ScopeProfiles", revision), scope.header).scope
                kinds = _note_scope(header, stacks, described, parsed)
                in_scope = (
                    _Profile(kind, one, attributes, profile.samples)
                    for kind, one, profile in zip(kinds, parsed, scope.profiles, strict=True)
                )
                profiles += (profile for profile in in_scope if profile.samples)
        _check_work(profiles, stacks, limits)
        if header.columns:  # it was pprof, which also lists the files that no sample is in
            _note_files(header, stacks, dictionary)
        self.header.absorb(header)
        for profile in profiles:
            self._add_profile(profile, stacks)

    def _position(self, file: Any, address: int, frames: Any, kind: str, is_folded: bool) -> int:
        frames = tuple(self._one_copy(Frame._make(frame)) for frame in frames)
        return self.locations[Location(self._one_copy(File(*file)), address, frames, kind, is_folded)]

    def _one_copy(self, value: T) -> T:
        copy: T = self._shared.setdefault(value, value)
        return copy

    def _add_profile(self, profile: _Profile, stacks: Stacks) -> None:
        header, texts, kind = profile.header, stacks.texts, profile.kind
        self.periods.setdefault(kind, set()).add(header.period)
        if header.time_unix_nano:
            self._cover(header.time_unix_nano, header.time_unix_nano + header.duration_nano)
        self.longest_duration = max(self.longest_duration, header.duration_nano)
        shared = [(key, value, "") for key, value in texts.pairs(profile.resource).items()]
        shared += (one for one in texts.with_units(header.attribute_indices) if one[0] not in pprof_header.PROFILE_KEYS)
        period = max(header.period, 0) if kind.counts_periods else 0
        stacks.add_up(
            profile.samples, lambda *own: self._totals_of(kind, self._labels(shared + texts.of_sample(*own)), period)
        )

    def _totals_of(self, kind: SampleType, labels: Labels, period: int) -> Totals:
        return self._totals.setdefault(kind, {}).setdefault((labels, period), {})

    def count(self, kind: SampleType, stack: Stack, labels: Labels, weight: int, period: int) -> None:
        totals = self._totals_of(kind, labels, period)
        totals[stack] = totals.get(stack, 0) + weight

    def absorb(self, other: "Merged") -> None:
        """`other` is left without samples, so that none is in memory twice."""
        positions = [packed([self.locations[location]]) for location in other.locations]
        while other._totals:
            kind, groups = other._totals.popitem()
            while groups:
                (labels, period), totals = groups.popitem()
                for stack, weight in totals.items():
                    self.count(kind, respell(stack, positions, False), labels, weight, period)
            self.periods.setdefault(kind, set()).update(other.periods[kind])
        self._cover(*other.times)
        self.longest_duration = max(self.longest_duration, other.longest_duration)
        self.header.absorb(other.header)

    def total(self, kind: SampleType) -> int:
        """Of the weights that `stacks` gives."""
        return sum(weight for _, _, weight in self.stacks(kind))

    def sample_types(self) -> dict[SampleType, str]:
        """Each with a name that no other has, the most telling one first."""
        names = Counter(kind.name for kind in self._totals if not kind.repeat)
        default = self.header.text(pprof_header.DEFAULT_SAMPLE_TYPE)

        def rank(kind: SampleType) -> tuple[object, ...]:
            is_empty = not any(any(totals.values()) for totals in self._totals[kind].values())
            return is_empty, kind.name != default, kind.preference()

        def name_of(kind: SampleType) -> str:
            name = (kind.name if names[kind.name] <= 1 else "_".join(filter(None, kind[:4]))) or "unknown"
            return f"{name}_{kind.repeat + 1}" if kind.repeat else name

        return {kind: name_of(kind) for kind in sorted(self._totals, key=rank)}

    def has_mixed_rates(self, kind: SampleType) -> bool:
        return kind.counts_periods and len(self._known_periods(kind)) > 1

    def period(self, kind: SampleType) -> int:
        """What one unit of weight stands for, or 0. With mixed rates it divides every period, so nothing is rounded."""
        periods = self.periods[kind]
        return gcd(*self._known_periods(kind)) if self.has_mixed_rates(kind) else max(periods) * (len(periods) == 1)

    @property
    def duration(self) -> int:
        return self.times[1] - self.times[0] if self.times else self.longest_duration

    def stacks(self, kind: SampleType) -> Iterator[tuple[str, Stack, int]]:
        """`(process, stack, weight)`, for the outputs that are drawn and so cannot show a weight below 1."""
        for labels, totals, factor in self.groups(kind):
            process = _process_of({key: value for key, value, _ in labels})
            yield from ((process, stack, weight * factor) for stack, weight in totals.items() if weight > 0)

    def groups(self, kind: SampleType) -> Iterator[tuple[Labels, Totals, int]]:
        """Labels, their stacks, and what to multiply those weights by. Labels come once for each period."""
        unit = self.period(kind) if self.has_mixed_rates(kind) else 0
        shortest = min(self._known_periods(kind), default=0)  # for profiles that give none
        for (labels, period), totals in self._totals.get(kind, {}).items():
            yield labels, totals, (period or shortest) // unit if unit else 1

    def _known_periods(self, kind: SampleType) -> list[int]:
        return [period for period in self.periods.get(kind, ()) if period > 0]

    def _labels(self, attributes: list[tuple[str, Value, str]]) -> Labels:
        if self._with_labels:
            return tuple(
                self._one_copy(label) for _, label in sorted({label[0]: label for label in attributes}.items())
            )
        return ((PROCESS_NAME, _process_of({key: value for key, value, _ in attributes}), ""),)

    def _cover(self, *times: int) -> None:
        if times:
            self.times = min(self.times + times), max(self.times + times)


def _check_work(profiles: list[_Profile], stacks: Stacks, limits: Limits) -> None:
    """A stack or a resource's attributes are stored once, but merging reads them again for each sample."""
    work = 0
    for _, header, resource, samples in profiles:
        work += (len(resource) + len(header.attribute_indices)) * len(samples)
        work += stacks.frames_in(samples)
    if work > _MERGED_PER_ENTRY * limits.max_entries:
        raise limits.exceeded("max_entries", f"its samples have {work} frames and attributes to merge, ten to an entry")


def _process_of(attributes: Mapping[str, Value]) -> str:
    path = str(attributes.get("process.executable.path", ""))
    return str(attributes.get(PROCESS_NAME) or posixpath.basename(path) or attributes.get("service.name", ""))


def _sample_type(profile: Any, stacks: Stacks) -> SampleType:
    kinds = profile.sample_type, profile.period_type
    return SampleType._make(
        [*(stacks.texts.string(at) for one in kinds for at in (one.type_strindex, one.unit_strindex)), 0]
    )


def _note_scope(header: pprof_header.Header, stacks: Stacks, scope: Any, profiles: list[Any]) -> list[SampleType]:
    """Returns each profile's type. Profiles of one type add up, unless they were columns of one pprof file."""
    texts, kinds = stacks.texts, [_sample_type(profile, stacks) for profile in profiles]
    if attributes := texts.pairs(scope.attributes):
        header.note(attributes)
    if pprof_header.SAMPLE_TYPE_ORDER in attributes:
        order = [at for at in elements(attributes[pprof_header.SAMPLE_TYPE_ORDER]) if isinstance(at, int)]
        positions = order if len(order) == len(profiles) else range(len(profiles))  # filtered
        earlier = Counter[SampleType]()
        for at, kind in enumerate(kinds):
            kinds[at] = kind._replace(repeat=earlier[kind])
            earlier[kind] += 1
        header.columns.update(zip(positions, kinds, strict=True))
    for profile in profiles:
        if profile.attribute_indices:
            header.note(texts.indexed(profile.attribute_indices))
        if comments := getattr(profile, "comment_strindices", None):  # OTLP 1.8 only
            header.comments.add(tuple(map(texts.string, comments)))
    return kinds


def _note_files(header: pprof_header.Header, stacks: Stacks, dictionary: Dictionary) -> None:
    for index, file in enumerate(stacks.files[1:], 1):
        attributes = stacks.texts.indexed(parse(class_of("Mapping"), dictionary.mappings.text(index)).attribute_indices)
        flags = (key for key, value in attributes.items() if value == "true")
        header.files.update((File(*file), flag) for flag in ("", *flags))
