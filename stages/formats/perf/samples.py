"""Gathers the samples of one batch, with each frame in the mapping that held its address at that time."""

import sys
from typing import Any

from stages.formats.perf.records import Entry, Layout, word_at
from stages.formats.perf.spaces import Space
from stages.otlp.schema import tag_of
from stages.wire.reader import Reader
from stages.wire.writer import Writer
from symbolizer.common.arrays import Numbering, Numbers, wide_numbers

OTHER_KERNEL_MAPPING = _OTHER_KERNEL_MAPPING = 1
_KERNEL_MODE, _USER_MODE = 1, 2  # the others are a hypervisor's and a guest's
# In a call chain, these mark whose frames follow.
_KERNEL_CONTEXT, _USER_CONTEXT, _LOWEST_CONTEXT = 2**64 - 128, 2**64 - 512, 2**64 - 4095
_WITH_TIME_ENABLED, _WITH_TIME_RUNNING, _WITH_ID, _AS_GROUP, _WITH_LOST = 1, 2, 4, 8, 16  # of `read_format`
_LARGEST, _ALL_BITS = 2**63 - 1, 2**64 - 1
EVENT_KINDS = _EVENT_KINDS = 1 << 14
_MOST_COUNTERS = 4096  # that fit in one record
_SAMPLES, _STACK = tag_of("Profile.samples"), tag_of("Sample.stack_index")
_VALUES, _TIMESTAMPS = tag_of("Sample.values"), tag_of("Sample.timestamps_unix_nano")
# A batch ends when its cost, roughly its count of numbers, reaches this. That is well within the default limits.
_FULL, _FOR_AN_EVENT, _FOR_AN_ENTRY = 1_000_000, 3, 12


class Samples:
    def __init__(self, machine: Any, by_id: dict[int, Layout], counters: dict[int, int]) -> None:
        """`counters` holds each counter's last value by its id, from one batch to the next."""
        self._machine, self._by_id, self._counters = machine, by_id, counters
        self.locations = Numbering()  # pairs of a mapping and an address; the first is OTLP's location 1
        self.stacks: dict[bytes, int] = {b"": 0}  # their locations as varints, leaf first
        self.threads: dict[Any, int] = {}  # the number of each
        self.count = self.size = 0  # of samples, and of the events that they stand for
        self.first_time, self.last_time = _LARGEST, 0
        self._groups = Numbering()  # pairs of a thread with a kind of event, and a stack
        room = _FULL // _FOR_AN_EVENT + _MOST_COUNTERS + 1
        self._group_of, self._times, self._weights = Numbers(), wide_numbers(room), wide_numbers(room)
        self._running: dict[int, tuple[int, Space]] = {}  # by pid and tid: the thread's number, and its mappings
        self._kernel: Space = machine.kernel
        self._key, self._cost, self._depth = Writer(), 0, 0

    def is_full(self) -> bool:
        return self._cost + _FOR_AN_ENTRY * self.locations.size >= _FULL

    def add(self, entries: list[Entry], start: int) -> int:
        """Takes records from `start` on until it is full, and returns the position of the next."""
        while start < len(entries) and not self.is_full():
            time, record, event = entries[start]
            if event is None:
                self._machine.take(record)
                self._running, self._kernel = {}, self._machine.kernel
            else:
                self._add_sample(time, Reader(record), event)
            start += 1
        return start

    def written(self, clock_offset: int, labels: list[bytes]) -> dict[int, Writer]:
        """OTLP's samples, by a thread's number times EVENT_KINDS plus an event's. `labels` has each thread's fields.

        `clock_offset` is added to each time, modulo 2**64.
        """
        groups, ends, times = self._groups, Numbers(self._groups.size + 1), wide_numbers(self.size)
        for event in range(self.size):  # a counting sort
            ends.items[self._group_of.items[event] + 1] += 1
        for group in range(groups.size):
            ends.items[group + 1] += ends.items[group]
        sorted_times, weights = times, wide_numbers(self.size)
        for event in range(self.size):
            group = self._group_of.items[event]
            sorted_times[ends.items[group]] = (self._times[event] + clock_offset) & _ALL_BITS
            weights[ends.items[group]] = self._weights[event]
            ends.items[group] += 1
        if sys.byteorder != "little":
            times.byteswap()
        writers: dict[int, Writer] = {}
        timestamps, start = times.tobytes(), 0
        for group in range(groups.size):
            if (writer := writers.get(groups.firsts[group])) is None:
                writer = writers[groups.firsts[group]] = Writer()
            sample, own = writer.begin(_SAMPLES), labels[groups.firsts[group] // _EVENT_KINDS]
            writer.number(_STACK, groups.seconds[group])
            writer.copy(own, 0, len(own))
            values = writer.begin(_VALUES)
            for event in range(start, ends.items[group]):
                writer.varint(weights[event])
            writer.end(values)
            writer.part(_TIMESTAMPS, timestamps, 8 * start, 8 * ends.items[group])
            writer.end(sample)
            start = ends.items[group]
        return writers

    def _add_sample(self, time: int, record: Reader, event: Layout) -> None:
        ids = word_at(record, event.tid_at) if event.tid_at else 0
        if (running := self._running.get(ids)) is None:
            found = self._machine.thread_of(ids)
            running = self._running[ids] = self.threads.setdefault(found, len(self.threads)), found.process.space
        thread, space = running
        mode, address = word_at(record, 0) >> 32 & 7, word_at(record, event.ip_at) if event.ip_at else 0
        weight = word_at(record, event.period_at) if event.period_at else event.default_period
        word_at(record, event.rest_at - 8)  # to stand where the parts of varying size begin
        counted = self._read_counters(record, event) if event.has_counters else None
        stack = self._read_stack(record, event, space, mode, address)
        self.count += 1
        self.first_time, self.last_time = min(self.first_time, time), max(self.last_time, time)
        if counted is None:
            self._add_event(thread, event.number, stack, time, 1 if event.is_counted else weight)
        else:
            for number, growth in counted:
                self._add_event(thread, number, stack, time, growth)

    def _add_event(self, thread: int, event: int, stack: int, time: int, weight: int) -> None:
        known = self._groups.size
        self._group_of.append(self._groups.number(thread * _EVENT_KINDS + event, stack))
        self._times[self.size], self._weights[self.size] = time, min(weight, _LARGEST)
        self.size += 1
        self._cost += _FOR_AN_EVENT + (_FOR_AN_ENTRY + self._depth if self._groups.size > known else 0)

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
        context, is_return, self._depth = mode, False, 0
        for _ in range(record.fixed(8) if event.has_chain else 0):
            address = record.fixed(8)
            if address >= _LOWEST_CONTEXT:
                context = _KERNEL_MODE if address == _KERNEL_CONTEXT else _USER_MODE if address == _USER_CONTEXT else 0
                is_return = False  # each context begins where it was interrupted
            else:
                # A return address lies after its call, perhaps in another line or function.
                self._add_frame(user, context, address - 1 if is_return and address else address)
                is_return = True
        if not self._depth and event.ip_at:
            self._add_frame(user, mode, leaf)
        return self.stacks.setdefault(self._key.take(), len(self.stacks))

    def _add_frame(self, user: Space, mode: int, address: int) -> None:
        if mode == _KERNEL_MODE:
            mapping = self._kernel.find(address) or _OTHER_KERNEL_MAPPING
        else:
            mapping = user.find(address) if mode == _USER_MODE else 0
        self._key.varint(self.locations.number(mapping, address) + 1)
        self._depth += 1
