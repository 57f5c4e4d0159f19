"""The records between their fetch and their acknowledgement."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Hashable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from aiokafka import TopicPartition

from pipeline.delivery.interfaces import Ack, Later, Mover, Record, Refused, Resume, Tracker
from pipeline.delivery.order import OldestFirst
from pipeline.kafka.budget import Budget
from pipeline.kafka.client.consumer import Consumer
from pipeline.kafka.client.log_reader import LogReader
from pipeline.kafka.offsets import OffsetWindow
from pipeline.telemetry.metrics import IN_FLIGHT_BYTES, OFFSET_RESETS
from pipeline.terminal import Failure

log = logging.getLogger(__name__)

_BOOKKEEPING_BYTES = 4096  # a task and its frames, so that a flood of tiny records is bounded too


@dataclass
class Route:
    """Where a topic's records go, and the budget that they count against. Topics may share one."""

    deliver: Resume
    budget: Budget
    is_waiting_topic: bool = False
    mover: Mover | None = None


@dataclass(slots=True, eq=False)
class _Delivery:
    partition: TopicPartition
    offset: int
    route: Route
    tenant: Hashable = None  # only in the overflow topic
    task: asyncio.Task[None] | None = None
    record: Record | None = None  # only until its task takes it
    tracker: Tracker | None = None  # None while it only waits, with its bytes left in Kafka
    size: int = 0
    received: int = 0

    def cancel(self) -> None:
        if self.task:
            self.task.cancel()


Window = OffsetWindow[_Delivery]


class InFlight:
    """Delivers each record in a task of its own. Only a record that was delivered ever counts as finished.

    It pauses a partition that has used up its part of the budget, or whose next commit might not fit.
    """

    def __init__(self, consumer: Consumer, routes: Mapping[str, Route]) -> None:
        self._consumer, self._routes = consumer, routes
        self.windows: dict[TopicPartition, Window] = {}
        self._tasks: dict[asyncio.Task[None], _Delivery] = {}
        self._sharing: dict[Budget, list[TopicPartition]] = {}
        self._readers: dict[TopicPartition, LogReader] = {}
        self._reading_again: defaultdict[TopicPartition, OldestFirst] = defaultdict(OldestFirst)
        self._bytes_freed = asyncio.Event()
        self._is_draining = False
        self.paused: dict[TopicPartition, int] = {}  # and what each held at that time
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

    def assign(self, windows: dict[TopicPartition, Window]) -> None:
        """With none, after a drain, it forgets the partitions."""
        self.windows, self._is_draining = windows, not windows
        self._readers = {partition: LogReader(self._consumer, partition) for partition in windows}
        for budget in {route.budget for route in self._routes.values()}:
            self._sharing[budget] = [one for one in windows if self._routes[one.topic].budget is budget]
            budget.share_among(self._sharing[budget])

    def begin(self, partition: TopicPartition, offset: int, record: Record) -> None:
        route = self._routes[partition.topic]
        delivery = _Delivery(partition, offset, route, route.mover.tenant_of(record) if route.mover else None)
        self._hold(delivery, record)
        self._start(delivery)
        if not route.budget.has_bytes_for(partition) or self.is_crowded(partition):
            for full in self._sharing.get(route.budget, ()) if route.budget.is_spent else [partition]:
                self.paused.setdefault(full, route.budget.held[full])
                self._consumer.pause(full)

    def is_crowded(self, partition: TopicPartition) -> bool:
        """Whether it has as many waiting records as can be watched, or as its commit can tell from finished ones."""
        route = self._routes[partition.topic]
        return route.is_waiting_topic and (
            route.budget.is_crowded(partition)
            or self.windows[partition].is_full(self._consumer.known_position(partition) or 0)
        )

    def resume(self, *, if_ample: bool = False) -> None:
        """Each pause throws away what was fetched ahead, so the first free byte is not worth a resumption."""
        for partition, held in list(self.paused.items()):
            budget = self._routes[partition.topic].budget
            has_room = (not if_ample or budget.has_ample_room_for(partition, held)) and budget.has_bytes_for(partition)
            if has_room and not self.is_crowded(partition):
                del self.paused[partition]
                self._consumer.resume(partition)

    def reset(self, partition: TopicPartition, offset: int) -> None:
        """Reading goes on from there. A record that the log has lost is still delivered if we hold its bytes."""
        self._readers[partition].forget()
        for delivery in self.windows[partition].reset(offset):
            if not delivery.tracker:
                delivery.cancel()
        self._consumer.seek(partition, offset)

    def move_oldest(self, partition: TopicPartition, count: int, move: Resume) -> list[asyncio.Task[None]]:
        """Ends the wait of some records, and gives them to `move` instead."""
        waiting = [delivery for delivery in self.windows[partition].unfinished.values() if not delivery.tracker]
        moves = []
        for old in [] if self._is_draining else waiting[:count]:
            old.cancel()
            moves.append(self._start(_Delivery(partition, old.offset, old.route, old.tenant), Later(nullcontext(move))))
        return moves

    async def drain(self, seconds: float) -> None:
        """What it cancels stays unfinished: at once what only waits, and after `seconds` everything.

        A record that is cancelled on its way may be repeated, so none sets out in the second half of the time.
        """
        self._is_draining = True
        self.paused.clear()
        try:
            for may_go_on in (bool, lambda tracker: tracker and tracker.is_leaving):
                for delivery in self._tasks.values():
                    if not may_go_on(delivery.tracker):
                        delivery.cancel()
                if self._tasks:
                    await asyncio.wait(self._tasks, timeout=seconds / 2)
        finally:
            for task in self._tasks:
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _start(self, delivery: _Delivery, later: Later | None = None) -> asyncio.Task[None]:
        task = delivery.task = asyncio.create_task(self._finish(delivery, later))
        task.add_done_callback(self._release)
        self._tasks[task] = self.windows[delivery.partition].unfinished[delivery.offset] = delivery
        return task

    async def _finish(self, delivery: _Delivery, later: Later | None) -> None:
        if self.failure.done():
            return
        unfinished = self.windows[delivery.partition].unfinished
        try:
            outcome = later or await delivery.route.deliver(_take_record(delivery))
            while isinstance(outcome, Later):
                if self._is_draining or unfinished.get(delivery.offset) is not delivery:
                    return
                outcome = await self._deliver_later(delivery, outcome)
        except Refused as refusal:
            where = "{} partition {} offset {}".format(*delivery.partition, delivery.offset)
            self._fail(delivery, Failure(f"cannot deliver the record at {where}, which stays uncommitted: {refusal}"))
        except Exception as error:
            self._fail(delivery, error)
        else:
            if unfinished.get(delivery.offset) is delivery:  # or a reset has given its offset to another
                del unfinished[delivery.offset]

    async def _deliver_later(self, delivery: _Delivery, later: Later) -> Ack | Later:
        """A waiting record holds no bytes, so a backlog of them does not keep those behind it from being read."""
        budget, partition = delivery.route.budget, delivery.partition
        budget.waiting[partition] += 1
        try:
            self._drop_bytes(delivery)
            async with later.turn as deliver:
                return await deliver(_take_record(delivery)) if await self._read_again(delivery) else Ack()
        finally:
            budget.waiting[partition] -= 1

    async def _read_again(self, delivery: _Delivery) -> bool:
        async with self._reading_again[delivery.partition].slot(delivery.offset):
            while not delivery.route.budget.has_bytes_for(delivery.partition):
                self._bytes_freed.clear()
                await self._bytes_freed.wait()
            record = await self._readers[delivery.partition].read(delivery.offset)
        if record and record.origin and record.origin.offset == delivery.offset:
            self._hold(delivery, record)
            return True
        OFFSET_RESETS.inc()
        log.error("Kafka deleted a record of %s/%d while it waited. Raise the retention.", *delivery.partition)
        return False

    def _hold(self, delivery: _Delivery, record: Record) -> None:
        headers = sum(len(name) + len(value or b"") for name, value in record.headers)
        rest = len(record.key or b"") + headers + _BOOKKEEPING_BYTES
        received = len(record.value or b"") + rest
        self._resize(delivery, received, received)
        delivery.record, delivery.tracker = record, record.tracker
        record.tracker.on_named = partial(self._on_named, delivery, rest)

    def _on_named(self, delivery: _Delivery, rest: int, size: int) -> None:
        self._resize(delivery, max(size + rest, delivery.received), delivery.received)

    def _resize(self, delivery: _Delivery, size: int, received: int) -> None:
        delivery.route.budget.add(delivery.partition, size - delivery.size, received - delivery.received)
        IN_FLIGHT_BYTES.inc(received - delivery.received)
        delivery.size, delivery.received = size, received

    def _drop_bytes(self, delivery: _Delivery) -> None:
        delivery.record = delivery.tracker = None
        self._resize(delivery, 0, 0)
        self._bytes_freed.set()
        self.resume(if_ample=True)

    def _fail(self, failed: _Delivery, error: Exception) -> None:
        if not self.failure.done():
            self.failure.set_result(error)
        for delivery in self._tasks.values():  # so that the partition keeps its order when it is read again
            if delivery.partition == failed.partition and delivery.offset > failed.offset:
                delivery.cancel()

    def _release(self, task: asyncio.Task[None]) -> None:
        delivery = self._tasks.pop(task)
        delivery.task = None
        self._drop_bytes(delivery)


def _take_record(delivery: _Delivery) -> Record:
    record, delivery.record = delivery.record, None
    assert record
    return record
