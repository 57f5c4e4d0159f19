"""Work that would block the event loop. Each kind has threads of its own, so no kind can starve another.

Cancelling the caller drops work that has not begun. Work that has begun runs to its end, and its result is ignored.
"""

import asyncio
import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

CPU = ThreadPoolExecutor(1, "cpu")  # more would only multiply memory, and take the interpreter from the event loop
FILES = ThreadPoolExecutor(8, "files")  # short calls, such as reading a token or listing a directory
TRANSFERS = ThreadPoolExecutor(8, "transfers")  # what grows with a file's size: downloads, copies and checksums

THREAD_ABOVE_BYTES = 1 << 20  # a batch this large can take a second, which would delay heartbeats and probes
_TRIM_ABOVE_BYTES = 8 << 20  # for a busy host's ordinary batch, fresh pages would cost a third of the CPU
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


async def in_thread(threads: Executor, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)


async def in_own_thread(work: Callable[[], T]) -> T:
    """For work that can take minutes. It takes no thread from the pools, and the process exits without waiting."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def compute(size: int, work: Callable[[*Arguments], T], *arguments: *Arguments, is_slow: bool = False) -> T:
    """For work on `size` bytes. A small job costs less than handing it to a thread, unless it is slow for its size."""
    if size > _TRIM_ABOVE_BYTES:
        CPU.submit(_return_free_memory)
    elif size <= THREAD_ABOVE_BYTES and not is_slow:
        return work(*arguments)
    return await in_thread(CPU, work, *arguments)


def _return_free_memory() -> None:
    """Once glibc has seen large blocks, it keeps tens of MB that are free for each thread."""
    if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 8 << 20)
        libc.malloc_trim(0)
