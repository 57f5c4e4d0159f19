"""Request bodies in gzip, deflate and zstd, expanded only up to a limit."""

import gzip
import zlib
from collections.abc import Callable
from typing import Any

import zstandard

from pipeline.otlp.protocol import Answer, Rejection

# zstd expands 32,768 times at the very most, so one step overshoots the limit by 16 MiB at worst.
_STEP_BYTES = 512
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS + 16),
    "deflate": zlib.decompressobj,
    "zlib": zlib.decompressobj,
    "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(),
}
_UNCOMPRESSED = ("", "identity", "none")


def compress(data: bytes, compression: str) -> bytes:
    if compression == "gzip":
        return gzip.compress(data, compresslevel=1, mtime=0)
    return zstandard.compress(data, 1) if compression == "zstd" else data


def decompress(data: bytes, compression: str, limit: int) -> bytes:
    """Reads any number of members or frames. Raises `Rejection`."""
    if compression in _UNCOMPRESSED or not data:
        return data
    if compression not in _DECOMPRESSORS:
        raise Rejection(Answer.UNSUPPORTED_ENCODING, "that compression is not supported; use gzip, zstd or none")
    stream, output, at = _DECOMPRESSORS[compression](), bytearray(), 0
    try:
        while at < len(data):
            if stream.eof:
                stream = _DECOMPRESSORS[compression]()
            step = data[at : at + _STEP_BYTES]
            output += stream.decompress(step)
            at += len(step) - len(stream.unused_data)
            if len(output) > limit:
                raise Rejection(Answer.TOO_LARGE, f"the request is too large: it expands to over {limit} bytes")
    except (zlib.error, zstandard.ZstdError):
        raise Rejection(Answer.MALFORMED, f"the body is not valid {compression}") from None
    if not stream.eof:
        raise Rejection(Answer.MALFORMED, f"the {compression} body is cut off")
    return bytes(output)
