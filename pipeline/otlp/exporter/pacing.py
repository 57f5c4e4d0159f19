"""When an exporter may send next."""

import asyncio
import time

from pipeline.delivery.tenants import LONGEST_PAUSE_SECONDS

GIVE_WAY_SECONDS = 0.005


class Pacer:
    """Lets requests go in turn, each once the one before it is paid for. Idle time earns no burst.

    The rest of a record that has partly left goes first, since a stop would repeat what has left of it.
    """

    def __init__(self, bytes_per_second: int | None) -> None:
        self._rate = bytes_per_second
        self._free_at = 0.0
        self._beginning, self._following = asyncio.Lock(), asyncio.Lock()

    async def wait(self, size: int, follows: bool) -> None:
        async with self._following if follows else self._beginning:
            while delay := self._delay(follows):  # noqa: ASYNC110 (a hold may lengthen the wait)
                await asyncio.sleep(delay)
            if self._rate:
                self._free_at = time.monotonic() + size / self._rate

    def hold(self, seconds: float) -> None:
        """A backend that asks for a pause means every request, not only the one that it answered."""
        self._free_at = max(self._free_at, time.monotonic() + min(seconds, LONGEST_PAUSE_SECONDS))

    def _delay(self, follows: bool) -> float:
        gives_way = not follows and self._following.locked()
        return max(self._free_at - time.monotonic(), GIVE_WAY_SECONDS * gives_way)
