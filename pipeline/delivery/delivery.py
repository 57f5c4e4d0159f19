"""One record's way to the output, to a waiting topic or, failing that, to the dead-letter topic."""

import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import NamedTuple

from pipeline.config.base import TENANT_HEADER
from pipeline.config.root import Config
from pipeline.delivery.dead_letters import DeadLetters
from pipeline.delivery.headers import as_part, outgoing_headers, restored
from pipeline.delivery.interfaces import Ack, Exporter, Later, Record, Refused, Throttled
from pipeline.delivery.order import Lines, Ticket
from pipeline.delivery.output import Output, Turn
from pipeline.delivery.routing import Defer, Expire, Facts, Hold, Overflow, Place, Send, route, seconds_left
from pipeline.delivery.tenants import Tenant, Tenants, tenant_name
from pipeline.delivery.waiting import DeferredTopic, OverflowTopic, WaitingTopic
from pipeline.rewriter import Prepared, Rewriter
from pipeline.telemetry.health import Health, Progress
from pipeline.telemetry.metrics import DELIVERED_RECORDS, RECEIVED_BYTES, RECEIVED_RECORDS, STAGE_SECONDS
from pipeline.terminal import Failure
from stages.errors import MalformedBatch
from stages.formats.otlp_json import from_json
from stages.otlp.checks import check_nesting
from stages.samples.cutting import Cut
from symbolizer.common.threads import compute

log = logging.getLogger(__name__)

_IN_MEMORY_SECONDS = 1.0  # how long a first search may hold up a partition before its records are deferred
_RELEASED_AT_ONCE = 16  # from each waiting topic: as many as an OTLP exporter has requests
_UNCHANGED, _EXPORT = DELIVERED_RECORDS.labels("unchanged"), STAGE_SECONDS.labels("export")


@dataclass(slots=True)
class _Trip:
    """One reading of a record."""

    facts: Facts
    ticket: Ticket
    tenant: Tenant | None
    since: float  # when it was first written to the waiting topic that it was read from, in Unix time

    def for_part(self) -> "_Trip":
        """No topic has the part as a record, so it cannot be held where the whole was."""
        return replace(self, facts=Facts(may_overflow=self.facts.may_overflow), since=0)


class Ways(NamedTuple):
    """Where a record can go."""

    exporter: Exporter
    tenants: Tenants | None = None
    dead_letters: DeadLetters | None = None
    deferred: DeferredTopic | None = None
    overflow: OverflowTopic | None = None


class Delivery:
    def __init__(self, config: Config, rewriter: Rewriter, health: Health, ways: Ways) -> None:
        exporter, self._tenants, self._dead_letters, self._deferred, self._overflow = ways
        self._rewriter, self._output, self._limits = rewriter, Output(exporter, config.limits.per_batch), config.limits
        self._tenant_keys = ways.tenants.keys if ways.tenants else [TENANT_HEADER]
        self._progress = Progress(health, config.symbolizer.max_wait + config.limits.stuck_timeout)
        self._lines: Lines = {}

    async def deliver(self, record: Record) -> Ack:
        """A `Deliver`. A partition's records leave in the order of their calls, unless the exporter lets one pass."""
        RECEIVED_RECORDS.inc()
        RECEIVED_BYTES.inc(len(record.value or b""))
        ack = await self._carry(record, Facts())
        assert isinstance(ack, Ack)
        return ack

    async def resume(self, topic: WaitingTopic, stored: Record, facts: Facts | None = None) -> Ack | Later:
        """With its topic, a `Resume`."""
        (record, since), facts = restored(stored), facts or Facts(topic.place)
        if topic.place is Place.OVERFLOW:
            since = since or time.time()  # someone else wrote it, which is no reason to make it a dead letter
        if not facts.is_woken:
            facts.deadline = time.monotonic() + seconds_left(since, topic.longest_wait, time.time())
        outcome = await self._carry(record, facts, since)
        if isinstance(outcome, Ack) and not facts.must_move:
            topic.count_release(since, facts)
        return outcome

    def tenant_of(self, record: Record) -> bytes | None:
        return self._tenants.key_of(record) if self._tenants else None

    async def move(self, record: Record) -> Ack | Later:
        assert self._overflow
        return await self.resume(self._overflow, record, Facts(Place.OVERFLOW, must_move=True))

    async def _carry(self, record: Record, facts: Facts, since: float = 0) -> Ack | Later:
        facts.may_defer = bool(self._deferred) and facts.place is not Place.OVERFLOW
        facts.may_overflow = bool(self._overflow and self._tenants)
        with ExitStack() as stack, ExitStack() as watched:
            tenant = stack.enter_context(self._tenants.using(record)) if self._tenants else None
            ticket = self._take_ticket(record, facts, None if facts.may_overflow else tenant)
            stack.callback(ticket.release)
            watched.enter_context(self._progress)
            ticket.on_step_aside = watched.close  # a restart would not help a paused tenant
            return await self._route(record, _Trip(facts, ticket, tenant, since))

    def _take_ticket(self, record: Record, facts: Facts, tenant: Tenant | None) -> Ticket:
        """A record from outside Kafka waits for nobody, unless it asks to."""
        if facts.place is not Place.INPUT:
            return Ticket(self._lines, facts.place, tenant, _RELEASED_AT_ONCE)
        if record.origin or record.keeps_order:
            return Ticket(self._lines, record.origin[:2] if record.origin else Place.INPUT, tenant)
        return Ticket(self._lines, None)

    async def _route(self, record: Record, trip: _Trip) -> Ack | Later:
        """The one loop. A way that turns out to be closed changes the facts, and the record is routed again."""
        facts = trip.facts
        try:
            with await self._prepare(record, trip) as prepared:
                while True:
                    match decision := route(facts, time.monotonic()):
                        case Send():
                            try:
                                return await self._send(record, prepared, decision, trip)
                            except Throttled:
                                facts.is_throttled, record.tracker.is_leaving = True, record.tracker.has_partly_left
                        case Defer(executables):
                            return await self._defer(record, await self._rewriter.cut(prepared, executables), trip)
                        case Hold(until):
                            return await self._hold(record, prepared, until, trip)
                        case Overflow():
                            prepared.shelve()
                            since = trip.since if facts.must_move else 0
                            if self._overflow and await self._overflow.put(record, since):
                                return Ack()
                            facts.may_overflow = False
                        case Expire():
                            prepared.shelve()
                            why = "its tenant was refused for longer than the retention of the overflow topic"
                            return await self._after_refusal(record, Refused(why))
        except (Failure, Refused):
            raise
        except MalformedBatch as error:
            has_sender = not (record.origin or record.has_waited)
            return await self._after_damage(record, str(error), trip, tell_sender=has_sender)
        except Exception as error:
            log.exception("A record made otlp-symbolizer itself fail, and is set aside. Please report this.")
            return await self._after_damage(record, f"it made otlp-symbolizer fail with {type(error).__name__}", trip)

    async def _prepare(self, record: Record, trip: _Trip) -> Prepared:
        """Also completes the facts. Raises `MalformedBatch`."""
        message, limit, facts = record.value, self._limits.max_record_bytes, trip.facts
        if message is None or record.problem:
            raise MalformedBatch(record.problem or "its value is null")
        if len(message) > limit:
            raise MalformedBatch(f"it is larger than limits.max_record_bytes ({limit} bytes)")
        if record.encoding == "otlp_json":
            message = await compute(len(message), from_json, message, self._limits.per_batch, is_slow=True)
        else:
            await compute(len(message), check_nesting, message)
        prepared = await self._rewriter.prepare(message, tenant_name(record, self._tenant_keys))
        if self._deferred and facts.may_defer:
            facts.pending = self._deferred.finder.pending(prepared.executables)
            if facts.pending and facts.place is Place.INPUT:
                await self._rewriter.wait(prepared, _IN_MEMORY_SECONDS)
                facts.pending = self._deferred.finder.pending(facts.pending)
        facts.is_throttled = bool(trip.tenant and trip.tenant.is_paused)
        return prepared

    async def _send(self, record: Record, prepared: Prepared, decision: Send, trip: _Trip) -> Ack:
        at_most = await self._wait_for_symbols(prepared, trip.facts.place)
        if prepared.is_shelved:  # a whole backlog may have waited with it, and would not fit in memory with names
            await trip.ticket.wait()
        named = await self._rewriter.name(prepared, at_most)
        if record.tracker.on_named:
            record.tracker.on_named(len(named))
        await trip.ticket.wait()
        turn = Turn(trip.ticket, self._end_run, decision.waits_out_pause, decision.waits_out_rate)
        try:
            with _EXPORT.time():
                ack, leftovers = await self._output.send(record, prepared.message, named, turn)
        except Refused as refusal:
            return await self._after_refusal(record, refusal)
        for part, why in leftovers:
            ack += await (self._after_refusal(part, why) if isinstance(why, Refused) else self._route_part(part, trip))
        return ack

    async def _wait_for_symbols(self, prepared: Prepared, place: Place) -> float:
        """Returns the limit that applied, beside symbolizer.max_wait."""
        if not self._deferred:
            await self._rewriter.wait(prepared, inf)
            return inf
        # One that is overdue when it is read, as after a long stop, has had no time yet to look for its symbols.
        at_most = self._deferred.longest_wait if place is Place.DEFERRED else inf
        await self._rewriter.wait(prepared, min(at_most, _IN_MEMORY_SECONDS))
        if prepared.is_shelved:
            if not self._deferred.finder.pending(prepared.executables):  # only the kernel or known misses are sought
                return min(at_most, _IN_MEMORY_SECONDS)
            await self._rewriter.wait(prepared, at_most)
        return at_most

    async def _route_part(self, part: Record, trip: _Trip) -> Ack:
        ack = await self._route(part, trip.for_part())
        assert isinstance(ack, Ack)
        part.tracker.has_partly_left = True
        return ack

    async def _defer(self, record: Record, cut: Cut | None, trip: _Trip) -> Ack:
        """The deferred part is written last, so a stop in between can repeat only the other."""
        assert self._deferred
        ack = Ack()
        if cut:
            record.tracker.is_in_parts = bool(cut.touched)
            label = f"/2@{cut.digest}" if cut.touched else ""
            ack = await self._route_part(as_part(record, cut.untouched, label and f"1{label}"), trip)
            trip.ticket.release()
            if not cut.touched:
                return ack
            record = as_part(record, cut.touched, f"2{label}")
        return ack if await self._deferred.put(record) else ack + await self._route_part(record, trip)

    async def _hold(self, record: Record, prepared: Prepared, until: float, trip: _Trip) -> Later:
        """What it returns must not refer to the record's bytes."""
        woken = Facts(trip.facts.place, until, is_woken=True)
        if self._deferred and woken.place is Place.DEFERRED:
            await self._rewriter.hold(prepared, trip.facts.pending)
            resume = partial(self.resume, self._deferred, facts=woken)
            return self._deferred.hold(trip.facts.pending, trip.since, until, resume)
        assert self._overflow
        return self._overflow.hold(record, trip.since, until, partial(self.resume, self._overflow, facts=woken))

    async def _after_damage(self, record: Record, why: str, trip: _Trip, *, tell_sender: bool = False) -> Ack:
        await trip.ticket.wait()
        if self._dead_letters:  # a sender that hears of its own mistakes cannot stop the stage with them
            await self._dead_letters.write(record, why, suspect=not (tell_sender or record.has_waited))
        if tell_sender:
            raise Refused(why)
        if self._dead_letters:
            return Ack()
        try:
            unchanged = replace(record, headers=outgoing_headers(record), problem=why)
            ack = await self._output.send_whole(unchanged, Turn(trip.ticket, self._end_run))
        except (Refused, MalformedBatch) as refusal:
            return await self._after_refusal(record, Refused(f"{why}, and the output refuses it: {refusal}"))
        log.warning("A record went to the output unchanged: %s", why)
        _UNCHANGED.inc()
        return ack

    async def _after_refusal(self, record: Record, refusal: Refused) -> Ack:
        if not self._dead_letters:
            raise type(refusal)(f"{refusal} (there is no dead_letter topic to set it aside)")
        suspect = bool(record.origin) and not (record.has_waited or self._output.exporter.refuses_sound_records)
        await self._dead_letters.write(record, str(refusal), suspect=suspect)
        return Ack()

    def _end_run(self) -> None:
        if self._dead_letters:
            self._dead_letters.end_run()
