"""Compressed data from strangers. It is expanded a piece at a time, so that a reader can stop at its own limit."""

import bz2
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import lz4.frame
from isal import isal_zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Buffer = bytes | memoryview
PIECE_BYTES = 1 << 20
_GZIP_BITS = zlib.MAX_WBITS | 16
_STEP_BYTES = 16 << 10  # a decompressor copies the input that it leaves over, so it gets little at a time

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": partial(zlib.decompressobj, _GZIP_BITS),
    "zlib": isal_zlib.decompressobj,
    "zstd": partial(zstd.ZstdDecompressor, options={zstd.DecompressionParameter.window_log_max: 31}),
    "xz": partial(lzma.LZMADecompressor, memlimit=1 << 28),
    "lzma": partial(lzma.LZMADecompressor, lzma.FORMAT_ALONE, memlimit=1 << 28),
    "bzip2": bz2.BZ2Decompressor,
    "lz4": lz4.frame.LZ4FrameDecompressor,
}
_DAMAGE: tuple[Any, ...] = (zlib.error, isal_zlib.error, zstd.ZstdError, lzma.LZMAError, OSError, RuntimeError)
MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # a frame, or one that is to be skipped
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "bzip2": re.compile(rb"BZh"),
}


class BadCompression(ValueError):
    """The message is a clause, such as "its gzip data is cut off"."""


class ExpandsTooFar(BadCompression):
    """The caller says which limit that was."""


def codec_of(head: bytes, among: Iterable[str] = MAGIC) -> str | None:
    return next((codec for codec in among if MAGIC[codec].match(head)), None)


def compress(codec: str, data: bytes, level: int = 1) -> bytes:
    if codec == "gzip":
        # ISA-L takes a fifth of zlib's time for 5% more bytes, but it has none of the higher levels.
        return isal_zlib.compress(data, 1, _GZIP_BITS) if level == 1 else zlib.compress(data, level, _GZIP_BITS)
    return zstd.compress(data, level) if codec == "zstd" else data


def decompress(codec: str, data: Buffer, limit: int) -> bytes:
    """Raises `BadCompression`, without ever holding much more than `limit` bytes."""
    pieces, size = [], 0
    for piece in expand(codec, [data]):
        pieces.append(piece)
        if (size := size + len(piece)) > limit:
            raise ExpandsTooFar(f"it expands to over {limit} bytes")
    return b"".join(pieces)


def expand(codec: str, chunks: Iterable[Buffer]) -> Iterator[bytes]:
    """The content of any number of frames, which zeros may pad. Raises `BadCompression`."""
    steps = (bytes(chunk[at : at + _STEP_BYTES]) for chunk in chunks for at in range(0, len(chunk), _STEP_BYTES))
    for rest in steps:
        while rest := rest.lstrip(b"\0"):
            rest = yield from expand_frame(codec, chain([rest], steps))


def expand_frame(codec: str, steps: Iterator[bytes]) -> Generator[bytes, None, bytes]:
    """Yields one frame's content, and returns what was left of the last step."""
    decompressor = _DECOMPRESSORS[codec]()
    for data in steps:
        while True:
            try:
                piece = decompressor.decompress(data, PIECE_BYTES)
            except _DAMAGE as error:
                raise BadCompression(f"its {codec} data is damaged") from error
            if piece:
                yield piece
            if decompressor.eof:
                return decompressor.unused_data or b""
            if len(piece) < PIECE_BYTES:
                break
            data = getattr(decompressor, "unconsumed_tail", b"")  # all but zlib keep it themselves
    raise BadCompression(f"its {codec} data is cut off")
