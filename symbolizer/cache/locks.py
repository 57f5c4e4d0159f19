"""Locks between the processes that share a cache. They only save work, so a file system without them still serves."""

import asyncio
import fcntl
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path


def try_lock(descriptor: int) -> bool:
    """False if another process holds the lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # this file system has no locks
    return True


def wait_for_lock(descriptor: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not try_lock(descriptor) and time.monotonic() < deadline:
        time.sleep(0.005)


@asynccontextmanager
async def holding(path: Path, seconds: float, on_wait: Callable[[], None]) -> AsyncIterator[None]:
    """Waits for the process that holds `path`, until that has shown no sign of life for `seconds`."""
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            if not await _wait_for_holder(descriptor, seconds, on_wait):
                _remove(path, descriptor)
            if not _is_at(path, descriptor):  # a lock on a deleted file keeps no newcomer out
                continue
            heartbeat = asyncio.create_task(_touch_for_ever(descriptor, seconds / 10))
            try:
                yield
                return
            finally:
                heartbeat.cancel()
                with suppress(OSError):
                    _remove(path, descriptor)
        finally:
            os.close(descriptor)


async def _wait_for_holder(descriptor: int, seconds: float, on_wait: Callable[[], None]) -> bool:
    """True with the lock, and False once its holder has been silent for `seconds`."""
    touched, deadline = None, 0.0
    while not try_lock(descriptor):
        on_wait()
        if touched != (touched := os.fstat(descriptor).st_mtime_ns):
            deadline = time.monotonic() + seconds
        elif time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.1)
    return True


def _is_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def _remove(path: Path, descriptor: int) -> None:
    if _is_at(path, descriptor):
        path.unlink(missing_ok=True)


async def _touch_for_ever(descriptor: int, pause: float) -> None:
    while True:
        with suppress(OSError):
            os.utime(descriptor)
        await asyncio.sleep(pause)
