"""Records are rewritten as their executables become ready, and still leave in order."""

import asyncio
import heapq
import itertools
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager

Lines = dict[Hashable, OrderedDict["Ticket", None]]


class Ticket:
    """One record's place in its partition's line, and in its tenant's line there. Take it in the order of arrival.

    The first `width` of a line may go. Other tenants pass a ticket that steps aside, and its own stay behind it.
    """

    def __init__(self, lines: Lines, partition: Hashable, tenant: Hashable = None, width: int = 1) -> None:
        self.partition, self._lines, self._width = partition, lines, width
        self._tenant = tenant and (partition, tenant)
        self._moved: asyncio.Event | None = None
        self.on_step_aside: Callable[[], object] = lambda: None
        for key in filter(None, (partition, self._tenant)):
            lines.setdefault(key, OrderedDict())[self] = None

    async def wait(self) -> None:
        while not self._is_in_front(self.partition):
            await self._move()
        while not self._is_in_front(self._tenant):
            self.step_aside()
            await self._move()

    def step_aside(self) -> None:
        self._leave(self.partition)
        self.on_step_aside()

    def release(self) -> None:
        self._leave(self.partition)
        self._leave(self._tenant)

    async def _move(self) -> None:
        self._moved = asyncio.Event()
        await self._moved.wait()

    def _is_in_front(self, key: Hashable) -> bool:
        line = self._lines.get(key)
        return not line or self not in line or self in itertools.islice(line, self._width)

    def _leave(self, key: Hashable) -> None:
        if (line := self._lines.get(key)) and self in line:
            del line[self]
            for ticket in itertools.islice(line, self._width):
                if ticket._moved:
                    ticket._moved.set()
            if not line:
                del self._lines[key]


class OldestFirst:
    """A semaphore that admits the lowest rank first, also among those that come in one turn of the event loop."""

    def __init__(self, slots: int = 1) -> None:
        self._free, self._arrivals = slots, itertools.count()
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []

    @asynccontextmanager
    async def slot(self, rank: float) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        heapq.heappush(self._waiting, (rank, next(self._arrivals), admitted := loop.create_future()))
        loop.call_soon(self._admit)
        try:
            await admitted
            yield
        finally:
            if not admitted.cancelled():
                self._free += 1
                self._admit()

    def _admit(self) -> None:
        while self._free and self._waiting:
            if not (admitted := heapq.heappop(self._waiting)[2]).cancelled():
                self._free -= 1
                admitted.set_result(None)
