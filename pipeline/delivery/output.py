"""Handing a named record to the exporter, in parts if it must be."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from pipeline.delivery.headers import as_part, outgoing
from pipeline.delivery.interfaces import Ack, Exporter, Record, Refused, Throttled, TooLarge
from pipeline.delivery.order import Ticket
from pipeline.delivery.parts import Part, Splitter, evened
from pipeline.telemetry.metrics import DELIVERED_RECORDS, SENT_BYTES
from stages.limits import Limits
from symbolizer.common.threads import compute

log = logging.getLogger(__name__)

_ENRICHED, _SPLIT, _UNNAMED = map(DELIVERED_RECORDS.labels, ("enriched", "split", "unnamed"))

Leftovers = list[tuple[Record, Refused | Throttled]]  # the parts that the exporter lacks, as they came in, and why


@dataclass(slots=True)
class Turn:
    """A record's turn at the exporter, and the `Order` through which that lets later records go ahead."""

    ticket: Ticket
    on_queued: Callable[[], None] | None  # None for a part, since more are to come
    waits_out_pause: bool = True
    waits_out_rate: bool = True

    def queued(self) -> None:
        if on_queued := self.on_queued:
            self.on_queued = None
            self.ticket.release()
            on_queued()

    def in_doubt(self) -> None:
        self.ticket.release()

    def throttled(self, *, by_backend: bool) -> None:
        if not (self.waits_out_pause if by_backend else self.waits_out_rate):
            raise Throttled
        self.ticket.step_aside()


class Output:
    def __init__(self, exporter: Exporter, limits: Limits) -> None:
        self.exporter, self._limits = exporter, limits

    async def send(self, record: Record, original: bytes, named: bytes, turn: Turn) -> tuple[Ack, Leftovers]:
        """`original` is its value as protobuf. Raises `Refused` or `Throttled` if no part of it was taken."""
        try:
            ack = await self.send_whole(outgoing(record, named), turn)
        except TooLarge as refusal:
            whole = Part(named, lambda: original, Splitter(self._limits))
            parts = await self._fitted(record, await _smaller(whole, refusal, len(named)), len(named))
            while (even := await compute(len(named), evened, parts)) != parts:
                parts = await self._fitted(record, even, len(named))
            ack, leftovers = await self._send_parts(record, deque(parts), replace(turn, on_queued=None), len(named))
            turn.queued()
            return ack, leftovers
        _ENRICHED.inc()
        return ack, []

    async def send_whole(self, record: Record, turn: Turn) -> Ack:
        record.tracker.is_leaving = True
        ack = await self.exporter.send(record, turn)
        turn.queued()
        SENT_BYTES.inc(len(record.value or b""))
        return ack

    async def _fitted(self, record: Record, parts: list[Part], size: int) -> list[Part]:
        """Finds all the parts before any is sent, where the exporter can tell. Raises `TooLarge`."""
        fitted = []
        for part in parts:
            try:
                part.send = part.send or await self.exporter.prepare(_outgoing(record, part))
                fitted.append(part)
            except TooLarge as refusal:
                fitted += await self._fitted(record, await _smaller(part, refusal, size), size)
        return fitted

    async def _send_parts(self, record: Record, parts: deque[Part], turn: Turn, size: int) -> tuple[Ack, Leftovers]:
        acks, lost_names, left = list[Ack](), False, list[tuple[Part, Refused | Throttled]]()
        record.tracker.is_in_parts = True
        while parts:
            part = parts.popleft()
            try:
                try:
                    acks.append(await (part.send or await self.exporter.prepare(_outgoing(record, part)))(turn))
                except TooLarge as refusal:
                    parts.extendleft(reversed(await _smaller(part, refusal, size)))
                    continue
            except Throttled as throttled:
                left += [(each, throttled) for each in (part, *parts)]
                break
            except Refused as refusal:
                left.append((part, refusal))
            else:
                record.tracker.has_partly_left = True
                lost_names |= not part.has_names
                SENT_BYTES.inc(len(part.value))
        if not acks:
            raise left[-1][1]
        if lost_names:
            log.warning("A sample was too large for the output with its names, and went out without them.")
        (_UNNAMED if lost_names else _SPLIT).inc()
        leftovers = [(as_part(record, await compute(size, part.unnamed), part.label), why) for part, why in left]
        return sum(acks, Ack()), leftovers


def _outgoing(record: Record, part: Part) -> Record:
    return outgoing(as_part(record, part.value, part.label), part.value)


async def _smaller(part: Part, refusal: TooLarge, size: int) -> list[Part]:
    """`size` is the whole record's: even a small part may need that cut again, for its form without names."""
    if parts := await compute(size, part.smaller, refusal.times_the_limit):
        return parts
    raise TooLarge(f"it cannot be split small enough: {refusal}")
