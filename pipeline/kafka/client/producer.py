"""An idempotent producer for one topic, on aiokafka's connections.

aiokafka's own producer spends a sequence number on a batch that the broker refuses, after which every later batch is
refused too. It also gives up on a partition that has no leader for a while, and hangs when it is stopped in an outage.
"""

import asyncio
import logging
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import InitProducerIdRequest

from pipeline.config.kafka import KafkaExporterConfig
from pipeline.delivery.interfaces import Ack, Record, Refused, TooLarge
from pipeline.kafka.client.batches import HEADER_BYTES, Payload, pack
from pipeline.kafka.client.cluster import Cluster, Unreachable, describe, describe_code, milliseconds
from pipeline.telemetry.health import Health
from pipeline.telemetry.metrics import EXPORT_RETRIES
from pipeline.terminal import Failure
from symbolizer.common.threads import compute

log = logging.getLogger(__name__)

_ALL_REPLICAS = -1
_ROUTINE_SECONDS = 1.0  # a shorter failure is not worth a warning: a leader moved, or a connection was idle
_LAST_EPOCH, _LAST_SAFE_SEQUENCE = 2**15 - 1, 2**30
_UNSUPPORTED_COMPRESSION, _INVALID_RECORD = 76, 87  # newer than aiokafka's list
_WRITTEN = {errors.NoError.errno, errors.DuplicateSequenceNumber.errno}
_TOO_LARGE = {errors.MessageSizeTooLargeError.errno, errors.RecordListTooLargeError.errno}
_INVALID = {_INVALID_RECORD, errors.CorruptRecordException.errno}
_FORGOTTEN = {errors.OutOfOrderSequenceNumber.errno, errors.UnknownProducerId.errno, errors.InvalidProducerEpoch.errno}
_ADVICE = {
    errors.TopicAuthorizationFailedError.errno: "this user needs the Write ACL on the topic",
    errors.ClusterAuthorizationFailedError.errno: (
        "this user needs the Write ACL on the topic, and before Kafka 2.8 IdempotentWrite on the cluster"
    ),
    _UNSUPPORTED_COMPRESSION: "the broker does not take this producer.compression",
}
_ACK = Ack()


class _NotTaken(Exception):
    """An error code that time or an operator may mend, and that is no fault of the record's."""

    def __init__(self, code: int) -> None:
        super().__init__(f"{_ADVICE[code]} ({describe_code(code)})" if code in _ADVICE else describe_code(code))


class OutputTopic:
    """What the writers of a topic share: connections, settings and the size limit in force."""

    def __init__(self, config: KafkaExporterConfig, health: Health, part: str) -> None:
        self.config, self.health, self.part = config, health, part
        self.name, self.max_bytes = config.profiles.topic, config.producer.max_message_bytes
        self.cluster = Cluster(config)
        # The broker gives up first, so that we hear why.
        timeout_ms = milliseconds(config.timeout + 1)
        self.client = AIOKafkaClient(request_timeout_ms=timeout_ms, **self.cluster.client_options)
        self._refreshing = asyncio.Lock()

    def pack(self, records: list[Record]) -> Payload:
        return pack(records, self.config.producer.compression, self.config.producer.compression_params.level)

    def explain(self, error: Exception) -> str:
        if isinstance(error, Unreachable):
            return str(error)
        why = error if isinstance(error, _NotTaken) else describe(error)
        return f"Cannot write to {self.name} in {self.cluster.name}: {why}"

    async def refresh(self) -> None:
        """Learns the leaders. With no known broker left, starts again from the configured ones, which may have moved.

        Raises `Unreachable` or `Failure`.
        """
        if self.config.producer.allow_auto_topic_creation and not self.client.cluster.partitions_for_topic(self.name):
            await self.cluster.find_topics([self.name], create=True)
        self.client.add_topic(self.name)
        if self.client.cluster.brokers() and await self.client.force_metadata_update():
            return
        async with self._refreshing:
            await self.cluster.find_topics([])
            await self.client.bootstrap()
            await self.client.force_metadata_update()


@dataclass(slots=True)
class _Entry:
    record: Record
    size: int
    payload: Payload | None  # set for a record that travels alone
    done: asyncio.Future[Ack]


class PartitionWriter:
    """Writes records in the order given, one batch at a time, each until the broker takes or refuses it."""

    def __init__(self, output: OutputTopic, partition: int) -> None:
        self._output, self._partition = output, TopicPartition(output.name, partition)
        self._part = f"{output.part} partition {partition}"
        self._queue: deque[_Entry] = deque()
        self._has_work = asyncio.Event()
        self._producer_id: int | None = None
        self._epoch = self._sequence = 0
        self._task = asyncio.create_task(self._run())

    def enqueue(self, record: Record, size: int, payload: Payload | None) -> asyncio.Future[Ack]:
        """Cancelling the result recalls a record that has not left yet."""
        entry = _Entry(record, size, payload, self._task.get_loop().create_future())
        self._queue.append(entry)
        self._has_work.set()
        return entry.done

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        while True:
            if not self._queue:
                self._has_work.clear()
                await self._has_work.wait()
                if not self._queue[0].payload:
                    await asyncio.sleep(self._output.config.producer.linger)
            if entries := self._next_batch():
                await self._settle(entries)
            del entries  # or an idle writer would hold its last batch

    def _next_batch(self) -> list[_Entry]:
        """As many records as fit before compression, so that sharing a batch never makes one too large."""
        entries: list[_Entry] = []
        room, most = self._output.max_bytes - HEADER_BYTES, self._output.config.producer.flush_max_messages
        while self._queue:
            entry = self._queue[0]
            if entries and (entry.payload or entries[0].payload or entry.size > room or len(entries) == most):
                break
            self._queue.popleft()
            if not entry.done.cancelled():
                entries.append(entry)
                room -= entry.size
        return entries

    async def _settle(self, entries: list[_Entry]) -> None:
        try:
            size, records = sum(entry.size for entry in entries), [entry.record for entry in entries]
            await self._write(entries[0].payload or await compute(size, self._output.pack, records))
        except Exception as error:
            for entry in entries:
                if len(entries) > 1 and not isinstance(error, Failure):  # find out whose fault it is
                    await self._settle([entry])
                elif not entry.done.cancelled():
                    entry.done.set_exception(error)
        else:
            for entry in entries:
                if not entry.done.cancelled():
                    entry.done.set_result(_ACK)

    async def _write(self, payload: Payload) -> None:
        """Raises `Refused` or `Failure`, and waits out everything else."""
        output, started = self._output, time.monotonic()
        try:
            for attempt, delay in enumerate(output.config.retry_on_failure.pauses()):
                try:
                    if attempt:
                        await output.refresh()
                    return await self._try(payload)
                except (_NotTaken, errors.KafkaError, Unreachable, KeyError) as error:  # KeyError: a connection closed
                    why = output.explain(error)
                EXPORT_RETRIES.inc()
                is_routine = time.monotonic() - started <= _ROUTINE_SECONDS
                log.log(logging.DEBUG if is_routine else logging.WARNING, "%s. Trying again.", why)
                if not is_routine:
                    output.health.not_ready(self._part, why)
                await asyncio.sleep(delay)
        except BaseException:
            self._start_afresh()
            raise
        finally:
            output.health.ready(self._part)

    async def _try(self, payload: Payload) -> None:
        topic, partition = self._partition
        if self._producer_id is None:
            await self._register()
        assert self._producer_id is not None
        batch = payload.stamped(self._producer_id, self._epoch, self._sequence)
        timeout_ms = milliseconds(self._output.config.timeout)
        answer = await self._ask(ProduceRequest(None, _ALL_REPLICAS, timeout_ms, [(topic, [(partition, batch)])]))
        [(_, [(_, code, *_)])] = answer.topics
        if code in _WRITTEN:
            self._sequence += payload.records
            if self._sequence > _LAST_SAFE_SEQUENCE:
                self._start_afresh()
        elif code in _TOO_LARGE:
            raise TooLarge(f"the topic {topic} refused it as larger than its max.message.bytes")
        elif code in _INVALID:
            raise Refused(f"the topic {topic} refused it as invalid; a compacted topic needs a key, for one")
        else:
            if code in _FORGOTTEN:
                self._producer_id = None
            raise _NotTaken(code)

    def _start_afresh(self) -> None:
        """A batch that we give up on, for any reason, may have been written by a try whose answer was lost.

        Were its sequence number used again, the broker would acknowledge the next batch as a duplicate, and drop it.
        """
        self._epoch, self._sequence = self._epoch + 1, 0
        if self._epoch >= _LAST_EPOCH:
            self._producer_id = None

    async def _register(self) -> None:
        answer = await self._ask(InitProducerIdRequest(transactional_id=None, transaction_timeout_ms=2**31 - 1))
        if answer.error_code:
            raise _NotTaken(answer.error_code)
        self._producer_id, self._epoch, self._sequence = answer.producer_id, answer.producer_epoch, 0

    async def _ask(self, request: Any) -> Any:
        metadata = self._output.client.cluster
        if self._output.name in metadata.unauthorized_topics:
            raise _NotTaken(errors.TopicAuthorizationFailedError.errno)
        leader = metadata.leader_for_partition(self._partition)
        if leader in (None, -1):
            raise errors.UnknownTopicOrPartitionError if leader is None else errors.LeaderNotAvailableError
        return await self._output.client.send(leader, request)
