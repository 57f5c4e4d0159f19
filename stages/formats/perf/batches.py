"""Writes perf's samples as one OTLP batch, with a resource for each process."""

from typing import Any

from stages.formats.perf.header import Header
from stages.formats.perf.machine import Machine, Mapping, Process, Thread, program_of
from stages.formats.perf.names import HAS_REUSED_PATH, INHERITED_FROM, KERNEL
from stages.formats.perf.samples import EVENT_KINDS, Samples
from stages.formats.pprof_header import DEFAULT_SAMPLE_TYPE
from stages.formats.tables import Tables, any_value
from stages.otlp.messages import class_of
from stages.otlp.schema import tag_of
from stages.wire.writer import Writer

_STACKS, _LOCATIONS = tag_of("ProfilesDictionary.stack_table"), tag_of("Stack.location_indices")
_LAST_TIME = 2**63 - 1


def to_batch(samples: Samples, machine: Machine, header: Header, clock_offset: int) -> bytes:
    return _Converter(machine, header).convert(samples, clock_offset)


class _Converter:
    def __init__(self, machine: Machine, header: Header) -> None:
        self._machine, self._header, self._tables = machine, header, Tables()
        self._dictionary, self._types = self._tables.batch.dictionary, header.sample_types()

    def convert(self, samples: Samples, clock_offset: int) -> bytes:
        first, last = samples.first_time, samples.last_time
        clock_offset = max(min(clock_offset, _LAST_TIME - last), -first)  # a damaged clock must not overflow
        span = {"time_unix_nano": first + clock_offset, "duration_nano": min(last - first + 1, _LAST_TIME)}
        self._add_locations(samples)
        self._add_stacks(samples)
        threads: list[Thread] = list(samples.threads)
        scopes: dict[Process, Any] = {}
        profiles: dict[tuple[Process, int], Any] = {}
        for key, writer in sorted(samples.written(clock_offset % 2**64, list(map(self._labels, threads))).items()):
            process, event = threads[key // EVENT_KINDS].process, key % EVENT_KINDS
            if process not in scopes:
                scopes[process] = self._add_resource(process)
            if (process, event) not in profiles:
                profiles[process, event] = scopes[process].profiles.add(**self._sample_type(event), **span)
            profiles[process, event].MergeFromString(writer.take())
        return self._tables.finish()

    def _add_resource(self, process: Process) -> Any:
        """Returns its scope."""
        attributes: dict[bytes, bytes | int] = {
            b"service.name": program_of(process),
            b"process.executable.name": program_of(process),
            b"process.executable.path": process.path,
            b"process.pid": process.pid if process.pid < 1 << 31 else 0,
            b"host.name": self._header.host_name,
        }
        pairs = [{"key": key, "value": any_value(value)} for key, value in attributes.items() if value]
        resource = self._tables.batch.resource_profiles.add(resource={"attributes": pairs})
        default = any_value(self._types[self._header.main_event()].name.encode())
        scope = {"name": b"perf", "attributes": [{"key": DEFAULT_SAMPLE_TYPE.encode(), "value": default}]}
        return resource.scope_profiles.add(scope=scope)

    def _sample_type(self, event: int) -> dict[str, Any]:
        *names, period = self._types[event]
        name, unit, period_type, period_unit = (self._tables.strings[str(name).encode()] for name in names)
        return {
            "sample_type": {"type_strindex": name, "unit_strindex": unit},
            "period_type": {"type_strindex": period_type, "unit_strindex": period_unit},
            "period": period,
        }

    def _labels(self, thread: Thread) -> bytes:
        indices = self._tables.given({"thread.name": thread.name, "thread.id": thread.tid})
        return bytes(class_of("Sample")(attribute_indices=indices).SerializeToString())

    def _add_stacks(self, samples: Samples) -> None:
        writer = Writer()
        for locations in samples.stacks:
            stack = writer.begin(_STACKS)
            if locations:
                writer.text(_LOCATIONS, locations)
            writer.end(stack)
        self._dictionary.MergeFromString(writer.take())

    def _add_locations(self, samples: Samples) -> None:
        size, table = samples.locations.size, self._dictionary.location_table
        shared: dict[int, dict[str, Any]] = {}
        for number, address in zip(samples.locations.firsts[:size], samples.locations.seconds[:size], strict=True):
            if number not in shared:
                shared[number] = self._add_mapping(self._machine.mappings[number])
            table.add(address=address, **shared[number])

    def _add_mapping(self, mapping: Mapping) -> dict[str, Any]:
        """Returns the fields that its locations share."""
        tables, mappings, functions = self._tables, self._dictionary.mapping_table, self._dictionary.function_table
        kind = b"kernel" if mapping.is_kernel else b"native"
        fields: dict[str, Any] = {"attribute_indices": tables.given({"profile.frame.type": kind})}
        if mapping.function:
            fields["lines"] = [{"function_index": len(functions)}]
            functions.add(name_strindex=tables.strings[mapping.function])
        if mapping.path:
            fields["mapping_index"] = len(mappings)
            is_bare_module = mapping.is_kernel and mapping.path[:1] == b"[" and not mapping.path.startswith(b"[kernel")
            mappings.add(
                memory_start=mapping.start,
                memory_limit=mapping.limit,
                file_offset=mapping.offset,
                filename_strindex=tables.strings[mapping.path[1:-1] + b".ko" if is_bare_module else mapping.path],
                attribute_indices=tables.given(self._identity(mapping) | {INHERITED_FROM: mapping.jit_pids[1:]}),
            )
        return fields

    def _identity(self, mapping: Mapping) -> dict[str, Any]:
        """perf reads the ids of its table from each path when the recording ends, whatever lay there before."""
        path = KERNEL.encode() if mapping.path.startswith(KERNEL.encode()) else mapping.path
        ids = {mapping.build_id} if mapping.build_id else self._header.build_ids.get(path, set())
        if not mapping.build_id and (len(ids) > 1 or self._machine.was_replaced(mapping)):
            return {HAS_REUSED_PATH: True}
        return {"process.executable.build_id.gnu": min(ids, default=b"").hex().encode()}
