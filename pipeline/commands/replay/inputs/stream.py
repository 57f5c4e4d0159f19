"""Bytes that arrive in chunks, read with look-ahead and decompressed on the way."""

import re
from collections.abc import Callable, Iterator

from symbolizer.common.compression import MAGIC, BadCompression, codec_of, expand_frame

CHUNK_BYTES = 1 << 20
_COMPRESSED_STEP = 2048  # damage costs the whole step that it lies in
_NOT_PADDING = re.compile(rb"[^\0]")


class Stream:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._buffer, self._at = chunks, b"", 0
        self.position = 0

    def has(self, size: int) -> bool:
        """Whether this many bytes are left. They are then in memory."""
        held = len(self._buffer) - self._at
        if held < size:
            parts: list[bytes | memoryview] = [memoryview(self._buffer)[self._at :]]
            # Growing by half at least keeps a long look-ahead from being copied again and again.
            wanted = max(size, held + held // 2)
            while held < wanted and (chunk := next(self._chunks, None)) is not None:
                parts.append(chunk)
                held += len(chunk)
            if len(parts) > 1:
                self._buffer, self._at = b"".join(parts), 0
        return held >= size

    def peek(self, size: int, offset: int = 0) -> bytes:
        self.has(offset + size)
        return self._buffer[self._at + offset : self._at + offset + size]

    def skip(self, size: int) -> None:
        self._at += size
        self.position += size

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self.skip(len(data))
        if len(data) > CHUNK_BYTES and 2 * self._at > len(self._buffer):  # or a large record would be held twice
            self._buffer, self._at = self._buffer[self._at :], 0
        return data

    def rest(self) -> Iterator[bytes]:
        return iter(lambda: self.read(CHUNK_BYTES), b"")

    def find(self, pattern: re.Pattern[bytes], start: int, end: int) -> re.Match[bytes] | None:
        """The first match that lies between these offsets."""
        self.has(end)
        return pattern.search(self._buffer, self._at + start, self._at + end)

    def offset_of(self, match: re.Match[bytes]) -> tuple[int, int]:
        """The span of the match that `find` has just returned."""
        return match.start() - self._at, match.end() - self._at

    def skip_to(self, pattern: re.Pattern[bytes], longest_match: int) -> bool:
        """Moves to the next match, or else to the end."""
        while not (match := self.find(pattern, 0, CHUNK_BYTES + longest_match)):
            if not self.read(CHUNK_BYTES):
                return False
        self.skip(self.offset_of(match)[0])
        return True


def compression_of(head: bytes) -> str | None:
    return codec_of(head, among=("gzip", "zstd"))


def decompress(stream: Stream, codec: str, report: Callable[[int, str], None]) -> Iterator[bytes]:
    """Every frame's content. A damaged frame is reported with its position, and the next one is looked for."""

    def steps() -> Iterator[bytes]:
        while data := stream.peek(_COMPRESSED_STEP):
            yield data
            stream.skip(len(data))

    while stream.has(1) and (stream.peek(1) != b"\0" or stream.skip_to(_NOT_PADDING, 1)):
        start = stream.position
        try:
            unused = yield from expand_frame(codec, steps())
            stream.skip(len(stream.peek(_COMPRESSED_STEP)) - len(unused))
        except BadCompression as error:
            report(start, str(error))
            stream.skip(stream.position == start)
            stream.skip_to(MAGIC[codec], 4)
