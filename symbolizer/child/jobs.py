"""Gives each job a child. One that has finished is kept for a moment: starting it costs more than most jobs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from symbolizer.child.process import Child

LINGER_SECONDS = 5.0
_spares: dict[Child, asyncio.Task[None]] = {}  # of all event loops, each with the task that will end it
_lingering: set[asyncio.Task[None]] = set()  # those tasks, until they have done so


@asynccontextmanager
async def start(request: dict[str, Any], memory: int, seconds: float, file_size: int = 0) -> AsyncIterator[Child]:
    """The job's process is dead once this is left. Raises OSError if no child can be started."""
    child, is_free = _take_spare() or await Child.spawn(), False
    try:
        child.begin(request | {"limits": {"memory": memory, "seconds": seconds, "file_size": file_size}})
        yield child
        is_free = await child.finish()
    finally:
        if is_free:
            task = _spares[child] = asyncio.create_task(_linger(child))
            _lingering.add(task)
            task.add_done_callback(_lingering.discard)
        else:
            await child.end()


def for_a_child(path: Path) -> str:
    """A spare child has the working directory of its start."""
    return str(Path(path).absolute())


async def dismiss_spares() -> None:
    """Ends this event loop's idle children now."""
    await asyncio.sleep(0)  # a task that is cancelled before it has begun would end nothing
    if tasks := [task for task in _lingering.copy() if task.get_loop() is asyncio.get_running_loop()]:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def _take_spare() -> Child | None:
    for child, task in reversed(_spares.copy().items()):
        if task.get_loop() is asyncio.get_running_loop() and child.is_alive:
            _spares.pop(child).cancel()
            return child
    return None


async def _linger(child: Child) -> None:
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(LINGER_SECONDS)
    if _spares.get(child) is asyncio.current_task():
        del _spares[child]
        try:
            await child.end()
        except asyncio.CancelledError:  # its pipes must close before the event loop does
            await child.end()
