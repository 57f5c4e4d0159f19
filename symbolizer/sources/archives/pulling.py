"""An archive's way from its server to its ELF files on disk, within limits that all pulls of one source share."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from symbolizer.common.threads import in_own_thread
from symbolizer.executables import Defect, FileFacts, Unusable
from symbolizer.packages.downloads import DownloadError, unpack_download
from symbolizer.packages.streams import Metered, Stream, UnpacksTooFar
from symbolizer.packages.unpack import ELF_MAGIC, Copy, Problem, ScratchFull, Unpacker
from symbolizer.reasons import Reason
from symbolizer.sources.archives.contents import Archive, Contents, ElfFile, shown
from symbolizer.sources.archives.pacing import in_time
from symbolizer.sources.base import SourceContext
from symbolizer.store import layout

log = logging.getLogger(__name__)

MOST_FILES_IN_AN_ARCHIVE = 20_000
_SLOW_AFTER_SECONDS = 1.0
_AT_ONCE, _AT_ONCE_FROM_A_SERVER = 2, 16


class Puller:
    """Two pulls start at once, and one that turns out slow lets the next begin. Only two use the CPU at any moment."""

    def __init__(self, context: SourceContext, scratch_bytes: int, timeout: float) -> None:
        self._context, self._scratch_bytes, self._timeout = context, scratch_bytes, timeout
        self._by_server: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_AT_ONCE_FROM_A_SERVER))
        self._starting, self._inspecting = asyncio.Semaphore(_AT_ONCE), asyncio.Semaphore(_AT_ONCE)
        self._unpacking = threading.Semaphore(_AT_ONCE)
        self._unpackers: set[_BoundedUnpacker] = set()

    @asynccontextmanager
    async def pull(self, archive: Archive, scratch: Path) -> AsyncIterator[tuple[Contents, dict[str, Path]]]:
        """What it holds, and by SHA-256 where each file lies in `scratch`. Raises DownloadError or OSError."""
        room = self._scratch_bytes // _AT_ONCE
        unpacker = _BoundedUnpacker(scratch, self._context.max_file_bytes, room, self._check_scratch)
        async with self._by_server[archive.server]:
            with ExitStack() as slot, ExitStack() as counted:
                await self._starting.acquire()
                slot.callback(self._starting.release)
                slot.callback(asyncio.get_running_loop().call_later(_SLOW_AFTER_SECONDS, slot.close).cancel)
                self._unpackers.add(unpacker)
                counted.callback(self._unpackers.discard, unpacker)
                began = time.monotonic()
                found = await in_time(self._unpack(archive, unpacker), self._timeout, archive.what)
                slot.close()
                copies = {item.sha256: item for item in found if isinstance(item, Copy)}
                files = await self._inspect(archive, list(copies.values()))
                said = archive.what, archive.home, archive.blob.size, time.monotonic() - began, len(files)
                log.info("Pulled %s (%s): %d bytes in %.1f s, with %d ELF files", *said)
                contents = Contents(files)
                if problem := next((item for item in found if isinstance(item, Problem)), None):
                    why = f"{shown(problem.label) or 'all'} of {archive.what} is left out: {shown(problem.detail)}"
                    contents = Contents(files, why, Reason.TOO_LARGE if unpacker.met_a_limit else Reason.MALFORMED)
                yield contents, {sha256: copy.path for sha256, copy in copies.items()}

    async def _unpack(self, archive: Archive, unpacker: Unpacker) -> list[Copy | Problem]:
        is_cancelled = threading.Event()

        def unpack() -> list[Copy | Problem]:
            with archive.open() as download, self._unpacking:
                return unpack_download(_TakingTurns(download, self._unpacking, is_cancelled), unpacker, "")

        try:
            return await in_own_thread(unpack)
        except ScratchFull as error:
            raise error.__cause__ or error from None
        finally:
            is_cancelled.set()

    async def _inspect(self, archive: Archive, copies: list[Copy]) -> tuple[ElfFile, ...]:
        async with self._inspecting:
            inspected = await self._context.inspect_all([copy.path for copy in copies])
        if failed := [one for one in inspected if isinstance(one, Unusable) and one.defect is Defect.UNREADABLE]:
            raise DownloadError(f"the files of {archive.what} were not read: {failed[0].detail}")
        return tuple(
            ElfFile(shown(copy.label), copy.sha256, copy.size, facts)
            for copy, facts in zip(copies, inspected, strict=True)
            if isinstance(facts, FileFacts) and layout.record_keys(copy.sha256, facts)  # or nothing could find it
        )

    def _check_scratch(self) -> None:
        if sum(unpacker.used_bytes for unpacker in self._unpackers.copy()) > self._scratch_bytes:
            raise DownloadError("other pulls are using the half of max_disk_bytes that they share")


class _TakingTurns:
    """Gives up its turn at the CPU while it waits for the network."""

    def __init__(self, download: Stream, turns: threading.Semaphore, is_cancelled: threading.Event) -> None:
        self._download, self._turns, self._is_cancelled = download, turns, is_cancelled

    def read(self, size: int, /) -> bytes:
        if self._is_cancelled.is_set():
            raise DownloadError("the pull was cancelled")
        self._turns.release()
        try:
            return self._download.read(size)
        finally:
            self._turns.acquire()


class _BoundedUnpacker(Unpacker):
    """A file that would take the scratch directory past `room` is left out, and smaller ones may still follow."""

    def __init__(self, scratch: Path, max_file_bytes: int, room: int, on_growth: Callable[[], None]) -> None:
        super().__init__(scratch, max_file_bytes)
        self.met_a_limit, self.used_bytes = False, 0
        self._room, self._on_growth = room, on_growth
        self._count = self._elf_bytes = 0
        self._zips: dict[Path, int] = {}  # such as jars, which are deleted once they have been read

    def save(self, stream: Stream, limit: int) -> tuple[Path, str, int] | None:
        self._count += 1
        if self._count > MOST_FILES_IN_AN_ARCHIVE:
            self.met_a_limit = True
            raise UnpacksTooFar(f"it has more than {MOST_FILES_IN_AN_ARCHIVE:,} ELF files and archives")
        self._zips = {path: size for path, size in self._zips.items() if path.exists()}
        self.used_bytes = self._elf_bytes + sum(self._zips.values())
        if (saved := super().save(Metered(stream, self._spend), limit)) is None:
            self.met_a_limit = True
            return None
        path, _, size = saved
        with path.open("rb") as file:
            if file.read(len(ELF_MAGIC)) == ELF_MAGIC:
                self._elf_bytes += size
            else:
                self._zips[path] = size
        return saved

    def _spend(self, size: int) -> None:
        if self.used_bytes + size > self._room:
            self.met_a_limit = True
            raise ValueError(f"the archive's files need over {self._room:,} bytes, a quarter of max_disk_bytes")
        self.used_bytes += size
        self._on_growth()
