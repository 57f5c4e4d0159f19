"""Stands between the pool and one source: remembers answers, shares slots, retries, and stops when it is down."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import inf
from typing import TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache, TLRUCache

from symbolizer.acquire.circuit_breaker import Breaker
from symbolizer.acquire.slots import Slot, Slots
from symbolizer.acquire.work import Work
from symbolizer.common.backoff import backoff
from symbolizer.executables import ExecutableId
from symbolizer.reasons import Reason, SourceUnavailable
from symbolizer.settings import Settings
from symbolizer.sources.base import Downloads, Findings, Offer, PartlyAnswered, Rejection, Source

log = logging.getLogger(__name__)
T = TypeVar("T")

OUTCOMES = ("found", "not_found", "malformed", "too_large", "unavailable")
PAUSES_BETWEEN_TRIES = tuple(islice(backoff(0.2, 0.8, multiplier=4), 2))
SLOW_AFTER_SECONDS = 3.0
REPORT_AFTER_SECONDS = 10.0
LOOKUPS_AT_ONCE = 16
SLOW_AT_ONCE = 16
_MOST_REMEMBERED, _MOST_CHANGES = 10_000, 40_000


@dataclass(frozen=True, slots=True)
class Answer:
    findings: Findings
    expires: float = inf  # on the monotonic clock
    failure: SourceUnavailable | None = None  # why the source may hold more than `findings`
    asked_at: float = 0.0


class GuardedSource:
    def __init__(self, source: Source, settings: Settings, builds_keep_up: asyncio.Event) -> None:
        self.source, self.name = source, source.name
        self.requests = Counter(dict.fromkeys(OUTCOMES, 0))
        self.is_removed = False  # then the requests that were sent may end, and no other is sent
        self._settings, self._builds_keep_up = settings, builds_keep_up
        self._breaker = Breaker(settings.retry_failed)
        self._lookups = Slots(LOOKUPS_AT_ONCE)
        # Lookups by hints wait together for a few pulls, which their source limits itself.
        self._slow = Slots(inf if source.uses_hints else SLOW_AT_ONCE)
        self._asking: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self._answers: TLRUCache[Hashable, Answer] = TLRUCache(_MOST_REMEMBERED, lambda _, answer, __: answer.expires)
        self._changed_at: LRUCache[str, float] = LRUCache(_MOST_CHANGES)

    @property
    def gains_files_unannounced(self) -> bool:
        """What a hint points to, such as an image, does not change."""
        return self.source.remote and not (self.source.reports_changes or self.source.uses_hints)

    async def find(self, ids: ExecutableId, downloads: Downloads, work: Work) -> Answer:
        return await self._ask(ids, ids, partial(self.source.find, ids, downloads, work.hints), work)

    async def find_dwz(self, gnu: str, owner: ExecutableId, downloads: Downloads, work: Work) -> Answer:
        request = partial(self.source.find_dwz, gnu, owner, downloads, work.hints)
        return await self._ask(("dwz", gnu), [gnu], request, work, owner)

    async def find_split(self, units: Collection[str], owner: ExecutableId, work: Work) -> Answer:
        if type(self.source).find_split is Source.find_split:
            return Answer(())  # its silence says nothing of its health
        request = partial(self.source.find_split, units, owner, work.hints)
        return await self._ask(frozenset(units), units, request, work, owner)

    async def find_linked(self, crc: str, owner: ExecutableId, work: Work) -> Answer:
        if type(self.source).find_linked is Source.find_linked:
            return Answer(())
        return await self._ask(crc, [crc], partial(self.source.find_linked, crc, owner, work.hints), work, owner)

    async def was_removed(self, record: str, work: Work) -> bool:
        return await self._look_up(record, lambda: self.source.was_removed(record), work)

    def forget(self, ids: Iterable[str]) -> None:
        """Outdates the answers about these ids or files, also those that are on their way."""
        if self.source.remote:
            self._changed_at.update(dict.fromkeys(ids, time.monotonic()))

    async def call(self, subject: Hashable, request: Callable[[], Awaitable[T]], work: Work, slot: Slot | None) -> T:
        """Raises `SourceUnavailable` once the tries are used up. `subject` tells one request from another.

        A request that turns out slow gives up `slot` for one of the slow slots. If none is free, it is broken off,
        and starts again when one is.
        """
        if not self.source.remote:
            return await self._try(request, ())
        loop, slow = asyncio.get_running_loop(), Slot(self._slow, work.waiting_frames)
        interruption, began = asyncio.timeout(None), time.monotonic()

        def step_aside() -> None:
            work.slow_since[self.name] = began
            if slot:
                slot.give_up()
            if not slow.try_take():
                interruption.reschedule(0)

        timers = [loop.call_later(SLOW_AFTER_SECONDS, step_aside), loop.call_later(REPORT_AFTER_SECONDS, self._warn)]
        try:
            try:
                async with interruption:
                    return await self._through_breaker(subject, request, work.is_retry)
            except TimeoutError:
                if not interruption.expired():
                    raise
            await slow.take()
            return await self._through_breaker(subject, request, work.is_retry)
        finally:
            for timer in timers:
                timer.cancel()
            slow.give_up()
            work.slow_since.pop(self.name, None)

    def _warn(self) -> None:
        log.warning("The symbol source %s is slow: a transfer has taken over %g s", self.name, REPORT_AFTER_SECONDS)

    async def _look_up(self, subject: Hashable, request: Callable[[], Awaitable[T]], work: Work) -> T:
        async with Slot(self._lookups, work.lookup_priority) as slot:
            if self.source.downloads_to_find:
                await self._builds_keep_up.wait()
            return await self.call(subject, request, work, slot)

    async def _through_breaker(self, subject: Hashable, request: Callable[[], Awaitable[T]], may_probe: bool) -> T:
        if not self._breaker.admits(may_probe):
            raise self._breaker.error()
        try:
            result = await self._try(request, () if self._breaker.is_open else PAUSES_BETWEEN_TRIES)
        except PartlyAnswered:
            self._breaker.succeeded()  # or a server that refuses one kind of file would be asked for none
            raise
        except SourceUnavailable as error:
            self._breaker.failed(subject, error)
            raise
        if self._breaker.is_open:
            log.info("The symbol source %s answers again", self.name)
        self._breaker.succeeded()
        return result

    async def _try(self, request: Callable[[], Awaitable[T]], pauses: tuple[float, ...]) -> T:
        if self.is_removed and self.source.remote:
            raise SourceUnavailable("it is no longer one of the sources")
        try:
            return await request()
        except SourceUnavailable as error:
            self.requests["unavailable"] += 1
            if not (pauses and error.retry_at_once):
                log.warning("The symbol source %s is unavailable: %s", self.name, error)
                raise
        await asyncio.sleep(pauses[0])
        return await self._try(request, pauses[1:])

    async def _ask(
        self,
        question: Hashable,
        ids: Iterable[str],
        request: Callable[[], Awaitable[Findings]],
        work: Work,
        owner: ExecutableId | None = None,
    ) -> Answer:
        if not self.source.remote:
            return Answer(self._counted(await self._try(request, ())))
        if self.source.uses_hints:  # what one executable's image holds is no answer for another
            question = (question, owner, work.hints.file_names, work.hints.images)
        async with self._asking.setdefault(question, asyncio.Lock()):
            if (remembered := self._answers.get(question)) and not self._is_outdated(remembered, ids):
                return remembered
            asked_at = time.monotonic()
            findings, failure = await self._collect(question, request, work)
            if failure:
                return Answer(findings, failure=failure)
            self._counted(findings)
            reasons = [found.reason for found in findings if isinstance(found, Rejection)] or [Reason.NOT_FOUND]
            expires = time.monotonic() + min(map(self._settings.retry_after, reasons))
            kept = tuple(replace(found, downloaded=None) if isinstance(found, Offer) else found for found in findings)
            self._answers[question] = Answer(kept, expires, asked_at=asked_at)
            return Answer(findings, expires)

    def _is_outdated(self, answer: Answer, ids: Iterable[str]) -> bool:
        digests = (found.sha256 for found in answer.findings if isinstance(found, Offer))
        return any(self._changed_at.get(id_, -inf) >= answer.asked_at for id_ in (*ids, *digests))

    async def _collect(
        self, question: Hashable, request: Callable[[], Awaitable[Findings]], work: Work
    ) -> tuple[Findings, SourceUnavailable | None]:
        """The findings, and why they may be incomplete. What one try has downloaded outlasts the next."""
        received: dict[str, Offer] = {}

        async def keeping_what_came() -> Findings:
            try:
                return await request()
            except PartlyAnswered as partly:
                for found in partly.findings:
                    if isinstance(found, Offer):
                        received.setdefault(found.sha256, found)
                raise

        try:
            findings = await self._look_up(question, keeping_what_came, work)
        except SourceUnavailable as error:
            if not received:
                raise
            return list(received.values()), error
        return [received.get(found.sha256, found) if isinstance(found, Offer) else found for found in findings], None

    def _counted(self, findings: Findings) -> Findings:
        outcomes = ["found" if isinstance(found, Offer) else found.reason.value for found in findings]
        self.requests["found" if "found" in outcomes else next(iter(outcomes), "not_found")] += 1
        return findings
