"""aiokafka's consumer, with safe settings and what it lacks. Every use of its private parts is here."""

import asyncio
import logging
import math
import time
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, OffsetAndMetadata, TopicPartition, errors
from aiokafka.consumer import fetcher
from aiokafka.errors import KafkaError
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.config.limits import LimitsConfig
from pipeline.delivery.interfaces import Origin, Record
from pipeline.kafka.client.batches import FetchedBatches
from pipeline.kafka.client.cluster import Cluster, describe, describe_code, milliseconds
from pipeline.kafka.client.log_requests import EpochEndRequest, TopicFacts, TopicsRequest, existing_topics
from pipeline.kafka.client.patches import READ_BATCHES

log = logging.getLogger(__name__)

_STOP_SECONDS = 3.0
_BACKOFF_SECONDS = 0.25
_TOPICS_FRESH_SECONDS, _TOPICS_TIMEOUT_SECONDS, _TOPICS_STALE_SECONDS = 2.0, 5.0, 15.0
_READ_AGAIN_CONNECTION, _READ_AGAIN_BYTES = 3, 256 << 10
_SIDE_CONNECTION = 2  # beside aiokafka's two to each broker, on which a request would queue behind a fetch or a join


class TopicGone(KafkaError):  # type: ignore[misc]
    """A topic is no longer the one that the consumer's positions are in."""

    def __init__(self, topic: str, *, made_again: bool = False) -> None:
        self.why = f"{topic} was deleted and made again" if made_again else f"{topic} no longer exists"


class Polled(NamedTuple):
    partition: TopicPartition
    offset: int
    epoch: int | None  # of the leader that wrote it
    record: Record


class ReadError(NamedTuple):
    """What a broker answers for a partition, in place of its records or offsets."""

    name: str
    since: float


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
        self.topics: dict[str, TopicFacts] = {}
        self.read_errors: dict[TopicPartition, ReadError] = {}
        self._topics_checked_at = -math.inf
        # The fetcher tells nobody of most error codes, and asks again at once. So we see each answer before it does.
        self._send, self._client.send = self._client.send, self._send_and_inspect

    async def start(self) -> None:
        token = READ_BATCHES.set(self._read_batches)
        try:
            await super().start()
        finally:
            READ_BATCHES.reset(token)

    async def identify_topics(self, topics: Collection[str]) -> None:
        """Before any position is taken. All of them are in the topics as they are now. Raises `TopicGone`."""
        self.topics = await self._find_topics(topics, self._client.get_random_node())
        self._topics_checked_at = time.monotonic()

    async def check_topics(self) -> None:
        """Raises `TopicGone`. Fetches check too, but there are none while we are paused, or once a topic is deleted."""
        try:
            if self._topics_age > _TOPICS_FRESH_SECONDS:
                async with asyncio.timeout(_TOPICS_TIMEOUT_SECONDS):
                    await self._confirm_topics(self._client.get_random_node())
        except (TopicGone, errors.TopicAuthorizationFailedError):
            raise
        except (KafkaError, TimeoutError) as error:
            # One failure is routine: a broker closes a connection whose login has expired.
            level = logging.WARNING if self._topics_age > _TOPICS_STALE_SECONDS else logging.DEBUG
            log.log(level, "Cannot ask Kafka about the input topics (%s). Trying again.", describe(error))

    @property
    def _topics_age(self) -> float:
        return time.monotonic() - self._topics_checked_at

    async def _confirm_topics(self, node: int) -> None:
        asked_at = time.monotonic()
        found = await self._find_topics(self.topics, node)
        for topic, facts in found.items():
            if facts.id != (known := self.topics[topic].id) and known and facts.id:
                raise TopicGone(topic, made_again=True)
            if facts.partitions != len(self.partitions_for_topic(topic) or ()):
                self._client.force_metadata_update()  # aiokafka would notice only at metadata.refresh_interval
        self._topics_checked_at = asked_at

    async def _find_topics(self, topics: Collection[str], node: int) -> dict[str, TopicFacts]:
        found = existing_topics(await self._send(node, TopicsRequest(topics), group=_SIDE_CONNECTION))
        if missing := set(topics) - found.keys():
            raise TopicGone(min(missing))
        return found

    def all_partitions(self) -> list[TopicPartition]:
        """As they were when the topics were identified."""
        return [TopicPartition(topic, n) for topic, facts in self.topics.items() for n in range(facts.partitions)]

    async def _send_and_inspect(self, node: int, request: Any, **options: Any) -> Any:
        response = await self._send(node, request, **options)
        if isinstance(request, FetchRequest):
            await self._inspect_fetch(node, request, response)
        elif isinstance(request, OffsetRequest):
            for topic, partitions in response.topics:
                for number, code, *_ in partitions:
                    self._note_error(TopicPartition(topic, number), code)
        else:
            _log_unknown_codes(request, response)
        return response

    async def _inspect_fetch(self, node: int, request: Any, response: Any) -> None:
        """When this raises, the fetcher drops the answer and backs off."""
        if code := getattr(response, "error_code", 0):  # of the whole request
            answers = [(TopicPartition(topic, n), code, b"") for topic, asked in request.topics for n, *_ in asked]
        else:
            answers = [
                (TopicPartition(topic, n), code, batches or b"")
                for topic, partitions in response.topics
                for n, code, *_, batches in partitions
            ]
        has_errors = any(code for _, code, _ in answers)
        if has_errors or self._topics_age > _TOPICS_FRESH_SECONDS:
            await self._confirm_topics(node)  # the answer may be about a new topic of the same name
        for partition, code, _ in answers:
            self._note_error(partition, code)
        if has_errors:
            self._client.force_metadata_update()  # a broker with a failed disk hands its partitions on
            if not any(batches for _, _, batches in answers):
                await asyncio.sleep(_BACKOFF_SECONDS)

    def _note_error(self, partition: TopicPartition, code: int) -> None:
        earlier = self.read_errors.pop(partition, None)
        if code and code != errors.OffsetOutOfRangeError.errno:  # which a poll raises
            self.read_errors[partition] = ReadError(describe_code(code), earlier.since if earlier else time.monotonic())

    async def next_record(self, timeout_ms: int) -> Polled | None:
        """One at a time: an error in a poll for several drops those already collected, yet counts them as read."""
        for partition, [fetched] in (await self.getmany(timeout_ms=timeout_ms, max_records=1)).items():
            return Polled(partition, fetched.offset, fetched.checksum.epoch, self.as_record(partition, fetched))
        self.check_alive()
        return None

    async def fetch_at(self, partition: TopicPartition, offset: int) -> FetchedBatches:
        """From the batch that holds `offset` on. It does not move the position. Raises `KafkaError`."""
        asked = [(partition.topic, [(partition.partition, offset, _READ_AGAIN_BYTES)])]
        request = FetchRequest(0, 0, _READ_AGAIN_BYTES, fetcher.READ_UNCOMMITTED, asked, rack_id="")
        *_, data = await self._ask_leader(partition, request, _READ_AGAIN_CONNECTION, code_at=1)
        if not (batches := self._read_batches(data)).has_next():
            raise errors.ReplicaNotAvailableError  # a new leader does not show the record yet
        return batches

    async def end_of_epoch(self, partition: TopicPartition, epoch: int) -> int:
        """Where the log parts from the one that had records of this epoch, or -1 if the leader cannot tell."""
        *_, offset = await self._ask_leader(partition, EpochEndRequest(partition, epoch), _SIDE_CONNECTION, code_at=0)
        return int(offset)

    async def _ask_leader(self, partition: TopicPartition, request: Any, connection: int, code_at: int) -> Any:
        """The fields of the answer about the partition, of which the one at `code_at` is the error code."""
        try:
            if not self.has_leader(partition):
                raise errors.LeaderNotAvailableError
            response = await self._send(self._client.cluster.leader_for_partition(partition), request, group=connection)
            if code := getattr(response, "error_code", 0) or response.topics[0][1][0][code_at]:
                raise errors.for_code(code)
        except KafkaError:
            self._client.force_metadata_update()
            raise
        return response.topics[0][1][0]

    def as_record(self, partition: TopicPartition, fetched: Any) -> Record:
        origin, problem = Origin(partition.topic, partition.partition, fetched.offset), fetched.checksum.problem
        return Record(fetched.value, fetched.key, tuple(fetched.headers), origin, self._encoding, problem=problem)

    def check_alive(self) -> None:
        """When the task that fetches dies, polls just stay empty."""
        if self._fetcher.error_future.done():
            self._fetcher.error_future.result()
            raise KafkaError("the fetcher has stopped")

    def known_position(self, partition: TopicPartition) -> int | None:
        """The next offset to hand out, without waiting for it to be known."""
        state = self._subscription.subscription.assignment.state_value(partition)
        return state.position if state and state.has_valid_position else None

    def rewind(self, partition: TopicPartition) -> None:
        """`seek_to_beginning` without its wait, which a partition that has no leader would make long."""
        self._fetcher.request_offset_reset([partition], fetcher.OffsetResetStrategy.EARLIEST)

    async def group_offsets(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, OffsetAndMetadata]:
        """`committed` takes one partition at a time, and drops the commit's note."""
        return dict(await self._coordinator.fetch_committed_offsets(partitions))

    async def find_partitions(self, topic: str) -> set[int]:
        """`partitions_for_topic` knows only the topics that are being read."""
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
    if isinstance(error := context.get("exception"), KafkaError):
        log.info("A request to Kafka failed after we had stopped waiting for it: %s.", describe(error))
    else:
        loop.default_exception_handler(context)


def _log_unknown_codes(request: Any, response: Any) -> None:
    """In an answer about the group. aiokafka raises the same `UnknownError` for all that are newer than itself."""
    codes = {getattr(response, "error_code", 0)}
    if isinstance(request, OffsetCommitRequest | OffsetFetchRequest):
        codes.update(code for _, partitions in response.topics for *_, code in partitions)
    for code in codes - errors.kafka_errors.keys() - {0}:
        log.warning("Kafka answered our %s with error code %d.", type(request).__name__, code)


def _log_failure_to_close(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.info("The Kafka consumer did not close cleanly: %s.", describe(error))


async def _at_most(seconds: float, work: Any) -> None:
    task = asyncio.create_task(work)
    task.add_done_callback(_log_failure_to_close)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        task.cancel()
