"""Keeps many executables that want one thing from each asking a server for it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from functools import partial
from itertools import chain
from math import inf
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from symbolizer.common.backoff import backoff
from symbolizer.packages.downloads import DownloadError

T = TypeVar("T")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 60.0
_PAUSE_FOR_A_SECOND_LOST = 4  # so a download that keeps failing late runs for a fifth of the time at most
_MOST_FAILURES = 10_000
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 2.0, 300.0


class Pace:
    """When to look again at something that may change, such as a tag. The longer it stays the same, the less often."""

    def __init__(self, longest: float) -> None:
        self._longest = min(longest, _LONGEST_LOOK_SECONDS)
        self.start_over()

    def start_over(self) -> None:
        self._pauses = chain([0.0], backoff(_FIRST_LOOK_SECONDS, self._longest))
        self._pause, self._looked_at = 0.0, -inf

    def note_look(self, has_changed: bool) -> None:
        if has_changed:
            self.start_over()
        self._pause, self._looked_at = next(self._pauses), time.monotonic()

    @property
    def seconds_left(self) -> float:
        return max(self._looked_at + self._pause - time.monotonic(), 0.0)

    @property
    def is_slowest(self) -> bool:
        return self._pause >= self._longest


class _Failure(NamedTuple):
    error: DownloadError
    until: float
    pauses: Iterator[float]


class SharedJobs:
    """All who want one thing share one job, which outlives them. Its failure is everyone's answer for a while."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._failures: LRUCache[Hashable, _Failure] = LRUCache(_MOST_FAILURES)

    async def run(self, key: Hashable, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if (failure := self._failures.get(key)) and time.monotonic() < failure.until:
            raise failure.error.with_traceback(None)
        result: T = await asyncio.shield(self.start(key, job))
        return result

    def start(self, key: Hashable, job: Callable[[], Coroutine[Any, Any, object]]) -> asyncio.Task[Any]:
        """Unless it is running already."""
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(job())
            self._tasks[key].add_done_callback(partial(self._note_end, key, time.monotonic()))
        return self._tasks[key]

    async def cancel(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _note_end(self, key: Hashable, began: float, task: asyncio.Task[Any]) -> None:
        del self._tasks[key]
        earlier, now = self._failures.pop(key, None), time.monotonic()
        if not task.cancelled() and isinstance(error := task.exception(), DownloadError):
            pauses = earlier.pauses if earlier else backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            for_time_lost = _PAUSE_FOR_A_SECOND_LOST * (now - began) if earlier else 0
            self._failures[key] = _Failure(error, now + max(next(pauses), for_time_lost), pauses)


async def in_time(work: Awaitable[T], seconds: float, what: str) -> T:
    try:
        return await asyncio.wait_for(work, seconds)
    except TimeoutError:
        raise DownloadError(f"{what} did not arrive within the timeout of {seconds:g} s") from None
