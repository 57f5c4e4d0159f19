"""The two forms of perf.data, a file and a pipe, as one run of records in order of time."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator

from stages.errors import MalformedBatch
from stages.formats.perf import header as features
from stages.formats.perf.header import Header
from stages.formats.perf.records import Entry, Queue
from stages.wire.reader import Reader
from symbolizer.common.compression import PIECE_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC, SWAPPED_MAGIC = b"PERFILE2", b"2ELIFREP"
PIPE_START = MAGIC + (16).to_bytes(8, "little")
ReadAt = Callable[[int, int], bytes]  # takes an offset and a size, and gives less at the end

# The records that perf adds to the kernel's.
_ATTR, _TRACING_DATA, _BUILD_ID, _FINISHED_ROUND, _AUXTRACE = 64, 66, 67, 68, 71
_FEATURE, _COMPRESSED, _COMPRESSED2 = 80, 81, 83
_FILE_HEADER_BYTES, _SECTION_BYTES, _LARGEST_SECTION = 104, 16, 64 << 20
_READ_FEATURES = features.BUILD_IDS, features.HOST_NAME, features.EVENT_NAMES, features.SAMPLE_TIMES, features.CLOCK
_CUT_OFF = "it is cut off"


def read_file(read_at: ReadAt, header: Header) -> Iterator[list[Entry]]:
    """Fills `header` before the first records. Raises MalformedBatch, after all that could be read."""
    if read_at(0, len(PIPE_START)) == PIPE_START:
        yield from read_pipe(_chunks(read_at, 0, None), header)
        return
    fields = Reader(read_at(0, _FILE_HEADER_BYTES))
    _, _, attr_bytes, attrs_at, attrs_size, data_at, data_size, _, _, flags = map(fields.fixed, [8] * 10)
    attrs = _section(read_at, attrs_at, attrs_size)
    for at in range(0, len(attrs), max(attr_bytes, _SECTION_BYTES)):
        entry = attrs[at : at + attr_bytes]
        header.add_event(entry[:-_SECTION_BYTES], _pointed_to(read_at, entry[-_SECTION_BYTES:]))
    # The size of the data, and the table of features that follows the data, are written when perf ends.
    problem = None if data_size else MalformedBatch("perf record did not end properly")
    present = [feature for feature in range(64) if data_size and flags >> feature & 1]
    try:
        for position, feature in enumerate(present):
            if feature in _READ_FEATURES:
                pointer = read_at(data_at + data_size + _SECTION_BYTES * position, _SECTION_BYTES)
                header.add_feature(feature, _pointed_to(read_at, pointer))
    except MalformedBatch:
        problem = MalformedBatch("its end, which holds the build ids, is cut off or damaged")
    header.is_directory = features.IS_DIRECTORY in present
    yield from _Stream(header).in_order(_chunks(read_at, data_at, data_size or None))
    if problem:
        raise problem


def read_pipe(chunks: Iterable[bytes], header: Header) -> Iterator[list[Entry]]:
    return _Stream(header, skipped=len(PIPE_START)).in_order(chunks)


def _pointed_to(read_at: ReadAt, pointer: bytes) -> bytes:
    fields = Reader(pointer)
    return _section(read_at, fields.fixed(8), fields.fixed(8))


def _section(read_at: ReadAt, at: int, size: int) -> bytes:
    if size > _LARGEST_SECTION or len(data := read_at(at, size)) < size:
        raise MalformedBatch(_CUT_OFF)
    return data


def _chunks(read_at: ReadAt, at: int, size: int | None) -> Iterator[bytes]:
    """Without a size, up to the end."""
    while size != 0:
        if not (chunk := read_at(at, min(size or PIECE_BYTES, PIECE_BYTES))):
            if size:
                raise MalformedBatch(_CUT_OFF)
            return
        yield chunk
        at, size = at + len(chunk), size and size - len(chunk)


class _Stream:
    def __init__(self, header: Header, skipped: int = 0) -> None:
        self._header, self._queue = header, Queue(header.events, header.by_id)
        self._skipped = skipped  # how many bytes are still to pass, such as a trace that follows its record
        # With -z, one zstd stream runs through all compressed records, and what it holds may be cut anywhere.
        self._decompressor, self._expanded = zstd.ZstdDecompressor(), b""

    def in_order(self, chunks: Iterable[bytes]) -> Iterator[list[Entry]]:
        rest = b""
        try:
            for chunk in chunks:
                rest = yield from self._cut(rest + chunk)
            if rest or self._skipped or self._expanded:
                raise MalformedBatch(_CUT_OFF)
        except MalformedBatch:
            yield self._queue.rest()
            raise
        yield self._queue.rest()

    def _cut(self, data: bytes) -> Generator[list[Entry], None, bytes]:
        """Returns the start of a record that is not yet whole."""
        at = 0
        while True:
            passed = min(self._skipped, len(data) - at)
            self._skipped -= passed
            at = self._queue.take(data, at + passed)
            if self._queue.is_full():
                yield self._queue.end_round()
            if not 8 <= (size := int.from_bytes(data[at + 6 : at + 8], "little")) <= len(data) - at:
                return data[at:]
            yield from self._act_on(Reader(data[at : at + size]))
            at += size

    def _act_on(self, record: Reader) -> Iterator[list[Entry]]:
        kind, _ = record.fixed(4), record.fixed(4)
        if kind == _FINISHED_ROUND:
            yield self._queue.end_round()
        elif kind in (_COMPRESSED, _COMPRESSED2):
            yield from self._expand(record.head(record.fixed(8) if kind == _COMPRESSED2 else record.end))
        elif kind == _ATTR:
            size = Reader(record.head(8)).fixed(8) >> 32
            self._header.add_event(record.head(size), record.data[record.at + size :])
        elif kind == _FEATURE:
            self._header.add_feature(record.fixed(8), record.head(record.end))
        elif kind == _BUILD_ID:
            self._header.add_build_id(record.data)
        elif kind in (_TRACING_DATA, _AUXTRACE):
            self._skipped = record.fixed(4 if kind == _TRACING_DATA else 8)

    def _expand(self, data: bytes) -> Iterator[list[Entry]]:
        while data or not self._decompressor.needs_input:
            try:
                expanded = self._expanded + self._decompressor.decompress(data, PIECE_BYTES)
            except zstd.ZstdError:
                raise MalformedBatch("its zstd data is damaged") from None
            data = b""
            if self._decompressor.eof:
                data, self._decompressor = self._decompressor.unused_data, zstd.ZstdDecompressor()
            self._expanded = expanded[self._queue.take(expanded, 0) :]
            if len(self._expanded) >= 1 << 16:  # longer than any record
                raise MalformedBatch("its zstd data holds a record that is not the kernel's")
            if self._queue.is_full():
                yield self._queue.end_round()
