"""The members of each kind of archive. Each member is a stream, which is valid until the next one is asked for."""

import io
import os
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from symbolizer.packages.streams import Budget, Metered, Slice, Stream, StrictTarInfo, drain, read_exactly

Members = Iterator[tuple[str, Stream]]

_AR_HEADER_SIZE = 60
_RPM_LEAD_SIZE = 96
_RPM_HEADER = struct.Struct(">4s4xII")  # its magic, its count of 16-byte entries, and the size of their data
_CPIO_HEADER = struct.Struct("6s8x8s32x8s32x8s8x")  # its magic, and in hex the mode, the size and the name's size
_LONGEST_CPIO_NAME = 1 << 16
_LONGEST_ZIP_DIRECTORY = 32 << 20  # about 300,000 members, which zipfile keeps in memory
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, NotImplementedError, struct.error, OverflowError)


def tar_members(stream: Stream, budget: Budget) -> Members:
    counted: Any = Metered(stream)
    with tarfile.open(fileobj=counted, mode="r|", tarinfo=StrictTarInfo, bufsize=1 << 16) as archive:
        member = archive.next()
        while member:
            archive.members.clear()  # type: ignore[attr-defined]
            if member.isreg() and (content := archive.extractfile(member)):
                # The holes of a sparse member are read from nowhere, so they too must be paid for.
                yield member.name, Metered(content, budget.spend) if member.issparse() else content
            end_of_data, end_of_padding = member.offset_data + member.size, archive.offset
            try:
                member = archive.next()
            except tarfile.ReadError:
                if end_of_data <= counted.bytes_read < end_of_padding:
                    return  # some image builders stop after the last file's last byte, and runtimes accept that
                raise


def deb_payload(stream: Stream) -> Stream:
    """The tar archive, usually compressed, that holds a Debian package's files."""
    read_exactly(stream, len(b"!<arch>\n"))
    while len(header := read_exactly(stream, _AR_HEADER_SIZE)) == _AR_HEADER_SIZE:
        if not (digits := header[48:58].strip()).isdigit():
            break
        if header.startswith(b"data.tar"):
            return Slice(stream, int(digits))
        drain(Slice(stream, int(digits) + int(digits) % 2))
    raise ValueError("the package has no data.tar")


def rpm_payload(stream: Stream) -> Stream:
    """The cpio archive, usually compressed, that follows an RPM package's two headers.

    The libraries for RPM hold a whole payload or member in memory before a limit could be checked.
    """
    drain(Slice(stream, _RPM_LEAD_SIZE))
    for alignment in (8, 1):
        magic, entries, size = _RPM_HEADER.unpack(_take(stream, _RPM_HEADER.size))
        if magic != b"\x8e\xad\xe8\x01":
            raise ValueError("the package's header is damaged")
        drain(Slice(stream, 16 * entries + size + -size % alignment))
    return stream


def cpio_members(stream: Stream) -> Members:
    while True:
        magic, *numbers = _CPIO_HEADER.unpack(_take(stream, _CPIO_HEADER.size))
        if magic == b"07070X":
            raise ValueError("it has the payload of RPM 6, or a file over 4 GiB: convert it with rpm2archive")
        if magic not in (b"070701", b"070702") or not b"".join(numbers).isalnum():
            raise ValueError("a cpio header is damaged")
        mode, size, name_size = (int(number, 16) for number in numbers)
        if name_size > _LONGEST_CPIO_NAME:
            raise ValueError(f"a header claims {name_size} bytes")
        name = os.fsdecode(_take(stream, name_size + -(_CPIO_HEADER.size + name_size) % 4).rstrip(b"\0"))
        if name == "TRAILER!!!":
            return
        content = Slice(stream, size)
        if mode & 0o170000 == stat.S_IFREG:
            yield name, content
        drain(content)
        _take(stream, -size % 4)


def zip_members(path: Path, budget: Budget) -> Members:
    """A zip archive is listed at its end, so it must be a file. Reading a member to its end checks its CRC."""
    try:
        with _ZipOnDisk(io.FileIO(path)) as file, zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if member.file_size and not stat.S_ISLNK(member.external_attr >> 16):
                    yield member.filename, Metered(_ZipMember(archive, member), budget.spend)
    except _ZIP_DAMAGE as error:
        raise ValueError(f"its zip directory is damaged: {error}") from None


class _ZipOnDisk(io.BufferedReader):
    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _LONGEST_ZIP_DIRECTORY:  # only the directory is read in one piece
            raise ValueError(f"its zip directory is larger than the limit of {_LONGEST_ZIP_DIRECTORY} bytes")
        return super().read(size)


class _ZipMember:
    """It is opened at the first read, so that a bad member costs only itself."""

    def __init__(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        self._archive, self._member = archive, member
        self._content: Stream | None = None

    def read(self, size: int, /) -> bytes:
        if self._member.flag_bits & 1:
            raise ValueError("it is encrypted")
        if self._member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("its compression is not deflate")  # zipfile would expand the others without a bound
        try:
            self._content = self._content or self._archive.open(self._member)
            return self._content.read(size)
        except _ZIP_DAMAGE as error:
            raise ValueError(str(error)) from None


def _take(stream: Stream, size: int) -> bytes:
    return read_exactly(Slice(stream, size), size)
