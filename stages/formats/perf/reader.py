"""From perf.data to OTLP batches, in memory that does not grow with the samples."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from stages.errors import MalformedBatch
from stages.formats.perf.batches import to_batch
from stages.formats.perf.header import Header
from stages.formats.perf.machine import Machine
from stages.formats.perf.records import Entry
from stages.formats.perf.samples import Samples
from stages.formats.perf.stream import ReadAt, read_file, read_pipe

Records = Callable[[Header], Iterator[list[Entry]]]


class Recording:
    def __init__(self, source: ReadAt | Iterable[bytes], file_time: int) -> None:
        """Chunks can only be perf's pipe form. `file_time` is in Unix nanoseconds, or 0 where there is no file."""
        self._records: Records = partial(read_file, source) if callable(source) else partial(read_pipe, source)
        self._can_read_again, self._file_time = callable(source), file_time
        self._header, self._machine = Header(), Machine()
        self._clock_offset: int | None = None
        self._count = 0

    def batches(self) -> Iterator[bytes]:
        """Raises MalformedBatch, after the batches of all that came before the damage."""
        new_samples = partial(Samples, self._machine, self._header.by_id, {})
        samples, problem = new_samples(), None
        try:
            for entries in self._records(self._header):
                at = 0
                while (at := samples.add(entries, at)) < len(entries):
                    yield from self._batch(samples, is_last=False)
                    samples = new_samples()
        except MalformedBatch as error:
            problem = str(error).replace("not OTLP protobuf: a field is cut off", "a record is cut off or damaged")
        yield from self._batch(samples, is_last=True)
        if self._header.is_directory and not self._count:
            problem = "its samples are in other files. Record without --threads"
        if problem:
            raise MalformedBatch(f"it is perf.data, but {problem}")

    def notes(self) -> Iterator[str]:
        """What the user should know, once the batches are read."""
        if lost := self._machine.lost_samples:
            share = lost / (lost + self._count)
            yield f"perf lost {lost:,} samples ({share:.1%}). Record with a larger buffer (-m) or a lower rate (-F)"
        if self._header.copies_stacks:
            yield (
                "--call-graph dwarf stores copies of the stack, which replay does not unwind, so a sample has only its "
                "leaf and the kernel's frames. Build with -fno-omit-frame-pointer, and record with -g"
            )
        if self._count and self._header.clock_offset is None:
            end = "its file's time" if self._file_time else "the time at which it was read"
            yield f"the recording has no time of day, so it was made to end at {end}. perf record -k mono stores one"

    def _batch(self, samples: Samples, is_last: bool) -> Iterator[bytes]:
        self._count += samples.count
        if not samples.size:
            return
        if self._clock_offset is None:
            self._clock_offset = self._header.clock_offset
        if self._clock_offset is None:
            last = self._header.last_sample_time or max(samples.last_time, 0 if is_last else self._last_time())
            self._clock_offset = (self._file_time or time.time_ns()) - last
        yield to_batch(samples, self._machine, self._header, self._clock_offset)

    def _last_time(self) -> int:
        last = 0
        with suppress(MalformedBatch):
            for entries in self._records(Header()) if self._can_read_again else ():
                last = max(last, entries[-1][0] if entries else 0)
        return last
