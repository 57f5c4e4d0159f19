"""Readers for bytes that nobody vouches for."""

import io
import tarfile
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

CHUNK = 1 << 20

# An input may unpack to this much, plus this many times its own size. Real layers and packages stay under 20 times.
_FREE_BYTES = 1 << 30
_MOST_EXPANSION = 200
# `useradd` leaves gigabytes of zeros in `lastlog`. They are quick to skip, and gzip packs them up to 1,032 times.
_ZEROS_FOR_A_BYTE = 32
_ZEROS = bytes(CHUNK)
_LONGEST_TAR_HEADER = 1 << 20


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


class UnpacksTooFar(Exception):
    """An input unpacks to far more than any real one."""


DAMAGE = (OSError, EOFError, ValueError, tarfile.TarError)


class Budget:
    """How much more one input may unpack to. Reading the input itself earns more."""

    def __init__(self) -> None:
        self._left = _FREE_BYTES

    def earn(self, size: int) -> None:
        self._left += _MOST_EXPANSION * size

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise UnpacksTooFar(f"it unpacks to more than {_MOST_EXPANSION} times its size")

    def pay_for(self, piece: bytes) -> bytes:
        """For what a decompressor gives. What is then written to disk is paid for again, in full."""
        self.spend(len(piece) // _ZEROS_FOR_A_BYTE if _ZEROS.startswith(piece) else len(piece))
        return piece


class Metered:
    """A stream that reports the size of each read. Once broken it stays so, whoever caught the first error."""

    def __init__(self, stream: Stream, report: Callable[[int], None] = lambda _: None) -> None:
        self._stream, self._report = stream, report
        self.bytes_read = 0
        self._error: Exception | None = None

    def read(self, size: int, /) -> bytes:
        if self._error:
            raise self._error
        try:
            data = self._stream.read(size)
        except DAMAGE as error:
            self._error = error
            raise
        self.bytes_read += len(data)
        self._report(len(data))
        return data


class Joined:
    """Pieces, read as a stream."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = pieces, io.BytesIO()

    def read(self, size: int, /) -> bytes:
        if not (data := self._piece.read(size)):
            self._piece = io.BytesIO(next(self._pieces, b""))
        return data or self._piece.read(size)


class Slice:
    """The next `size` bytes of a stream. Raises EOFError if it has fewer."""

    def __init__(self, stream: Stream, size: int) -> None:
        self._stream, self._left = stream, size

    def read(self, size: int, /) -> bytes:
        if not (size := min(size, self._left)):
            return b""
        if not (data := self._stream.read(size)):
            raise EOFError("it is cut short")
        self._left -= len(data)
        return data


class StrictTarInfo(tarfile.TarInfo):
    """tarfile takes a damaged header for the end of the archive, and reads a long name of any size into memory."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        is_end_marker = bool(buf) and not any(buf)  # which need not be a whole block
        return super().frombuf(bytes(tarfile.BLOCKSIZE) if is_end_marker else buf, encoding, errors)

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(f"{error} at byte {archive.offset}") from None
        except RecursionError:
            raise tarfile.ReadError("its headers never end") from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:  # tarfile's hook for subclasses
        is_header = self.type in (b"L", b"K", b"x", b"X", b"g")
        if self.size < 0 or (is_header and self.size > _LONGEST_TAR_HEADER):
            raise tarfile.ReadError(f"a header claims {self.size} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def read_exactly(stream: Stream, size: int) -> bytes:
    """Fewer only at the end of the stream."""
    data = b""
    while len(data) < size and (more := stream.read(size - len(data))):
        data += more
    return data


def drain(stream: Stream) -> None:
    while stream.read(CHUNK):
        pass
