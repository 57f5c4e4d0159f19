"""Kafka's record batch, read and written.

aiokafka's own reader expands a batch without limit, and fails for ever on one that it cannot parse, before we could
set it aside. Its writer has no compression level, and does not tell the compressed size that the broker will judge.
"""

import struct
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import google_crc32c
from aiokafka.record.util import decode_varint, encode_varint

from pipeline.delivery.interfaces import Record
from pipeline.kafka.client.codecs import CODECS, compress, decompress
from symbolizer.common.compression import BadCompression, ExpandsTooFar

_FRAME = struct.Struct(">qiibI")  # base offset, length, leader epoch, format version, checksum of the rest
_HEADER = struct.Struct(">hiqqqhii")  # attributes, last offset delta, two times, producer, epoch, sequence, count
HEADER_BYTES = _FRAME.size + _HEADER.size
_LENGTH_END, _VERSION_AT, _VERSION = 12, 16, 2
_CODEC_BITS, _TRANSACTIONAL_BIT, _CONTROL_BIT = 0x07, 0x10, 0x20
_MOST_FRAMING_BYTES = 32  # the lengths and deltas around one record, or around one header


class Payload(NamedTuple):
    """The records of a batch, encoded and compressed."""

    data: bytes
    codec: int
    records: int

    @property
    def size(self) -> int:
        """What a broker holds against `max.message.bytes`."""
        return HEADER_BYTES + len(self.data)

    def stamped(self, producer_id: int, epoch: int, sequence: int) -> bytes:
        """The whole batch. Its time is now: an old one would invite early deletion."""
        now = time.time_ns() // 1_000_000
        header = _HEADER.pack(self.codec, self.records - 1, now, now, producer_id, epoch, sequence, self.records)
        checksum = google_crc32c.extend(google_crc32c.value(header), self.data)
        return _FRAME.pack(0, self.size - _LENGTH_END, -1, _VERSION, checksum) + header + self.data


def size_bound(record: Record) -> int:
    """At least the bytes that `record` adds to a batch."""
    headers = sum(4 * len(name) + len(value or b"") + _MOST_FRAMING_BYTES for name, value in record.headers)
    return len(record.key or b"") + len(record.value or b"") + headers + _MOST_FRAMING_BYTES


def pack(records: Sequence[Record], codec: str, level: int = 1) -> Payload:
    pieces: list[bytes | bytearray] = []
    for delta, record in enumerate(records):
        pieces += _encode(record, delta)
    plain = b"".join(pieces)
    compressed = compress(codec, plain, level)
    if len(compressed) < len(plain):
        return Payload(compressed, CODECS.index(codec), len(records))
    return Payload(plain, CODECS.index("none"), len(records))


def _encode(record: Record, offset_delta: int) -> tuple[bytes | bytearray, ...]:
    """In pieces, so that the value is copied only once."""
    length, before, after = bytearray(), bytearray(2), bytearray()  # no attributes, and the batch's time
    encode_varint(offset_delta, before.append)
    _append_field(before, record.key)
    encode_varint(-1 if record.value is None else len(record.value), before.append)
    encode_varint(len(record.headers), after.append)
    for name, content in record.headers:
        _append_field(after, name.encode(errors="surrogateescape"))
        _append_field(after, content)
    value = record.value or b""
    encode_varint(len(before) + len(value) + len(after), length.append)
    return length, before, value, after


def _append_field(buffer: bytearray, content: bytes | None) -> None:
    encode_varint(-1 if content is None else len(content), buffer.append)
    buffer += content or b""


class BatchFacts(NamedTuple):
    epoch: int | None = None  # of the leader that wrote it
    problem: str = ""  # see `Record.problem`


class FetchedRecord(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    timestamp_type: int = 0
    checksum: BatchFacts = BatchFacts()  # aiokafka passes this field on unread


_NO_ABORT = FetchedRecord(0, 0, b"\0\0\0\1", None, [])  # the key of a marker that commits


class FetchedBatch:
    """What aiokafka's fetcher asks of a batch. One that cannot be read becomes a single record with a problem."""

    def __init__(self, data: memoryview, max_bytes: int) -> None:
        self._data, self._max_bytes = data, max_bytes
        self._is_too_old = data[_VERSION_AT] < _VERSION
        if self._is_too_old:  # only its offset is in the same place, and is that of its last record
            data = memoryview(bytes(data[:8]).ljust(HEADER_BYTES, b"\0"))
        self.base_offset, _, epoch, _, checksum = _FRAME.unpack_from(data)
        self._facts = BatchFacts(None if epoch < 0 or self._is_too_old else epoch)
        attributes, last_delta, self._time, _, self.producer_id, _, _, self._count = _HEADER.unpack_from(
            data, _FRAME.size
        )
        self._intact = google_crc32c.value(data[_FRAME.size :]) == checksum
        self._codec = attributes & _CODEC_BITS
        self.is_transactional = self._intact and bool(attributes & _TRANSACTIONAL_BIT)
        self.is_control_batch = self._intact and bool(attributes & _CONTROL_BIT)
        # A damaged header must not make us jump over the batches that follow.
        believable = self._intact or last_delta == self._count - 1
        self.next_offset = self.base_offset + 1 + (last_delta if believable else 0)

    def validate_crc(self) -> bool:
        return True  # a mismatch is reported when the records are read

    def __next__(self) -> FetchedRecord:
        """The fetcher reads a transaction's marker this way, to see whether it aborts. Compaction may remove it."""
        marker = next(iter(self), None)
        return marker if marker and len(marker.key or b"") >= len(_NO_ABORT.key or b"") else _NO_ABORT

    def __iter__(self) -> Iterator[FetchedRecord]:
        problem = "is in the format from before Kafka 0.11" if self._is_too_old else "fails its checksum"
        try:
            if self._intact:
                body = self._data[HEADER_BYTES:]
                reader = _Reader(memoryview(decompress(self._codec, body, self._max_bytes)) if self._codec else body)
                return iter([self._record(reader) for _ in range(self._count)])
        except ExpandsTooFar:
            problem = f"expands beyond limits.max_decompressed_bytes ({self._max_bytes} bytes)"
        except BadCompression as error:
            problem = f"cannot be decompressed: {error}"
        except (ValueError, IndexError):
            problem = "is damaged"
        facts = self._facts._replace(problem=f"its Kafka record batch {problem}; the value is that whole batch")
        return iter([FetchedRecord(self.next_offset - 1, self._time, None, bytes(self._data), [], checksum=facts)])

    def _record(self, reader: "_Reader") -> FetchedRecord:
        reader.number()  # the length
        reader.number()  # the attributes, all zero
        timestamp, offset = self._time + reader.number(), self.base_offset + reader.number()
        key, value = reader.field(), reader.field()
        headers = [
            ((reader.field() or b"").decode(errors="surrogateescape"), reader.field()) for _ in range(reader.number())
        ]
        return FetchedRecord(offset, timestamp, key, value, headers, checksum=self._facts)


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self._data, self._at = data, 0

    def number(self) -> int:
        if self._at >= len(self._data):  # aiokafka's C code does not check
            raise IndexError
        value: int
        value, self._at = decode_varint(self._data, self._at)
        return value

    def field(self) -> bytes | None:
        length = self.number()
        if length < 0:
            return None
        start, self._at = self._at, self._at + length
        if self._at > len(self._data):
            raise IndexError
        return bytes(self._data[start : self._at])


class FetchedBatches:
    """What aiokafka's fetcher asks of one partition's part of an answer, which may end with part of a batch."""

    def __init__(self, data: bytes | None, max_bytes: int) -> None:
        self._rest, self._max_bytes = memoryview(data or b""), max_bytes

    def size_in_bytes(self) -> int:
        return 0  # asked only when no batch is whole, and any other answer makes the fetcher skip an offset

    def has_next(self) -> bool:
        return len(self._rest) > _VERSION_AT and self._next_size() <= len(self._rest)

    def next_batch(self) -> FetchedBatch:
        size = self._next_size()
        data, self._rest = self._rest[:size], self._rest[size:]
        return FetchedBatch(data, self._max_bytes)

    def __iter__(self) -> Iterator[FetchedBatch]:
        while self.has_next():
            yield self.next_batch()

    def _next_size(self) -> int:
        return _LENGTH_END + int.from_bytes(self._rest[_LENGTH_END - 4 : _LENGTH_END])
