"""Files that appear whole or not at all, bounded in bytes across all the processes that share them.

A file's access time says when it was last used. Deleting one harms no process that has it mapped.
"""

import dataclasses
import errno
import hashlib
import heapq
import itertools
import json
import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from enum import StrEnum
from math import inf
from pathlib import Path
from typing import Any

from symbolizer.cache.locks import holding, try_lock, wait_for_lock
from symbolizer.common.threads import FILES, in_thread
from symbolizer.index.layout import BUILDER_VERSION

_KEY = re.compile(r"[0-9a-f]{64}")
_SCRATCH = re.compile(r"[0-9a-f]{16}|[0-9a-f]{64}\.lock")
_RESERVATION = re.compile(r"\d+\.reserves-\d+")
_BLOCK = 4096
_MOST_LISTED = 50_000
_SWEPT_AT_ONCE = 2_000
_TRIM_TO = 0.9  # leaves room, so that a full cache is not listed again for every new file
_UNUSED_AFTER_SECONDS = 3600
_ABANDONED_AFTER_SECONDS = 10.0
_TALLY_WAIT_SECONDS = 2.0


class Kind(StrEnum):
    INDEXES = "indexes"
    POINTERS = "pointers"  # from an executable's ids to its best index
    SIGHTINGS = "first-seen"  # one snapshot of when each missing executable was first seen
    CATALOGS = "catalogs"  # what each file of a symbol directory is
    FILES = "files"  # the ELF files of pulled image layers


def default_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "otlp-symbolizer"


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*parts: object) -> str:
    """A file name for these values, which differs between builder versions."""
    return hashlib.sha256(json.dumps([BUILDER_VERSION, *parts]).encode()).hexdigest()


class DiskCache:
    """Its plain methods block, and may be called from any thread."""

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self.directory, self.max_bytes = directory.absolute(), max_bytes
        self._kept_bytes = self._reserved_bytes = 0
        self._scratch = self.directory / "scratch" / secrets.token_hex(8)
        self._scratch_lock: int | None = None
        self._scratch_mutex = threading.Lock()
        self._numbers = itertools.count()

    @property
    def used_bytes(self) -> int:
        """By all processes, when this one last looked."""
        return self._kept_bytes + self._reserved_bytes

    def open(self) -> None:
        """Raises OSError if the directory cannot be written, unless that is because the disk is full."""
        try:
            self.new_file()
            self._remove_abandoned_scratch()
            with self._used_bytes_file():
                self._make_room_for(0)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._release_scratch()

    def path(self, kind: Kind, key: str) -> Path:
        return self.directory / kind / key

    def new_file(self) -> Path:
        """An unused path from which a file can be published. It does not outlast this process for long."""
        with self._scratch_mutex:
            if self._scratch_lock is None or not self._scratch.is_dir():  # someone may have emptied the cache
                self._release_scratch()
                self._scratch.mkdir(parents=True, exist_ok=True)
                self._scratch_lock = os.open(self._scratch / "lock", os.O_RDWR | os.O_CREAT, 0o666)
                try_lock(self._scratch_lock)
        return self._scratch / str(next(self._numbers))

    def build_lock(self, key: str, seconds: float, on_wait: Callable[[], None]) -> AbstractAsyncContextManager[None]:
        self._scratch.parent.mkdir(parents=True, exist_ok=True)
        return holding(self._scratch.parent / f"{key}.lock", seconds, on_wait)

    @asynccontextmanager
    async def reserving(self, size: int) -> AsyncIterator[None]:
        """Makes room for a build's scratch files, and counts them for all processes until the block ends."""
        note = self.new_file().with_suffix(f".reserves-{size}")
        try:
            note.touch()
            await in_thread(FILES, self._recount)
            yield
        finally:
            note.unlink(missing_ok=True)
            await in_thread(FILES, self._recount)

    def sweep(self) -> None:
        """Clears away what killed processes left, and a few of the files that earlier releases kept for each miss."""
        self._remove_abandoned_scratch()
        self._count_reserved()
        for entry in itertools.islice(_ours(self.directory / "sightings", _KEY), _SWEPT_AT_ONCE):
            with suppress(OSError):
                os.unlink(entry.path)

    def publish(self, finished: Path, kind: Kind, key: str) -> bool:
        """Moves a file in, making room for it. False if it is larger than the whole cache."""
        size, target = _on_disk(finished.stat().st_size), self.path(kind, key)
        if size > self.max_bytes:
            return False
        target.parent.mkdir(exist_ok=True)
        with self._used_bytes_file():
            self._make_room_for(size)
            with suppress(FileNotFoundError):
                size -= _on_disk(target.stat().st_size)
            mark_used(finished)
            finished.replace(target)
            self._kept_bytes += size
        return True

    def remove(self, kind: Kind, key: str) -> None:
        path = self.path(kind, key)
        with suppress(OSError), self._used_bytes_file():
            size = _on_disk(path.stat().st_size)
            path.unlink()
            self._kept_bytes = max(0, self._kept_bytes - size)

    def make_room(self) -> None:
        """For a disk that filled up before `max_bytes` was reached: gives up some of what has not been used lately."""
        long_ago = time.time_ns() - _UNUSED_AFTER_SECONDS * 10**9
        with suppress(OSError), self._used_bytes_file():
            self._count()
            self._delete_oldest(self._kept_bytes * _TRIM_TO, unused_since=long_ago)

    def write(self, kind: Kind, key: str, content: bytes) -> None:
        path = self.new_file()
        try:
            path.write_bytes(content)
            self.publish(path, kind, key)
        finally:
            path.unlink(missing_ok=True)

    def write_json(self, kind: Kind, key: str, value: object) -> None:
        self.write(kind, key, json.dumps(value, separators=(",", ":"), default=dataclasses.asdict).encode())

    def read(self, kind: Kind, key: str) -> bytes:
        """Empty if the file is missing."""
        try:
            content = (path := self.path(kind, key)).read_bytes()
        except OSError:
            return b""
        mark_used(path)
        return content

    def read_json(self, kind: Kind, key: str) -> Any:
        """None if the file is missing or damaged."""
        try:
            return json.loads(self.read(kind, key))
        except (ValueError, RecursionError):
            return None

    def _release_scratch(self) -> None:
        if self._scratch_lock is not None:
            os.close(self._scratch_lock)
            self._scratch_lock = None

    @contextmanager
    def _used_bytes_file(self) -> Iterator[None]:
        """Holds the count of used bytes that all processes keep together, so that none has to list the files."""
        descriptor = os.open(self.directory / "used-bytes", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            wait_for_lock(descriptor, _TALLY_WAIT_SECONDS)
            if (text := os.pread(descriptor, 20, 0)).isdigit():
                self._kept_bytes = int(text)
            else:
                self._count()
            self._count_reserved()
            yield
            with suppress(OSError):  # on a full disk the next process counts for itself
                os.pwrite(descriptor, b"%020d" % self._kept_bytes, 0)
        finally:
            os.close(descriptor)

    def _recount(self) -> None:
        with suppress(OSError), self._used_bytes_file():
            self._make_room_for(0)

    def _make_room_for(self, size: int) -> None:
        if self.used_bytes + size <= self.max_bytes:
            return
        self._remove_abandoned_scratch()
        self._count_reserved()
        self._count()  # someone may have deleted files by hand
        if self.used_bytes + size > self.max_bytes:
            self._delete_oldest(self.max_bytes * _TRIM_TO - self._reserved_bytes - size)

    def _count(self) -> None:
        self._kept_bytes = sum(size for _, size, _ in self._files())

    def _count_reserved(self) -> None:
        folders = _ours(self._scratch.parent, _SCRATCH)
        notes = (note.name for folder in folders for note in _ours(folder.path, _RESERVATION))
        self._reserved_bytes = sum(int(note.rpartition("-")[2]) for note in notes)

    def _delete_oldest(self, goal: float, unused_since: float = inf) -> None:
        """Until the files take `goal` bytes. A cache may hold more files than are fit to list in memory."""
        before = inf
        while goal < self._kept_bytes < before:
            before = self._kept_bytes
            for used_at, size, path in heapq.nsmallest(_MOST_LISTED, self._files()):
                if self._kept_bytes <= goal or used_at >= unused_since:
                    return
                with suppress(OSError):
                    os.unlink(path)
                    self._kept_bytes -= size

    def _files(self) -> Iterator[tuple[int, int, str]]:
        for kind in Kind:
            for entry in _ours(self.directory / kind, _KEY):
                with suppress(OSError):
                    status = entry.stat()
                    yield status.st_atime_ns, _on_disk(status.st_size), entry.path

    def _remove_abandoned_scratch(self) -> None:
        """A process that was killed leaves its downloads behind, and holds their lock no more."""
        for entry in _ours(self._scratch.parent, _SCRATCH):
            with suppress(OSError):
                if entry.name == self._scratch.name or time.time() - entry.stat().st_mtime < _ABANDONED_AFTER_SECONDS:
                    continue
                with open(os.path.join(entry.path, "lock") if entry.is_dir() else entry.path, "ab") as lock:
                    if try_lock(lock.fileno()):
                        (shutil.rmtree if entry.is_dir() else os.unlink)(entry.path)


def mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _ours(directory: Path | str, names: re.Pattern[str]) -> Iterator[os.DirEntry[str]]:
    """Only what we could have written, in case the cache was pointed at a directory that holds other things."""
    with suppress(OSError), os.scandir(directory) as entries:
        yield from (entry for entry in entries if names.fullmatch(entry.name))
