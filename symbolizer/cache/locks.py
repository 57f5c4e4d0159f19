"""Locks between processes. They only save work, so whoever cannot have one in time goes on without it."""

import asyncio
import fcntl
import os
import time
from collections.abc import AsyncIterator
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
async def turn(path: Path, seconds: float) -> AsyncIterator[None]:
    """Waits up to `seconds` for the process that holds `path`, which may have been stopped."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        deadline = time.monotonic() + seconds
        while not try_lock(descriptor) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        yield
    finally:
        with suppress(OSError):
            os.unlink(path)
        os.close(descriptor)
