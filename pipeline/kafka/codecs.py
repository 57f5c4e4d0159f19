"""Kafka's four compression codecs, at a level that we choose and with a bound on what they expand to."""

import gzip
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import cramjam
import zstandard
from aiokafka.codec import lz4_encode, snappy_encode

from pipeline.config.kafka import Compression

NONE, GZIP, SNAPPY, LZ4, ZSTD = range(5)
CODECS: dict[Compression, int] = {"none": NONE, "gzip": GZIP, "snappy": SNAPPY, "lz4": LZ4, "zstd": ZSTD}
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16
_STEP_BYTES = 1 << 20
_ZSTD = zstandard.ZstdDecompressor()


class Undecodable(Exception):
    """The message completes the sentence "its Kafka record batch ..."."""


def compressor(codec: int, level: int) -> Callable[[bytes], bytes]:
    if codec == ZSTD:
        return zstandard.ZstdCompressor(level=level).compress
    if codec == GZIP:
        return partial(gzip.compress, compresslevel=level)
    if codec == LZ4:
        return lambda data: bytes(lz4_encode(data, level))
    return snappy_encode if codec == SNAPPY else bytes


def decompress(codec: int, data: memoryview, max_bytes: int) -> bytes:
    """Raises `Undecodable`, without ever holding much more than `max_bytes`."""
    try:
        if codec == ZSTD:
            return _read_all(_ZSTD.stream_reader(data, read_across_frames=True), max_bytes)
        if codec == GZIP:
            return _read_all(gzip.GzipFile(fileobj=io.BytesIO(data)), max_bytes)
        if codec == SNAPPY:
            return _unsnappy(data, max_bytes)
        if codec == LZ4:
            return _unlz4(data, max_bytes)
    except Undecodable:
        raise
    except Exception as error:  # each library has exceptions of its own
        raise Undecodable(f"cannot be decompressed ({error})") from error
    raise Undecodable(f"uses an unknown compression codec ({codec})")


def _too_large(max_bytes: int) -> Undecodable:
    return Undecodable(f"expands beyond limits.max_decompressed_bytes ({max_bytes} bytes)")


def _read_all(stream: BinaryIO | gzip.GzipFile, max_bytes: int) -> bytes:
    pieces, size = [], 0
    while piece := stream.read(_STEP_BYTES):
        pieces.append(piece)
        if (size := size + len(piece)) > max_bytes:
            raise _too_large(max_bytes)
    return b"".join(pieces)


def _unsnappy(data: memoryview, max_bytes: int) -> bytes:
    blocks = list(_xerial_blocks(data)) if data[:8] == _XERIAL_MAGIC else [data]
    if sum(map(cramjam.snappy.decompress_raw_len, blocks)) > max_bytes:
        raise _too_large(max_bytes)
    return b"".join(map(cramjam.snappy.decompress_raw, blocks))


def _xerial_blocks(data: memoryview) -> Iterator[memoryview]:
    """Java's framing: a header, then each block behind its length."""
    at = _XERIAL_HEADER_BYTES
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        yield data[at + 4 : end]
        at = end


def _unlz4(data: memoryview, max_bytes: int) -> bytes:
    """cramjam cannot stream lz4, but it stops at the end of a buffer. So try larger and larger ones."""
    size = min(8 * len(data), max_bytes)
    while True:
        buffer = bytearray(size)
        try:
            return bytes(memoryview(buffer)[: cramjam.lz4.decompress_into(data, buffer)])
        except cramjam.DecompressionError as error:
            if "whole buffer" not in str(error):
                raise
            if size == max_bytes:
                raise _too_large(max_bytes) from None
        size = min(4 * size, max_bytes)
