"""perf.data. Its records make sense only in order, so it becomes OTLP here and not in the workers."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial

from pipeline.commands.replay.inputs.pieces import Damage, Finding, Note, Piece
from pipeline.commands.replay.inputs.stream import Stream
from stages.errors import MalformedBatch
from stages.formats.perf.reader import Recording
from stages.formats.perf.stream import PIPE_START, ReadAt


def read_at(descriptor: int, start: int, offset: int, size: int) -> bytes:
    """For a recording that begins at `start` in its file."""
    return os.pread(descriptor, size, start + offset) if start + offset < 1 << 62 else b""


def read_recording(name: str, source: ReadAt | Iterable[bytes], file_time: int) -> Iterator[Finding]:
    recording = Recording(source, file_time)
    try:
        for number, batch in enumerate(recording.batches(), 1):
            yield Piece(name, f"batch {number}", batch, file_time=file_time)
    except MalformedBatch as error:
        yield Damage(name, "", str(error))
    yield from (Note(name, text) for text in recording.notes())


def read_streamed_recording(name: str, stream: Stream, file_time: int) -> Iterator[Finding]:
    """The file form has its build ids at the end, so it is first copied to where it can be read in any order."""
    if stream.peek(len(PIPE_START)) == PIPE_START:
        yield from read_recording(name, stream.rest(), file_time)
        return
    with tempfile.TemporaryFile(prefix="otlp-symbolizer-") as copy:
        copy.writelines(stream.rest())
        copy.flush()
        yield from read_recording(name, partial(read_at, copy.fileno(), 0), file_time)
