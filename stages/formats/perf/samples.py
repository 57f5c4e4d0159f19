"""Gathers the samples of one batch, with each frame in the mapping that held its address at that time."""

from typing import Any

from stages.formats.perf.records import Entry, Layout, word_at
from stages.formats.perf.spaces import Space
from stages.wire.reader import Reader
from stages.wire.writer import Writer
from symbolizer.common.arrays import Numbering

OTHER_KERNEL_MAPPING = _OTHER_KERNEL_MAPPING = 1
_KERNEL_MODE, _USER_MODE = 1, 2  # the others are a hypervisor's and a guest's
# In a call chain, these mark whose frames follow.
_KERNEL_CONTEXT, _USER_CONTEXT, _LOWEST_CONTEXT = 2**64 - 128, 2**64 - 512, 2**64 - 4095
_WITH_TIME_ENABLED, _WITH_TIME_RUNNING, _WITH_ID, _AS_GROUP, _WITH_LOST = 1, 2, 4, 8, 16  # of `read_format`
_LARGEST_WEIGHT = 2**63 - 1
# A batch ends when its cost, roughly its count of numbers, reaches this. That is well within the default limits.
_FULL, _FOR_AN_EVENT, _FOR_AN_ENTRY = 1_000_000, 3, 12


class Samples:
    def __init__(self, machine: Any, by_id: dict[int, Layout], counters: dict[int, int]) -> None:
        """`counters` holds each counter's last value by its id, from one batch to the next."""
        self._machine, self._by_id, self._counters = machine, by_id, counters
        self.locations = Numbering()  # pairs of a mapping and an address; the first is OTLP's location 1
        self.stacks: dict[bytes, int] = {b"": 0}  # their locations as varints, leaf first
        self.events: dict[tuple[Any, int, int], tuple[list[int], list[int]]] = {}  # by thread, event and stack
        self.count = self._cost = self._depth = 0
        self._key = Writer()

    def is_full(self) -> bool:
        return self._cost + _FOR_AN_ENTRY * self.locations.size >= _FULL

    def add(self, entries: list[Entry], start: int) -> int:
        """Takes records from `start` on until it is full, and returns the position of the next."""
        while start < len(entries) and not self.is_full():
            time, record, event = entries[start]
            if event is None:
                self._machine.take(record)
            else:
                self._add_sample(time, Reader(record), event)
            start += 1
        return start

    def _add_sample(self, time: int, record: Reader, event: Layout) -> None:
        thread = self._machine.thread_of(word_at(record, event.tid_at) if event.tid_at else 0)
        mode, address = word_at(record, 0) >> 32 & 7, word_at(record, event.ip_at) if event.ip_at else 0
        weight = word_at(record, event.period_at) if event.period_at else event.default_period
        record.skip(event.rest_at)
        counted = self._read_counters(record, event) if event.has_counters else None
        stack = self._read_stack(record, event, thread.process.space, mode, address)
        self.count += 1
        if counted is None:
            self._add_event(thread, event.number, stack, time, 1 if event.is_counted else weight)
        else:
            for number, growth in counted:
                self._add_event(thread, number, stack, time, growth)

    def _add_event(self, thread: Any, event: int, stack: int, time: int, weight: int) -> None:
        key = thread, event, stack
        if (found := self.events.get(key)) is None:
            found = self.events[key] = [], []
            self._cost += _FOR_AN_ENTRY + self._depth
        found[0].append(time)
        found[1].append(min(weight, _LARGEST_WEIGHT))
        self._cost += _FOR_AN_EVENT

    def _read_counters(self, record: Reader, event: Layout) -> list[tuple[int, int]] | None:
        """With `-e '{a,b}:S'` one sample stands for each event of a group, by how far its counter has grown."""
        flags, counted = event.read_format, []
        times = 8 * (bool(flags & _WITH_TIME_ENABLED) + bool(flags & _WITH_TIME_RUNNING))
        count = record.fixed(8) if flags & _AS_GROUP else 1
        record.skip(times if flags & _AS_GROUP else 0)
        for _ in range(count):
            value = record.fixed(8)
            record.skip(0 if flags & _AS_GROUP else times)
            number = record.fixed(8) if flags & _WITH_ID else 0
            record.skip(8 if flags & _WITH_LOST else 0)
            if number in self._by_id:
                if value > self._counters.get(number, 0):
                    counted.append((self._by_id[number].number, value - self._counters.get(number, 0)))
                self._counters[number] = value
        return counted if flags & _WITH_ID else None

    def _read_stack(self, record: Reader, event: Layout, user: Space, mode: int, leaf: int) -> int:
        kernel, context, is_return, self._depth = self._machine.kernel, mode, False, 0
        for _ in range(record.fixed(8) if event.has_chain else 0):
            address = record.fixed(8)
            if address >= _LOWEST_CONTEXT:
                context = _KERNEL_MODE if address == _KERNEL_CONTEXT else _USER_MODE if address == _USER_CONTEXT else 0
                is_return = False  # each context begins where it was interrupted
            else:
                # A return address lies after its call, perhaps in another line or function.
                self._add_frame(kernel, user, context, address - 1 if is_return and address else address)
                is_return = True
        if not self._depth and event.ip_at:
            self._add_frame(kernel, user, mode, leaf)
        return self.stacks.setdefault(self._key.take(), len(self.stacks))

    def _add_frame(self, kernel: Space, user: Space, mode: int, address: int) -> None:
        if mode == _KERNEL_MODE:
            mapping = kernel.find(address) or _OTHER_KERNEL_MAPPING
        else:
            mapping = user.find(address) if mode == _USER_MODE else 0
        self._key.varint(self.locations.number(mapping, address) + 1)
        self._depth += 1
