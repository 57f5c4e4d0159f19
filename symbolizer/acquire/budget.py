"""How many builds may run at once: one can take over a gigabyte, and the container is killed as a whole."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from symbolizer.acquire.slots import Priority, Slot, Slots

KEPT_FOR_SERVING = 384 << 20
_LEAST_FOR_BUILDS = 256 << 20
_MOST_BUILDS = 4


def memory_limit(root: Path = Path("/")) -> int:
    """The tightest limit on our control group or a parent of it, else the machine's memory."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        memberships = []
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        relative = Path(group.lstrip("/"))
        for directory in (relative, *relative.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int((root / "sys/fs/cgroup" / mount / directory / name).read_text()))
    return min(limits)


class BuildBudget:
    def __init__(self, max_builds: int | None, memory_bytes: int | None) -> None:
        self.max_builds = max_builds or min(len(os.sched_getaffinity(0)), _MOST_BUILDS)
        self.memory_bytes = memory_bytes or max(memory_limit() - KEPT_FOR_SERVING, _LEAST_FOR_BUILDS)
        self._running: list[int] = []
        self._queue = Slots(1)  # nothing passes the next in line, so that small builds cannot starve a large one
        self._ended = asyncio.Event()

    @asynccontextmanager
    async def reserve(self, estimate: int, priority: Priority = lambda: 0) -> AsyncIterator[None]:
        """A build that is expected to need more than the whole budget runs alone."""
        async with Slot(self._queue, priority):
            while self._running and not self._has_room(estimate):
                self._ended.clear()
                await self._ended.wait()
            self._running.append(estimate)
        try:
            yield
        finally:
            self._running.remove(estimate)
            self._ended.set()

    def _has_room(self, estimate: int) -> bool:
        return len(self._running) < self.max_builds and sum(self._running) + estimate <= self.memory_bytes
