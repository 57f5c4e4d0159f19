"""One record's way to the output or, failing that, to the dead-letter topic."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from pipeline.config.limits import LimitsConfig
from pipeline.delivery.dead_letters import DeadLetters
from pipeline.delivery.headers import PART, outgoing_headers, with_header
from pipeline.delivery.interfaces import Ack, Exporter, NotNow, Record, Refused, Send, TooLarge
from pipeline.delivery.order import PartitionOrder, Ticket
from pipeline.delivery.parts import Part, Splitter
from pipeline.delivery.tenants import Tenants
from pipeline.rewriter import Admit, Rewriter
from pipeline.telemetry.health import Progress
from pipeline.telemetry.metrics import DELIVERED_RECORDS, RECEIVED_BYTES, RECEIVED_RECORDS, SENT_BYTES, STAGE_SECONDS
from pipeline.terminal import Failure
from stages.errors import MalformedBatch
from stages.formats.otlp_json import from_json
from stages.otlp.checks import check_nesting
from symbolizer.common.threads import compute

log = logging.getLogger(__name__)

_ENRICHED, _SPLIT, _UNNAMED, _UNCHANGED = map(DELIVERED_RECORDS.labels, ("enriched", "split", "unnamed", "unchanged"))
_EXPORT = STAGE_SECONDS.labels("export")


class Delivery:
    def __init__(
        self,
        rewriter: Rewriter,
        exporter: Exporter,
        dead_letters: DeadLetters | None,
        limits: LimitsConfig,
        progress: Progress,
        tenants: Tenants | None = None,
    ) -> None:
        self._rewriter, self._exporter, self._dead_letters = rewriter, exporter, dead_letters
        self._limits, self._progress, self._tenants = limits, progress, tenants
        self._order = PartitionOrder(on_queued=self._end_run)

    async def deliver(self, record: Record) -> Ack:
        """A `Deliver`. A partition's records leave in the order of their calls, unless the exporter lets one pass."""
        with self.receiving(record) as ticket:
            return await self.send(record, ticket)

    @contextmanager
    def receiving(self, record: Record) -> Iterator[Ticket]:
        """Counts a record of the input, and keeps its place in its partition."""
        RECEIVED_RECORDS.inc()
        RECEIVED_BYTES.inc(len(record.value or b""))
        ticket = self._order.take_ticket(record, self._tenants.key_of(record) if self._tenants else None)
        try:
            with ExitStack() as watched:
                watched.enter_context(self._progress)
                ticket.on_paused = watched.close  # a restart would not help a paused tenant
                yield ticket
        finally:
            ticket.release()

    async def send(self, record: Record, ticket: Ticket, admit: Admit | None = None) -> Ack:
        """Raises `NotNow` only if `admit` or the ticket does."""
        try:
            original = await self._read(record)
            named = await self._rewriter.rewrite(original, admit)
            if record.on_named:
                record.on_named(len(named))
            await ticket.wait()
            with _EXPORT.time():
                return await self._export(
                    Record(named, record.key, outgoing_headers(record), record.origin), original, ticket
                )
        except (Failure, NotNow):
            raise
        except Refused as refusal:
            return await self._after_refusal(record, refusal)
        except MalformedBatch as error:
            why, tell_sender = str(error), not (record.origin or record.has_waited)
        except Exception as error:
            log.exception("A record made otlp-symbolizer itself fail, and is set aside. Please report this.")
            why, tell_sender = f"it made otlp-symbolizer fail with {type(error).__name__}", False
        await ticket.wait()
        if self._dead_letters:  # a sender that hears of its own mistakes cannot stop the stage with them
            await self._dead_letters.write(record, why, suspect=not (tell_sender or record.has_waited))
        if tell_sender:
            raise Refused(why)
        return Ack() if self._dead_letters else await self._pass_on(replace(record, problem=why), ticket)

    async def _read(self, record: Record) -> bytes:
        value, limit = record.value, self._limits.max_record_bytes
        if value is None or record.problem:
            raise MalformedBatch(record.problem or "its value is null")
        if len(value) > limit:
            raise MalformedBatch(f"it is larger than limits.max_record_bytes ({limit} bytes)")
        if record.encoding == "otlp_json":
            return await compute(len(value), from_json, value, self._limits.per_batch, is_slow=True)
        await compute(len(value), check_nesting, value)
        return value

    async def _export(self, record: Record, original: bytes, ticket: Ticket) -> Ack:
        try:
            ack = await self._send(record, ticket)
        except TooLarge as refusal:
            ticket.is_split = True
            whole = Part(record.value or b"", lambda: original, Splitter(self._limits.per_batch))
            parts = await self._fitted(record, await _smaller(record, whole, refusal))
            return await self._send_parts(record, parts, ticket)
        _ENRICHED.inc()
        return ack

    async def _send(self, record: Record, ticket: Ticket, prepared: Send | None = None) -> Ack:
        ack = await (prepared(ticket) if prepared else self._exporter.send(record, ticket))
        if not ticket.was_queued:
            ticket.on_queued()
        SENT_BYTES.inc(len(record.value or b""))
        return ack

    async def _fitted(self, record: Record, parts: list[Part]) -> list[Part]:
        """Finds all the parts before any is sent, where the exporter can tell. Raises `TooLarge`."""
        fitted = []
        for number, part in enumerate(parts, 1):
            try:
                send = await self._exporter.prepare(_numbered(record, part, number, len(parts)))
                fitted.append(replace(part, prepared={(number, len(parts)): send}))
            except TooLarge as refusal:
                fitted += await self._fitted(record, await _smaller(record, part, refusal))
        return fitted

    async def _send_parts(self, record: Record, parts: list[Part], ticket: Ticket) -> Ack:
        """A part that is refused after all is split in its turn, so the total in later headers may grow."""
        waiting, acks, lost_names = deque(parts), list[Ack](), False
        while waiting:
            place, part = (len(acks) + 1, len(acks) + len(waiting)), waiting.popleft()
            try:
                acks.append(await self._send(_numbered(record, part, *place), ticket, part.prepared.get(place)))
                lost_names |= part.unnamed is None
            except TooLarge as refusal:
                waiting.extendleft(reversed(await _smaller(record, part, refusal)))
        if lost_names:
            log.warning("A sample was too large for the output with its names, and went out without them.")
        (_UNNAMED if lost_names else _SPLIT).inc()
        return Ack(sum(ack.rejected_profiles for ack in acks), next((ack.message for ack in acks if ack.message), ""))

    async def _after_refusal(self, record: Record, refusal: Refused) -> Ack:
        if not self._dead_letters:
            raise type(refusal)(f"{refusal} (there is no dead_letter topic to set it aside)")
        suspect = bool(record.origin) and not (record.has_waited or self._exporter.refuses_sound_records)
        await self._dead_letters.write(record, str(refusal), suspect=suspect)
        return Ack()

    async def _pass_on(self, record: Record, ticket: Ticket) -> Ack:
        why, ticket.may_overflow = record.problem, False
        try:
            ack = await self._send(replace(record, headers=outgoing_headers(record)), ticket)
        except (Refused, MalformedBatch) as refusal:
            return await self._after_refusal(record, Refused(f"{why}, and the output refuses it: {refusal}"))
        log.warning("A record went to the output unchanged: %s", why)
        _UNCHANGED.inc()
        return ack

    def _end_run(self) -> None:
        if self._dead_letters:
            self._dead_letters.end_run()


def _numbered(record: Record, part: Part, number: int, total: int) -> Record:
    piece = replace(record, value=part.value)
    return with_header(piece, PART, f"{number}/{total}") if total > 1 else piece


async def _smaller(record: Record, part: Part, refusal: TooLarge) -> list[Part]:
    """Even a small part may need the whole record cut again, for its form without names."""
    if parts := await compute(len(record.value or b""), part.smaller, refusal.times_the_limit):
        return parts
    raise TooLarge(f"it cannot be split small enough: {refusal}")
