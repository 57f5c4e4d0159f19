"""The merged profile as pprof, for `go tool pprof` and `go build -pgo`."""

import gzip
from collections import Counter
from collections.abc import Iterator
from typing import Any

from stages.formats.merged import File, Frame, Labels, Location, Merged, Numbering, SampleType
from stages.formats.pprof_header import DEFAULT_SAMPLE_TYPE, FLAGS, IS_MAIN, TEXTS
from stages.formats.pprof_schema import Pprof
from stages.formats.stacks import Totals, respell
from stages.samples.attributes import Scalar, elements
from stages.wire.fields import numbers, packed
from stages.wire.reader import LEN
from stages.wire.writer import Writer

_LARGEST, _ALL_BITS = (1 << 63) - 1, (1 << 64) - 1
_SAMPLE, _LOCATION_IDS, _VALUES = 2 << 3 | LEN, 1 << 3 | LEN, 2 << 3 | LEN


def to_pprof(merged: Merged) -> bytes:
    """Each sample type has a column of its own. The bytes do not depend on the order in which batches were added."""
    return gzip.compress(_Writer(merged).write(), compresslevel=6, mtime=0)


def _clamped(value: int) -> int:
    return max(min(value, _LARGEST), -_LARGEST)


def _columns_of(merged: Merged) -> tuple[dict[SampleType, str], str]:
    """The sample types in order, and the default one. A pprof input keeps its own, or its lack of a default."""
    names = merged.sample_types()
    in_order = {kind: names[kind] for _, kind in sorted(merged.header.columns) if kind in names}
    if len(in_order) < len(names):
        return names, next(iter(names.values()))
    default = merged.header.text(DEFAULT_SAMPLE_TYPE)
    return in_order, default if default in names.values() else ""


def _system_name(frame: Frame, location: Location) -> str:
    """pprof takes a name that equals its system name for C++, and drops what lies in its angle brackets."""
    is_not_cpp = frame.name.startswith("<") or not location.is_compiled
    return "" if frame.system_name == frame.name and "<" in frame.name and is_not_cpp else frame.system_name


class _Writer:
    def __init__(self, merged: Merged) -> None:
        self._merged, self._profile = merged, Pprof()
        self._strings = Numbering("")
        self._columns, self._default = _columns_of(merged)
        self._groups: dict[Labels, list[tuple[int, Totals, int]]] = {}  # each with its column and its factor
        for column, kind in enumerate(self._columns):
            for labels, totals, factor in merged.groups(kind):
                self._groups.setdefault(labels, []).append((column, totals, factor))

    def write(self) -> bytes:
        """Samples are written straight as bytes: in a message, each frame would take eight of them."""
        self._add_header()
        locations = list(self._merged.locations)
        in_order = sorted(locations)
        self._add_locations(in_order, self._add_mappings(locations))
        ids = {location: packed([number]) for number, location in enumerate(in_order, 1)}
        samples = self._samples([ids[location] for location in locations])
        self._profile.string_table.extend(text.encode() for text in self._strings)
        sample_types = Pprof(sample_type=self._profile.sample_type)
        self._profile.ClearField("sample_type")
        return b"".join([sample_types.SerializeToString(), samples, self._profile.SerializeToString()])

    def _add_header(self) -> None:
        profile, strings, kinds = self._profile, self._strings, self._columns
        for kind, name in kinds.items():
            profile.sample_type.add(type=strings[name], unit=strings[kind.unit])
        if first := next(iter(kinds), None):
            profile.default_sample_type = strings[self._default]
            profile.period_type.type, profile.period_type.unit = strings[first.period_type], strings[first.period_unit]
            profile.period = self._merged.period(first)
        else:
            profile.sample_type.add(type=strings["samples"], unit=strings["count"])  # Go's tools want one
        profile.time_nanos = _clamped(min(self._merged.times, default=0))
        profile.duration_nanos = _clamped(self._merged.duration)
        profile.comment.extend(strings[line] for line in self._merged.header.all_comments())
        for field, key in TEXTS.items():
            setattr(profile, field, strings[self._merged.header.text(key)])

    def _add_mappings(self, locations: list[Location]) -> dict[File, int]:
        """pprof takes the first for the main program. Unless an input named that, it is the root of most stacks."""
        roots = Counter(locations[root].file for root in self._roots())
        said = self._merged.header.files
        found = {location.file for location in locations} | {file for file, _ in said}
        files = sorted(found - {File()}, key=lambda file: ((file, IS_MAIN) not in said, -roots[file], file))
        named = {location.file for location in locations if location.frames}
        for number, file in enumerate(files, 1):
            flags = [flag for flag, key in FLAGS.items() if (file, key) in said]
            self._profile.mapping.add(
                id=number,
                memory_start=file.memory_start,
                memory_limit=file.memory_limit,
                file_offset=file.file_offset,
                filename=self._strings[file.path],
                build_id=self._strings[next(filter(None, (*file.ids.identifying(), *file.ids)), "")],
                # With none of these, pprof looks for a file of that name and replaces our names with what it finds.
                **dict.fromkeys(flags or FLAGS, bool(flags) or file in named),
            )
        return {file: number for number, file in enumerate(files, 1)}

    def _add_locations(self, locations: list[Location], mapping_ids: dict[File, int]) -> None:
        functions: Numbering[tuple[str, str, str, int]] = Numbering()
        for number, location in enumerate(locations, 1):
            added = self._profile.location.add(
                id=number,
                mapping_id=mapping_ids.get(location.file, 0),
                address=location.address,
                is_folded=location.is_folded,
            )
            for frame in location.frames:
                function = frame.name, _system_name(frame, location), frame.file, frame.start_line
                added.line.add(function_id=functions[function] + 1, line=frame.line, column=frame.column)
        for number, (name, system_name, file, start_line) in enumerate(functions, 1):
            self._profile.function.add(
                id=number,
                name=self._strings[name],
                system_name=self._strings[system_name],
                filename=self._strings[file],
                start_line=start_line,
            )

    def _roots(self) -> Iterator[int]:
        for groups in self._groups.values():
            for _, totals, _ in groups:
                yield from ([*numbers(stack)][-1] for stack in totals if stack)

    def _samples(self, location_ids: list[bytes]) -> memoryview:
        output = Writer()
        distinct = {label for labels in self._groups for label in labels}
        rank = {label: at for at, label in enumerate(sorted(distinct, key=repr))}  # numbers and texts do not compare
        for labels in sorted(self._groups, key=lambda labels: packed(map(rank.__getitem__, labels))):
            rows: dict[bytes, list[int]] = {}
            for column, totals, factor in self._groups[labels]:
                for stack, weight in totals.items():
                    if weight:
                        row = rows.setdefault(respell(stack, location_ids, False), [0] * len(self._columns))
                        row[column] += weight * factor
            with_labels = self._sample_with(labels) if rows else b""
            for ids in sorted(rows):
                sample = output.begin(_SAMPLE)
                output.text(_LOCATION_IDS, ids)
                output.text(_VALUES, packed([_clamped(value) & _ALL_BITS for value in rows[ids]]))
                output.copy(with_labels, 0, len(with_labels))
                output.end(sample)
        return output.written()

    def _sample_with(self, labels: Labels) -> bytes:
        """Many samples share their labels, and copying them is much quicker than adding each."""
        sample = Pprof().sample.add()
        for name, values, unit in labels:
            for value in elements(values):
                self._add_label(sample.label, name, value, unit)
        return bytes(sample.SerializeToString())

    def _add_label(self, labels: Any, key: str, value: Scalar, unit: str) -> None:
        strings = self._strings
        if isinstance(value, int):  # pprof drops a zero that has no unit, and takes a missing unit to be the key
            labels.add(key=strings[key], num=value, num_unit=strings[unit or ("" if value else key)])
        elif value:
            labels.add(key=strings[key], str=strings[value])
