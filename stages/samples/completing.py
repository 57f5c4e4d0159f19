"""Adds to a batch what its recorder left out: a mapping's build ids, and the names that only a host could know."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from stages.otlp.dictionary import Dictionary
from stages.otlp.mappings import Attributes
from stages.otlp.revisions import decode_fully
from stages.samples.attributes import Texts, Value
from stages.samples.weights import marks_by_file
from symbolizer.common.arrays import Numbers
from symbolizer.executables import ExecutableId

_LONGEST_PATH = 4096


class Mapped(NamedTuple):
    """A mapping that some location lies in."""

    position: int
    path: str  # as `os.fsdecode` would give it
    ids: ExecutableId
    start: int
    limit: int
    offset: int


class Completion:
    def __init__(self, message: bytes) -> None:
        """Raises MalformedBatch, which includes UnsupportedRevision."""
        self._message, self._batch, sent = message, decode_fully(message), Dictionary(message)
        self._dictionary, self._texts, self._is_changed = self._batch.dictionary, Texts(sent), False
        self._functions: dict[bytes, int] = {}
        own_numbers, used, attributes = Numbers(), set(), Attributes(sent)
        for position in range(max(sent.mappings.size, 1)):
            own_numbers.append(position)
        self._unnamed: dict[int, list[int]] = defaultdict(list)  # the locations of each mapping
        for location, mark in enumerate(marks_by_file(sent, own_numbers).view()[:-1]):
            used.add(mark >> 1)
            if mark & 1:
                self._unnamed[mark >> 1].append(location)
        self.mappings = []
        for position in sorted(used - {0}):
            entry = self._dictionary.mapping_table[position]
            ids = attributes.executable_of(sent.mappings.entry(position))
            path = sent.strings.entry(entry.filename_strindex % 2**32).head(_LONGEST_PATH)
            place = entry.memory_start, entry.memory_limit, entry.file_offset
            self.mappings.append(Mapped(position, path.decode(errors="surrogateescape"), ids or ExecutableId(), *place))

    def programs(self) -> Iterator[str]:
        """The path of each resource's program. The eBPF profiler gives a mapping only its base name."""
        for resource in self._batch.resource_profiles:
            if path := self._texts.pairs(resource.resource.attributes).get("process.executable.path"):
                yield str(path)[:_LONGEST_PATH]

    def attributes_of(self, mapping: Mapped) -> dict[str, Value]:
        return self._texts.indexed(self._dictionary.mapping_table[mapping.position].attribute_indices)

    def unnamed_addresses(self, mapping: Mapped) -> list[int]:
        table = self._dictionary.location_table
        return [table[location].address for location in self._unnamed.get(mapping.position, ())]

    def give_ids(self, mapping: Mapped, ids: ExecutableId) -> None:
        self._begin_changes()
        table, entry = self._dictionary.attribute_table, self._dictionary.mapping_table[mapping.position]
        for kind, value in ids._asdict().items():
            if value and value != getattr(mapping.ids, kind):
                key = f"process.executable.build_id.{kind}"
                others = [at for at in entry.attribute_indices if key not in self._texts.indexed([at])]
                entry.attribute_indices[:] = [*others, len(table)]
                table.add(key_strindex=self._string(key.encode()), value={"string_value": value.encode()})

    def give_names(self, mapping: Mapped, names: Mapping[int, bytes]) -> None:
        """To the unnamed locations at these addresses."""
        functions, locations = self._dictionary.function_table, self._dictionary.location_table
        for location in map(locations.__getitem__, self._unnamed.get(mapping.position, ())):
            if name := names.get(location.address):
                self._begin_changes()
                if name not in self._functions:
                    self._functions[name] = len(functions)
                    functions.add(name_strindex=self._string(name))
                del location.lines[:]
                location.lines.add(function_index=self._functions[name])

    def message(self) -> bytes:
        return bytes(self._batch.SerializeToString()) if self._is_changed else self._message

    def _string(self, text: bytes) -> int:
        self._dictionary.string_table.append(text)
        return len(self._dictionary.string_table) - 1

    def _begin_changes(self) -> None:
        """An index that dangles must not come to mean another file's id, or another frame's name."""
        if self._is_changed:
            return
        self._is_changed, dictionary = True, self._dictionary
        strings, functions, attributes = dictionary.string_table, dictionary.function_table, dictionary.attribute_table
        if not strings:
            strings.append(b"")
        for table in (functions, attributes):
            if not table:
                table.add()  # entry 0 means nothing
        for mapping in dictionary.mapping_table:
            mapping.attribute_indices[:] = [at for at in mapping.attribute_indices if 0 <= at < len(attributes)]
            _clear_dangling(mapping, len(strings), "filename_strindex")
        for function in functions:
            _clear_dangling(function, len(strings), "name_strindex", "system_name_strindex", "filename_strindex")
        for location in dictionary.location_table:
            for line in location.lines:
                _clear_dangling(line, len(functions), "function_index")


def _clear_dangling(entry: Any, size: int, *fields: str) -> None:
    for field in fields:
        if getattr(entry, field) >= size:
            entry.ClearField(field)
