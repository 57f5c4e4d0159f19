"""What the pool knows of one executable, and who is waiting to know more."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from symbolizer.identity import ExecutableId
from symbolizer.pool.acquisition import Outcome
from symbolizer.pool.handles import Handle
from symbolizer.pool.pointers import Pointer
from symbolizer.pool.status import ExecutableStatus
from symbolizer.reasons import Reason

_NOT_YET = Outcome(Reason.STILL_INDEXING, "", {})


@dataclass(slots=True)
class FirstLook:
    """The only search that anyone waits for. Retries and upgrades go on behind the batches."""

    began: float = field(default_factory=time.monotonic)
    answered: asyncio.Event = field(default_factory=asyncio.Event)  # it has ended, or has a full index already
    ended: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(slots=True, eq=False)
class Entry:
    ids: ExecutableId
    pointer: Pointer | None = None
    reason: Reason = Reason.STILL_INDEXING  # counts only without a pointer
    outcome: Outcome = _NOT_YET
    used_at: float = 0.0

    first_look: FirstLook | None = field(default_factory=FirstLook)
    waiters: int = 0
    kept_for_waiters: list[Handle] = field(default_factory=list)  # or it could be evicted before they wake

    task: asyncio.Task[None] | None = None
    look_again: bool = False
    retry: asyncio.TimerHandle | None = None
    next_try: float | None = None
    backoff: float = 0.0

    async def wait(self, max_wait: float | None) -> None:
        if (look := self.first_look) is None:
            return
        if max_wait is None:
            await look.ended.wait()
        elif (left := look.began + max_wait - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await look.answered.wait()

    def stop_waiting(self) -> list[Handle]:
        """Returns the handles that are now to be released."""
        self.waiters -= 1
        if self.waiters:
            return []
        kept, self.kept_for_waiters = self.kept_for_waiters, []
        return kept

    def settle(self) -> None:
        if self.first_look:
            self.first_look.answered.set()
            self.first_look.ended.set()
            self.first_look = None

    def start_afresh(self) -> None:
        self.settle()
        self.pointer, self.reason, self.first_look = None, Reason.STILL_INDEXING, FirstLook()

    def cancel_retry(self) -> None:
        if self.retry:
            self.retry.cancel()
        self.retry = self.next_try = None

    def status(self) -> ExecutableStatus:
        pointer, outcome = self.pointer, self.outcome
        source, quality, reason = (pointer.source, pointer.rank.quality, None) if pointer else ("", None, self.reason)
        return ExecutableStatus(source, quality, reason, outcome.detail, dict(outcome.answers), self.next_try)
