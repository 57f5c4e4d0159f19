"""Finds the records of a stored file by its content, and the next record after a damaged one."""

import re
from collections import deque
from collections.abc import Container, Iterator

from pipeline.commands.replay.inputs.pieces import Damage, Finding, Piece
from pipeline.commands.replay.inputs.recordings import read_streamed_recording
from pipeline.commands.replay.inputs.stream import CHUNK_BYTES, Stream, compression_of, decompress
from stages.errors import MalformedBatch
from stages.formats.legacy import is_legacy, other_format
from stages.formats.perf.stream import MAGIC, SWAPPED_MAGIC
from stages.wire.reader import FIXED32, FIXED64, LEN, MAX_VARINT_BYTES, VARINT, Reader

MOST_RECORD_BYTES = 128 << 20  # so that no length begins with a byte that text or a bare message begins with
TOO_LARGE = f"it is larger than {MOST_RECORD_BYTES >> 20} MiB, the limit for one record"
_MOST_COMPRESSIONS = 3
_HEAD_BYTES = 4096

# A big-endian length, then the start of OTLP, zstd, gzip or JSON.
_RECORD_START = re.compile(rb"(?!\0\0\0\0)[\0-\x07]...(?:[\x0a\x12{]|\x28\xb5\x2f\xfd|\x1f\x8b\x08)", re.DOTALL)
_RECORD_START_BYTES = 8
_EMPTY_RECORD = bytes(4)
_OTLP_TAGS = frozenset(number << 3 | LEN for number in (1, 2))
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x19]")
_JSON_START = re.compile(rb'\xef\xbb\xbf|[\[{\s]+"\w+"\s*:')
# Neither can occur inside a JSON string, so documents are found whatever their layout, and after a cut-off one.
_TOP_KEY = rb'\{\s{0,200}"(?:resource_?(?i:profiles|spans|logs|metrics)|dictionary)"\s{0,9}:'
_DOCUMENT_START = re.compile(_TOP_KEY + rb"|\{(?<=\}\n\{)|\{(?<=\}\r\n\{)")
_DOCUMENT_START_BYTES = 256
_NOT_PROFILES = "it is cut off, damaged, too large, JSON that is not saved as UTF-8, or not OTLP profiles or pprof"


def cut(source: str, chunks: Iterator[bytes], file_time: int = 0) -> Iterator[Finding]:
    pending: deque[Damage] = deque()
    stream, layers = Stream(chunks), 0
    while layers < _MOST_COMPRESSIONS and (compression := compression_of(stream.peek(4))):
        stream = Stream(
            decompress(stream, compression, lambda at, why: pending.append(Damage(source, f"byte {at}", why)))
        )
        layers += 1
    if stream.peek(len(MAGIC)) == MAGIC:
        pieces = read_streamed_recording(source, stream, file_time)
    else:
        pieces = _Framer(source, stream, " once decompressed" if layers else "").pieces()
    for piece in pieces:
        yield piece._replace(file_time=file_time) if isinstance(piece, Piece) else piece
        while pending:
            yield pending.popleft()
    yield from pending


def is_json(data: bytes) -> bool:
    """A line feed is also protobuf's first tag, but protobuf soon has control characters too."""
    return bool(data) and bool(_JSON_START.match(data, 0, _HEAD_BYTES) or not _CONTROL.search(data, 0, _HEAD_BYTES))


class _Framer:
    def __init__(self, source: str, stream: Stream, position_note: str) -> None:
        self._source, self._stream, self._position_note = source, stream, position_note

    def pieces(self) -> Iterator[Piece | Damage]:
        head = self._stream.peek(_HEAD_BYTES)
        if head.startswith(SWAPPED_MAGIC):
            yield Damage(self._source, "", "it is the perf.data of a big-endian machine, which is not supported")
        elif what := other_format(head):
            yield Damage(self._source, "", what)
        elif is_legacy(head):
            piece = Piece(self._source, "", self._stream.read(MOST_RECORD_BYTES))
            yield piece.damaged(TOO_LARGE) if self._stream.has(1) else piece
        elif _RECORD_START.match(head.removeprefix(_EMPTY_RECORD)):
            yield from self._records()
        elif is_json(head):
            yield from self._documents()
        elif size := self._message_size():
            yield Piece(self._source, "", self._stream.read(size))
        elif self._stream.find(re.compile(rb"\n" + _TOP_KEY), 0, 16 * CHUNK_BYTES):  # its first line is damaged
            yield from self._documents()
        else:
            yield from self._records()

    def _message_size(self) -> int:
        """The size of the whole input if that is one protobuf message, else 0."""
        size = self._walk_fields(0, MOST_RECORD_BYTES)
        return 0 if self._stream.has(size + 1) else size

    def _walk_fields(self, at: int, end: int, first_bytes: Container[int] = range(8, 256)) -> int:
        """Where a run of whole protobuf fields stops. It reads no further, so rubbish is not taken into memory."""
        while at < end and (head := self._stream.peek(2 * MAX_VARINT_BYTES, at)) and head[0] in first_bytes:
            size = _field_size(head)
            if not size or at + size > end or not self._stream.has(at + size):
                break
            at += size
        return at

    def _records(self) -> Iterator[Piece | Damage]:
        stream, number = self._stream, 0
        while head := stream.peek(_RECORD_START_BYTES):
            number += 1
            position = f"record {number} at byte {stream.position}{self._position_note}"
            size = int.from_bytes(head[:4])
            if problem := self._problem_of_record(head, size):
                yield Damage(self._source, position, problem)
                self._skip_to_record()
            else:
                stream.skip(4)
                yield Piece(self._source, position, stream.read(size))

    def _problem_of_record(self, head: bytes, size: int) -> str | None:
        stream, end = self._stream, 4 + size
        if len(head) < 4 or (len(head) < _RECORD_START_BYTES and not stream.has(end) and not head[0]):
            return "it is cut off"
        if head[:4] == _EMPTY_RECORD:
            return None if self._is_boundary(4) else _NOT_PROFILES
        # The Collector writes fields from the highest number down, so a later revision may begin with a new one.
        if not _RECORD_START.match(head) and (size > MOST_RECORD_BYTES or self._walk_fields(4, end) != end):
            return _NOT_PROFILES
        if not stream.has(end):
            return f"it is cut off, or its length of {size} bytes is damaged"
        # Any bytes may look like the start of one record, but hardly of two in a row.
        after_next = end + 4 + int.from_bytes(stream.peek(4, end)) if stream.has(end + 1) else end
        if not (self._is_boundary(end) and self._is_boundary(after_next)) and self._has_record_inside(end):
            return "it is cut off, and the next record begins inside it"
        return None

    def _is_boundary(self, offset: int) -> bool:
        following = self._stream.peek(_RECORD_START_BYTES, offset)
        return bool(_RECORD_START.match(following)) if following else self._stream.has(offset)

    def _has_record_inside(self, end: int) -> bool:
        offset = 0
        while match := self._stream.find(_RECORD_START, offset + 1, end + _RECORD_START_BYTES):
            offset = self._stream.offset_of(match)[0]
            if offset < end and self._is_whole_record(offset):
                return True
        return False

    def _skip_to_record(self) -> None:
        self._stream.skip(1)
        while self._stream.skip_to(_RECORD_START, _RECORD_START_BYTES) and not self._is_whole_record(0):
            self._stream.skip(1)

    def _is_whole_record(self, offset: int) -> bool:
        """Stricter than a record that is where one belongs, since any bytes may begin like one."""
        head = self._stream.peek(_DOCUMENT_START_BYTES, offset)
        start, payload = offset + 4, head[4:]
        end = start + int.from_bytes(head[:4])
        if payload[0] in _OTLP_TAGS:
            return end - start > _DOCUMENT_START_BYTES and self._walk_fields(start, end, _OTLP_TAGS) == end
        return bool(compression_of(payload) or re.match(_TOP_KEY, payload))

    def _documents(self) -> Iterator[Piece | Damage]:
        stream, line = self._stream, 1
        while stream.has(1):
            position, first_line, is_whole = f"line {line}", line, True
            while (size := _distance_to_document(stream)) is None:
                is_whole = False
                line += stream.read(MOST_RECORD_BYTES).count(b"\n")
            text = stream.read(size)
            line += text.count(b"\n")
            piece = Piece(self._source, position, text, first_line)
            yield piece if is_whole else piece.damaged(TOO_LARGE)


def _field_size(head: bytes) -> int:
    """Of the protobuf field that begins with these bytes, or 0."""
    reader = Reader(head)
    try:
        tag = reader.varint()
        if tag & 7 in (VARINT, LEN):
            value = reader.varint()
            return reader.at + value if tag & 7 == LEN else reader.at
    except MalformedBatch:
        return 0
    return {FIXED64: reader.at + 8, FIXED32: reader.at + 4}.get(tag & 7, 0)


def _distance_to_document(stream: Stream) -> int | None:
    """To the next one after this, or else to the end. None when that is beyond the largest record."""
    for start in range(1, MOST_RECORD_BYTES, CHUNK_BYTES):
        end = start + CHUNK_BYTES + _DOCUMENT_START_BYTES
        if match := stream.find(_DOCUMENT_START, start, end):
            return stream.offset_of(match)[0]
        if not stream.has(end):
            return len(stream.peek(end))
    return None
