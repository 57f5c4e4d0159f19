"""What a recording says of itself: its events, its build ids and its clock. A pipe has these as records."""

import re
from collections import defaultdict
from typing import NamedTuple

from stages.errors import MalformedBatch
from stages.formats.perf.names import KERNEL, is_module_path, queryable
from stages.formats.perf.records import STACK_USER, Layout
from stages.formats.perf.samples import EVENT_KINDS
from stages.wire.reader import Reader

BUILD_IDS, HOST_NAME, EVENT_NAMES, SAMPLE_TIMES, IS_DIRECTORY, CLOCK = 2, 3, 12, 21, 24, 29  # the features that matter
KERNEL_MODE, USER_MODE, MODE_BITS = 1, 2, 7
_USES_FREQUENCY, _HAS_TRAILER = 1 << 10, 1 << 18
_HAS_ID_SIZE, _ID_BYTES = 1 << 15, 20
_CLOCKS, _DUMMY = ((1, 0), (1, 1)), (1, 9)
_USUAL_NAMES = {(0, 0): "cycles", (0, 1): "instructions", (1, 0): "cpu-clock", (1, 1): "task-clock"}
# What says how an event was sampled, as in `cycles:ppp` and `page-faults/period=1,call-graph=no/u`.
_MODIFIERS = re.compile(r"(?::|/(?:(?:period|freq|call-graph)=\w+,?)*/?)[ukhIGHpPSDWebR]*$")


class SampleType(NamedTuple):
    name: str
    unit: str
    period_type: str
    period_unit: str
    period: int


class Header:
    def __init__(self) -> None:
        self.events: list[Layout] = []
        self.by_id: dict[int, Layout] = {}
        self.build_ids: dict[bytes, set[bytes]] = defaultdict(set)  # by path. Two containers may have two files there
        self.host_name = b""
        self.last_sample_time = 0
        self.clock_offset: int | None = None  # from the samples' clock to Unix time
        self.copies_stacks = self.is_directory = False
        self._kinds: list[tuple[int, int]] = []  # each event's type and config
        self._names: list[str] = []

    def add_event(self, attributes: bytes, ids: bytes) -> None:
        """`attributes` is a `perf_event_attr`."""
        if len(self.events) >= EVENT_KINDS:
            raise MalformedBatch(f"it has over {EVENT_KINDS:,} events")
        fields = Reader(attributes)
        kind, _, config, rate, sample_type, read_format, flags = map(fields.fixed, (4, 4, 8, 8, 8, 8, 8))
        event, is_clock = Layout(sample_type, read_format, bool(flags & _HAS_TRAILER)), (kind, config) in _CLOCKS
        if not flags & _USES_FREQUENCY:
            event.default_period = min(rate, 2**63 - 1)
        elif is_clock:  # the kernel turns a clock's frequency into a period once
            event.default_period = 10**9 // max(rate, 1)
        event.number = len(self.events)
        event.is_counted = is_clock and not event.has_counters and not any(other.is_counted for other in self.events)
        self.copies_stacks |= bool(sample_type & STACK_USER)
        self.events.append(event)
        self._kinds.append((kind, config))
        numbers = Reader(ids)
        self.by_id.update((numbers.fixed(8), event) for _ in range(len(ids) // 8))

    def add_feature(self, feature: int, data: bytes) -> None:
        fields = Reader(data)
        if feature == BUILD_IDS:
            while fields.at < fields.end:
                size = Reader(fields.head(8)).fixed(8) >> 48
                self.add_build_id(fields.head(size))
                fields.skip(size)
        elif feature == HOST_NAME:
            self.host_name = _string(fields)
        elif feature == EVENT_NAMES:
            count, size = fields.fixed(4), fields.fixed(4)
            self._names = [_event_name(fields, size) for _ in range(count)]
        elif feature == SAMPLE_TIMES:
            _, self.last_sample_time = fields.fixed(8), fields.fixed(8)
        elif feature == CLOCK:
            _, _, unix_time, own_time = map(fields.fixed, (4, 4, 8, 8))
            self.clock_offset = unix_time - own_time

    def add_build_id(self, record: bytes) -> None:
        fields = Reader(record)
        _, misc, _, _ = map(fields.fixed, (4, 2, 2, 4))
        build_id = fields.head(_ID_BYTES)
        fields.skip(_ID_BYTES)
        size, path = fields.fixed(4) & 0xFF, rest_as_text(fields)
        if misc & MODE_BITS == KERNEL_MODE and not is_module_path(path):
            path = KERNEL.encode()  # perf may have put the path of a vmlinux
        if misc & MODE_BITS in (KERNEL_MODE, USER_MODE) and any(build_id):
            self.build_ids[path].add(build_id[:size] if misc & _HAS_ID_SIZE else build_id)

    def sample_types(self) -> list[SampleType]:
        """One for each event, with names that differ."""
        types, taken = [], {"samples"}
        for event, kind in zip(self.events, self._kinds, strict=True):
            if event.is_counted:  # as the eBPF profiler sends CPU time, so that the two add up
                types.append(SampleType("samples", "count", "cpu", "nanoseconds", event.default_period))
                continue
            has_name = event.number < len(self._names)
            given = self._names[event.number] if has_name else _USUAL_NAMES.get(kind, f"event_{kind[0]}_{kind[1]}")
            name = queryable(_MODIFIERS.sub("", given))
            name = queryable(given) if name in taken else name
            while name in taken:
                name += f"_{event.number + 1}"
            taken.add(name)
            unit = "nanoseconds" if kind in _CLOCKS else "count"
            types.append(SampleType(name, unit, name, unit, 0))
        return types

    def main_event(self) -> int:
        """The first that the user asked for."""
        return next((number for number, kind in enumerate(self._kinds) if kind != _DUMMY), 0)


def rest_as_text(fields: Reader) -> bytes:
    return fields.head(fields.end).partition(b"\0")[0]


def _string(fields: Reader) -> bytes:
    size = fields.fixed(4)
    text = fields.head(min(size, 256))
    fields.skip(size)
    return text.partition(b"\0")[0]


def _event_name(fields: Reader, attribute_bytes: int) -> str:
    fields.skip(attribute_bytes)
    ids, name = fields.fixed(4), _string(fields)
    fields.skip(8 * ids)
    return name.decode(errors="replace")
