"""Records are rewritten as their executables become ready, and still leave in their partition's order."""

import asyncio

from pipeline.ends import Origin


class Turn:
    def __init__(self, previous: "Turn | None") -> None:
        self._previous_ended = previous._ended if previous else None
        self._ended: asyncio.Event = asyncio.Event()

    async def wait(self) -> None:
        if self._previous_ended:
            await self._previous_ended.wait()

    def end(self) -> None:
        self._ended.set()


class Turns:
    def __init__(self) -> None:
        self._last: dict[tuple[str, int], Turn] = {}

    def take(self, origin: Origin | None) -> Turn:
        """Call it in the order of arrival. A record from outside Kafka waits for nobody."""
        if not origin:
            return Turn(None)
        partition = origin.topic, origin.partition
        turn = self._last[partition] = Turn(self._last.get(partition))
        return turn
