"""The merged profile as pprof, for `go tool pprof` and `go build -pgo`."""

import gzip
from collections import Counter
from typing import Any

from stages.formats.merged import File, Labels, Location, Merged, Numbering, SampleType, Stack
from stages.formats.pprof_header import DEFAULT_SAMPLE_TYPE, FLAGS, IS_MAIN, TEXTS
from stages.formats.pprof_schema import Pprof
from stages.samples.attributes import Scalar, elements
from symbolizer.executables import REDACTED

_LARGEST = (1 << 63) - 1


def to_pprof(merged: Merged) -> bytes:
    """Each sample type has a column of its own. The bytes do not depend on the order in which batches were added."""
    return gzip.compress(_Writer(merged).write().SerializeToString(), compresslevel=6, mtime=0)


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


class _Writer:
    def __init__(self, merged: Merged) -> None:
        self._merged, self._profile = merged, Pprof()
        self._strings = Numbering("")
        self._columns, self._default = _columns_of(merged)
        self._samples = [list(merged.samples(kind)) for kind in self._columns]

    def write(self) -> Any:
        self._add_header()
        locations = list(self._merged.locations)
        order = sorted(range(len(locations)), key=locations.__getitem__)
        mapping_ids = self._add_mappings(locations)
        self._add_locations([locations[position] for position in order], mapping_ids)
        self._add_samples({position: number for number, position in enumerate(order, 1)})
        self._profile.string_table.extend(text.encode() for text in self._strings)
        return self._profile

    def _add_header(self) -> None:
        profile, strings, kinds = self._profile, self._strings, self._columns
        for kind, name in kinds.items():
            profile.sample_type.add(type=strings[name], unit=strings[kind.unit])
        if first := next(iter(kinds), None):
            profile.default_sample_type = strings[self._default]
            profile.period_type.type, profile.period_type.unit = strings[first.period_type], strings[first.period_unit]
            periods = self._merged.periods[first]
            profile.period = max(periods) if len(periods) == 1 else 0
        else:
            profile.sample_type.add(type=strings["samples"], unit=strings["count"])  # Go's tools want one
        if self._merged.times:
            start, end = self._merged.times
            profile.time_nanos, profile.duration_nanos = _clamped(start), _clamped(end - start)
        else:
            profile.duration_nanos = _clamped(self._merged.longest_duration)
        profile.comment.extend(strings[line] for line in self._merged.header.all_comments())
        for field, key in TEXTS.items():
            setattr(profile, field, strings[self._merged.header.text(key)])

    def _add_mappings(self, locations: list[Location]) -> dict[File, int]:
        """pprof takes the first for the main program. Unless an input named that, it is the root of most stacks."""
        roots: Counter[File] = Counter()
        for samples in self._samples:
            roots.update(locations[stack[-1]].file for stack, _, _ in samples if stack)
        said = self._merged.header.files
        found = {location.file for location in locations} | {file for file, _ in said}
        files = sorted(found - {File()}, key=lambda file: ((file, IS_MAIN) not in said, -roots[file], file))
        named = {location.file for location in locations if location.frames}
        for number, file in enumerate(files, 1):
            gnu, go, htlhash = file.ids
            flags = [flag for flag, key in FLAGS.items() if (file, key) in said]
            self._profile.mapping.add(
                id=number,
                memory_start=file.memory_start,
                memory_limit=file.memory_limit,
                file_offset=file.file_offset,
                filename=self._strings[file.path],
                build_id=self._strings[htlhash if go == REDACTED else gnu or go or htlhash],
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
                added.line.add(function_id=functions[frame[:4]] + 1, line=frame.line, column=frame.column)
        for number, (name, system_name, file, start_line) in enumerate(functions, 1):
            self._profile.function.add(
                id=number,
                name=self._strings[name],
                system_name=self._strings[system_name or name],
                filename=self._strings[file],
                start_line=start_line,
            )

    def _add_samples(self, location_ids: dict[int, int]) -> None:
        rows: dict[Labels, dict[Stack, list[int]]] = {}
        for column, samples in enumerate(self._samples):
            for stack, labels, weight in samples:
                if weight:
                    ids = tuple(map(location_ids.__getitem__, stack))
                    rows.setdefault(labels, {}).setdefault(ids, [0] * len(self._samples))[column] = _clamped(weight)
        in_order = sorted(rows, key=repr)
        with_labels: dict[int, bytes] = {}
        for ids, at in sorted((ids, at) for at, labels in enumerate(in_order) for ids in rows[labels]):
            sample = self._profile.sample.add(location_id=ids, value=rows[in_order[at]][ids])
            if at not in with_labels:
                with_labels[at] = self._sample_with(in_order[at])
            sample.MergeFromString(with_labels[at])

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
