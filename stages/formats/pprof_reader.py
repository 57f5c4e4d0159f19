"""From pprof to OTLP, with one profile for each sample type. Addresses are copied as they are."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from stages.errors import MalformedBatch
from stages.formats import pprof_header
from stages.formats.merged import Numbering
from stages.formats.perf.names import is_kernel_path, queryable
from stages.formats.pprof_schema import Pprof
from stages.formats.tables import Tables, any_value
from stages.wire.fields import numbers, packed

_BUILD_ID = "process.executable.build_id."
_FRAME_TYPE = "profile.frame.type"
_SERVICE = b"service.name"
_PROCESS_KEYS = _SERVICE, b"process.executable.name", b"process.executable.path"
_KERNEL_HALF = 1 << 63


def from_pprof(data: bytes, for_backend: bool = False) -> bytes:
    """`data` is not compressed. Raises MalformedBatch.

    `for_backend` makes its main program its service, and the types of perf_to_profile names that Parca can query.
    """
    try:
        return _Converter(Pprof.FromString(data), for_backend).convert()
    except DecodeError:
        raise MalformedBatch("it is pprof, but cut off or damaged") from None


def _positions(table: Sequence[Any], what: str) -> dict[int, int]:
    """From pprof's ids to OTLP's indices. An id that is not here becomes 0, which means unknown."""
    positions = {entry.id: position for position, entry in enumerate(table, 1)}
    if len(positions) < len(table):  # as when two files were joined
        raise MalformedBatch(f"it is pprof, but two of its {what} share an id")
    return positions | {0: 0}


class _Converter:
    def __init__(self, source: Any, for_backend: bool) -> None:
        self._for_backend = for_backend
        self._source, self._source_strings, self._tables = source, source.string_table[:], Tables()
        self._strings, self._attributes, self._given = self._tables.strings, self._tables.attributes, self._tables.given
        self._stacks: Numbering[bytes] = Numbering(b"")

    def convert(self) -> bytes:
        dictionary = self._tables.batch.dictionary
        self._add_functions(dictionary.function_table)
        self._add_mappings(dictionary.mapping_table)
        self._add_locations(dictionary.location_table)
        resource = self._tables.batch.resource_profiles.add(resource={})
        scope = resource.scope_profiles.add()
        self._describe_columns(scope.scope.attributes)
        self._add_profiles(scope.profiles)
        if self._for_backend and (program := self._program()):
            resource.resource.attributes.add(key=_SERVICE, value=any_value(program))
        for stack in self._stacks:
            dictionary.stack_table.add(location_indices=numbers(stack))
        return self._tables.finish()

    def _program(self) -> bytes:
        """The first mapping's, unless labels say whose each sample is, as in a profile of a whole host."""
        if not self._source.mapping or any(key in _PROCESS_KEYS for key, _, _ in self._attributes):
            return b""
        path = self._text(self._source.mapping[0].filename).removesuffix(b" (deleted)")
        return b"" if path.startswith(b"[") else posixpath.basename(path)

    def _text(self, index: int) -> bytes:
        return self._source_strings[index] if 0 < index < len(self._source_strings) else b""

    def _string(self, index: int) -> int:
        return self._strings[self._text(index)]

    def _type_name(self, index: int) -> bytes:
        name = self._text(index)
        is_perfs = self._for_backend and name.endswith((b"_sample", b"_event"))
        return queryable(name.decode(errors="replace")).encode() if is_perfs else name

    def _value_type(self, source: Any) -> dict[str, int]:
        return {"type_strindex": self._string(source.type), "unit_strindex": self._string(source.unit)}

    def _describe_columns(self, attributes: Any) -> None:
        order = tuple(range(len(self._source.sample_type)))
        attributes.add(key=pprof_header.SAMPLE_TYPE_ORDER.encode(), value=any_value(order))
        if default := self._type_name(self._source.default_sample_type):
            attributes.add(key=pprof_header.DEFAULT_SAMPLE_TYPE.encode(), value=any_value(default))

    def _add_functions(self, table: Any) -> None:
        for function in self._source.function:
            table.add(
                name_strindex=self._string(function.name),
                system_name_strindex=self._string(function.system_name),
                filename_strindex=self._string(function.filename),
                start_line=function.start_line,
            )

    def _add_mappings(self, table: Any) -> None:
        for position, mapping in enumerate(self._source.mapping):
            build_id = self._text(mapping.build_id)
            kind = "go" if b"/" in build_id or build_id == b"redacted" else "gnu"
            flags = {key: getattr(mapping, field) for field, key in pprof_header.FLAGS.items()}
            table.add(
                memory_start=mapping.memory_start,
                memory_limit=mapping.memory_limit,
                file_offset=mapping.file_offset,
                filename_strindex=self._string(mapping.filename),
                attribute_indices=self._given(
                    {_BUILD_ID + kind: build_id, **flags, pprof_header.IS_MAIN: position == 0}
                ),
            )

    def _add_locations(self, table: Any) -> None:
        source = self._source
        mappings, functions = _positions(source.mapping, "mappings"), _positions(source.function, "functions")
        by_id = {mapping.id: mapping for mapping in source.mapping}
        in_kernel = {key for key, one in by_id.items() if is_kernel_path(self._text(one.filename).decode("latin-1"))}
        for location in source.location:
            added = table.add(mapping_index=mappings.get(location.mapping_id, 0), address=location.address)
            lines = [(functions.get(line.function_id, 0), line) for line in location.line]
            called = [source.function[index - 1] for index, _ in lines if index]
            # Go's runtime gives a frame that it cannot name one line, with a function that has no name.
            if any(map(self._has_name, called)):
                for index, line in lines:
                    added.lines.add(function_index=index, line=line.line, column=line.column)
            is_kernel = location.mapping_id in in_kernel  # its address is no ELF address
            kind = b"kernel" if is_kernel else self._frame_type(location, called, by_id.get(location.mapping_id))
            added.attribute_indices.extend(self._given({_FRAME_TYPE: kind, pprof_header.IS_FOLDED: location.is_folded}))

    def _frame_type(self, location: Any, functions: list[Any], mapping: Any) -> bytes:
        """Nothing where the mapping's build id is enough to show that the frame is ours to name."""
        is_go = bool(functions) and self._text(functions[0].filename).endswith((b".go", b".s", b"<autogenerated>"))
        if is_go and len(functions) == 1 and not functions[0].start_line:
            return b"go"  # the eBPF profiler names Go frames without start lines; as Go frames they get a better answer
        if mapping is None or self._text(mapping.build_id) or not 0 < location.address < _KERNEL_HALF:
            return b""
        # Profilers of other runtimes make up addresses for their named frames, but no range that holds them.
        is_mapped = mapping.memory_start <= location.address < mapping.memory_limit
        if is_mapped or not any(map(self._has_name, functions)):
            return b"go" if is_go else b"native"
        return b""

    def _has_name(self, function: Any) -> bool:
        return bool(self._text(function.name) or self._text(function.system_name))

    def _column_types(self) -> list[tuple[bytes, bytes]]:
        """The second of two equal columns becomes NAME_2. Whoever reads OTLP adds up profiles of one type."""
        given = [(self._type_name(kind.type), self._text(kind.unit)) for kind in self._source.sample_type]
        taken, seen, types = set(given), Counter[tuple[bytes, bytes]](), []
        for kind in given:
            seen[kind] += 1
            own = kind
            while seen[kind] > 1 and (own := (b"%s_%d" % (kind[0], seen[kind]), kind[1])) in taken:
                seen[kind] += 1
            taken.add(own)
            types.append(own)
        return types

    def _add_profiles(self, profiles: Any) -> None:
        source = self._source
        texts = {key: self._text(getattr(source, field)) for field, key in pprof_header.TEXTS.items()}
        attributes = self._given({pprof_header.COMMENT: tuple(map(self._text, source.comment)), **texts})
        for name, unit in self._column_types():
            profiles.add(
                sample_type={"type_strindex": self._strings[name], "unit_strindex": self._strings[unit]},
                period_type=self._value_type(source.period_type),
                period=source.period,
                time_unix_nano=max(source.time_nanos, 0),
                duration_nano=max(source.duration_nanos, 0),
                attribute_indices=attributes,
            )
        locations = _positions(source.location, "locations")
        for sample in source.sample:
            if len(sample.value) != len(profiles):
                raise MalformedBatch("it is pprof, but a sample lacks a value for each sample type")
            stack = self._stacks[packed(locations.get(one, 0) for one in sample.location_id)]
            labels = self._labels(sample)
            for profile, value in zip(profiles, sample.value, strict=True):
                if value:
                    profile.samples.add(stack_index=stack, attribute_indices=labels, values=[value])
        # Parca refuses a request in which a profile has no samples, so a column of zeros keeps one of them.
        first = next((profile.samples[0] for profile in profiles if profile.samples), None)
        like_first = {"stack_index": first.stack_index, "attribute_indices": first.attribute_indices} if first else {}
        for profile in profiles:
            if not profile.samples:
                profile.samples.add(values=[0], **like_first)

    def _labels(self, sample: Any) -> list[int]:
        """OTLP allows a key once, so several values become an array, with one unit."""
        values: dict[bytes, list[bytes | int]] = {}
        units: dict[bytes, bytes] = {}
        for label in sample.label:
            if key := self._text(label.key):
                values.setdefault(key, []).append(self._text(label.str) if label.str else label.num)
                units[key] = units.get(key) or self._text(label.num_unit)
        return [self._attributes[key, tuple(each) if each[1:] else each[0], units[key]] for key, each in values.items()]
