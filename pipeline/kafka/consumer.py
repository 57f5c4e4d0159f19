"""aiokafka's consumer, with safe settings and what it lacks. Every use of its private parts is here."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.errors import KafkaError

from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.config.limits import LimitsConfig
from pipeline.ends import Origin, Record
from pipeline.kafka.batches import FetchedBatches
from pipeline.kafka.cluster import Cluster, milliseconds

_STOP_SECONDS = 3.0

# The fetcher cannot be told how to read batches. The tasks of our consumers inherit our way, and others keep theirs.
_READ_BATCHES: ContextVar[Callable[[bytes], Any]] = ContextVar("read_batches", default=fetcher.MemoryRecords)
fetcher.MemoryRecords = lambda data: _READ_BATCHES.get()(data)


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    def __init__(self, cluster: Cluster, config: KafkaReceiverConfig, limits: LimitsConfig, **options: Any) -> None:
        self._encoding = config.profiles.encoding
        self._read_batches = partial(FetchedBatches, max_bytes=limits.max_decompressed_bytes)
        super().__init__(
            enable_auto_commit=False,
            auto_offset_reset="none",  # a reset means that records were deleted unread, and we want to know
            isolation_level="read_committed",
            fetch_min_bytes=config.min_fetch_size,
            fetch_max_bytes=config.max_fetch_size,
            max_partition_fetch_bytes=config.max_partition_fetch_size,
            fetch_max_wait_ms=milliseconds(config.max_fetch_wait),
            consumer_timeout_ms=1000,  # how often the fetcher wakes with nothing to do
            client_rack=config.rack_id or None,
            **cluster.client_options,
            **options,
        )

    async def start(self) -> None:
        token = _READ_BATCHES.set(self._read_batches)
        try:
            await super().start()
        finally:
            _READ_BATCHES.reset(token)

    async def next_record(self, timeout_ms: int) -> Record | None:
        """One at a time: an error in a poll for several drops those already collected, yet counts them as read."""
        for [fetched] in (await self.getmany(timeout_ms=timeout_ms, max_records=1)).values():
            origin = Origin(fetched.topic, fetched.partition, fetched.offset)
            return Record(fetched.value, fetched.key, fetched.headers, origin, self._encoding)
        self.check_alive()
        return None

    def check_alive(self) -> None:
        """When the task that fetches dies, polls just stay empty."""
        if self._fetcher.error_future.done():
            self._fetcher.error_future.result()
            raise KafkaError("the fetcher has stopped")

    def known_position(self, partition: TopicPartition) -> int | None:
        """The next offset to hand out, without waiting for it to be known."""
        state = self._subscription.subscription.assignment.state_value(partition)
        return state.position if state and state.has_valid_position else None

    async def find_partitions(self, topic: str) -> set[int]:
        return set(await self._client._wait_on_metadata(topic))

    def has_leader(self, partition: TopicPartition) -> bool:
        return self._client.cluster.leader_for_partition(partition) not in (None, -1)

    @property
    def has_coordinator(self) -> bool:
        return self._coordinator.coordinator_id is not None

    @property
    def member_id(self) -> str:
        return str(self._coordinator.member_id)

    async def close(self) -> None:
        """Leaves the group if it can. `stop` alone may wait on a broker for ever, or raise what ended its tasks."""
        await _at_most(_STOP_SECONDS, self.stop())
        for name in ("_coordination_task", "_heartbeat_task", "_commit_refresh_task", "_reset_committed_task"):
            if task := getattr(self._coordinator, name, None):
                task.cancel()
        if self._fetcher:
            await _at_most(_STOP_SECONDS / 3, self._fetcher.close())
        await _at_most(_STOP_SECONDS / 3, self._client.close())


def ignore_abandoned_requests(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An event loop's exception handler.

    aiokafka lets a request run on after its caller's deadline, and asyncio would print its late failure as a crash.
    """
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


async def _at_most(seconds: float, work: Any) -> None:
    task = asyncio.create_task(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        task.cancel()
