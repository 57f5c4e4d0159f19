"""The ELF files in a stream, known by content: bare or compressed, in archives, in packages.

Images, wheels, jars and conda packages are tar and zip archives, so they need no code of their own. A member's path is
only ever a label: its bytes go to a numbered file, and links and devices are passed over.
"""

import hashlib
import itertools
import re
import sys
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from symbolizer.common.compression import codec_of, expand
from symbolizer.packages import archives, streams
from symbolizer.packages.streams import CHUNK, DAMAGE, Metered, Stream, drain, read_exactly

ELF_MAGIC = b"\x7fELF"
OTHER_FILE = "neither ELF nor an archive"

_ZIP = (b"PK\3\4", b"PK\5\6")
_ZIP_AFTER_A_SCRIPT = (".jar", ".war", ".pex", ".pyz")
_DEB = b"!<arch>\ndebian-binary"
_RPM = b"\xed\xab\xee\xdb"
_CPIO = re.compile(rb"07070[12X][0-9A-Fa-f]{8}")
_LZMA = b"\x5d\0\0"  # only the usual settings, so it counts where nothing but an archive is expected
_TAR_MAGIC_AT = 257
_NOT_READ = {
    "a static library, which never runs": (b"!<arch>\n", b"!<thin>\n"),
    "built for Windows or macOS": (b"MZ\x90", b"MZx", b"\xcf\xfa\xed\xfe", b"Microsoft C/C++ MSF"),
    "7z, rar, squashfs or lz4, which must be unpacked first": (
        b"7z\xbc\xaf",
        b"Rar!\x1a",
        b"hsqs",
        b"\x04\x22\x4d\x18",
    ),
}
# An image and its layers. Archives inside a layer are data, which nothing runs, except zips: programs load from those.
_ARCHIVE_LEVELS = 2
_ZIP_LEVELS = 4  # such as a jar in a war in an ear in a CI job's artifact
_COMPRESSION_LEVELS = 2


@dataclass(frozen=True)
class Copy:
    """An ELF file, copied so that it cannot change between being hashed and being sent."""

    label: str  # where it was found, with `!` before a path inside an archive
    path: Path
    sha256: str
    size: int
    was_named: bool = False  # the user asked for this very file, so passing over it is an error


@dataclass(frozen=True)
class Problem:
    label: str
    detail: str


@dataclass(frozen=True)
class Skipped:
    """A file that is of no use here, which is no failure."""

    label: str
    reason: str  # one of a few phrases, so that a report can group by it


Found = Iterator[Copy | Problem]


@dataclass(frozen=True)
class _Place:
    """Where a stream lies, and what is around it."""

    label: str
    level: int  # archives other than zips
    was_named: bool = False
    zips: int = 0
    is_in_a_zip: bool = False  # directly, with no other archive between
    compressions: int = 0

    @property
    def is_in_a_layer(self) -> bool:
        return self.level >= _ARCHIVE_LEVELS


class ScratchFull(Exception):
    """Our own disk failed, which is no fault of the input."""


class Unpacker:
    def __init__(self, scratch: Path, max_file_bytes: int, on_skip: Callable[[Skipped], None] = lambda _: None) -> None:
        self.scratch, self._max_file_bytes, self.on_skip = scratch, max_file_bytes, on_skip
        self._paths = (scratch / str(number) for number in itertools.count())
        self._budget = streams.Budget()

    def new_path(self) -> Path:
        return next(self._paths)

    def unpack(self, label: str, stream: Stream, *, level: int = 0, was_named: bool = False) -> Found:
        """`level` is the number of archives around the stream."""
        self._budget = streams.Budget()
        try:
            yield from self._guarded(_Place(label, level, was_named), Metered(stream, self._budget.earn))
        except streams.UnpacksTooFar as error:
            yield Problem(label, str(error))

    def save(self, stream: Stream, limit: int) -> tuple[Path, str, int] | None:
        """The path, SHA-256 and size of a copy. None if the stream is longer than `limit`."""
        path, digest, size = self.new_path(), hashlib.sha256(), 0
        try:
            while size <= limit and (chunk := stream.read(CHUNK)):
                _append(path, chunk)
                digest.update(chunk)
                size += len(chunk)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        if size > limit:
            path.unlink()
            return None
        return path, digest.hexdigest(), size

    def _guarded(self, place: _Place, stream: Stream) -> Found:
        try:
            yield from self._read(place, stream)
        except DAMAGE as error:
            yield from self._unreadable(place, error)

    def _unreadable(self, place: _Place, error: Exception) -> Found:
        if place.is_in_a_zip and place.is_in_a_layer:  # images carry odd zips as test data, which must not fail them
            self.on_skip(Skipped(place.label, "a damaged or unsupported zip inside a layer"))
        else:
            yield Problem(place.label, f"it cannot be read: {getattr(error, 'strerror', None) or error}")

    def _read(self, place: _Place, stream: Stream) -> Found:
        head = read_exactly(stream, tarfile.BLOCKSIZE)
        chunks = itertools.chain([head], iter(lambda: stream.read(CHUNK), b""))
        whole = streams.Joined(chunks)
        is_tar = head.startswith(b"ustar", _TAR_MAGIC_AT)
        is_zip = head.startswith(_ZIP) or (head.startswith(b"#!") and place.label.endswith(_ZIP_AFTER_A_SCRIPT))
        codec = "lzma" if place.was_named and head.startswith(_LZMA) else codec_of(head)
        if is_tar and not place.is_in_a_layer:
            yield from self._read_members(place, archives.tar_members(whole, self._budget), place.level + 1)
        elif head.startswith(ELF_MAGIC):
            if saved := self.save(Metered(whole, self._budget.spend), self._max_file_bytes):
                yield Copy(place.label, *saved, place.was_named)
            else:
                yield Problem(place.label, f"it is larger than the limit of {self._max_file_bytes} bytes")
        elif is_zip and place.zips < _ZIP_LEVELS:
            yield from self._read_zip(replace(place, zips=place.zips + 1, is_in_a_zip=True), whole)
        elif is_zip or (place.is_in_a_layer and (is_tar or head.startswith((_DEB, _RPM)))):
            self.on_skip(Skipped(place.label, "an archive that is nested too deeply"))
        elif place.is_in_a_layer:
            return
        elif head.startswith((_DEB, _RPM)):
            payload = archives.deb_payload(whole) if head.startswith(_DEB) else archives.rpm_payload(whole)
            yield from self._read(replace(place, was_named=True, compressions=1), payload)
        elif _CPIO.match(head):
            yield from self._read_members(place, archives.cpio_members(whole), place.level + 1)
        elif codec and place.compressions < _COMPRESSION_LEVELS:
            inflated = Metered(streams.Joined(map(self._budget.pay_for, expand(codec, chunks))))
            inside = replace(place, compressions=place.compressions + 1)
            yield from _once_verified(self._read(inside, inflated), inflated)
        elif place.was_named:
            yield Problem(place.label, "it is not an ELF file, a tar archive, a zip archive, a package or an image")
        elif reason := next((reason for reason, magic in _NOT_READ.items() if head.startswith(magic)), None):
            self.on_skip(Skipped(place.label, reason))
        elif not (place.level or place.zips):
            self.on_skip(Skipped(place.label, OTHER_FILE))

    def _read_members(self, place: _Place, members: archives.Members, level: int) -> Found:
        is_empty = True
        for name, content in members:
            inside = _Place(f"{place.label}!{name.removeprefix('./')}", level, False, place.zips, level == place.level)
            for item in self._guarded(inside, content):
                is_empty = False
                yield item
        if is_empty and level + place.zips == 1:
            self.on_skip(Skipped(place.label, "an archive with no ELF file in it"))

    def _read_zip(self, place: _Place, stream: Stream) -> Found:
        saved = self.save(Metered(stream, self._budget.spend), sys.maxsize)
        assert saved
        try:
            yield from self._read_members(place, archives.zip_members(saved[0], self._budget), place.level)
        except DAMAGE as error:
            yield from self._unreadable(place, error)
        finally:
            saved[0].unlink(missing_ok=True)


def _once_verified(found: Found, inflated: Stream) -> Found:
    """Holds files back until the checksum at the stream's end holds: a damaged one would stay in the store for good."""
    held: list[Copy | Problem] = []
    try:
        held.extend(found)
        if held:
            drain(inflated)
    except BaseException:
        for item in held:
            if isinstance(item, Copy):
                item.path.unlink()
        raise
    yield from held


def _append(path: Path, chunk: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(chunk)
    except OSError as error:
        raise ScratchFull(f"cannot write to {path.parent}: {error.strerror}. Set TMPDIR to a larger disk") from error
