"""Writes records to a topic: the output, or one beside it."""

import asyncio
import itertools
import logging
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from aiokafka.errors import KafkaError
from aiokafka.partitioner import murmur2

from pipeline.config.kafka import KafkaExporterConfig
from pipeline.delivery.interfaces import Ack, Order, Record, Refused, Send, TooLarge
from pipeline.kafka.client.batches import HEADER_BYTES, Payload, size_bound
from pipeline.kafka.client.cluster import RETRY_SECONDS, Unreachable
from pipeline.kafka.client.producer import OutputTopic, PartitionWriter
from pipeline.kafka.topic_settings import TopicSettings, Unreadable, read_settings
from pipeline.telemetry.health import Health
from pipeline.terminal import Failure
from stages.formats.otlp_json import to_json
from symbolizer.common.threads import compute

log = logging.getLogger(__name__)

LIMIT_REFRESH_SECONDS = 60.0
_LARGEST_REQUEST_BYTES = 96 << 20  # a broker hangs up on a request of 100 MiB, and does not say why


class KafkaExporter:
    refuses_sound_records = False

    def __init__(self, config: KafkaExporterConfig, health: Health, *, side_topic: str = "") -> None:
        """`side_topic` is its section. Such records cannot be split, so only their topic's limit applies."""
        self._config, self._is_side_topic = config, bool(side_topic)
        self._output = OutputTopic(config, health, side_topic or "exporter")
        self._our_limit = _LARGEST_REQUEST_BYTES if side_topic else config.producer.max_message_bytes
        self._output.max_bytes = self._our_limit
        self._writers: list[PartitionWriter] = []
        self._round_robin = itertools.count()
        self._refused_until = 0.0
        self._compressed_share = 0.0  # of the last large record
        self.settings: TopicSettings | None = None  # once started, if the broker tells them
        self._limit_watcher: asyncio.Task[None] | None = None

    async def start(self) -> None:
        output = self._output
        create = self._config.producer.allow_auto_topic_creation
        while not self._writers:
            await output.cluster.wait_for_topics([output.name], output.health, output.part, create=create)
            try:
                await output.refresh()
            except (KafkaError, Unreachable) as error:
                why = output.explain(error)
            else:
                why = f"No broker of {output.cluster.name} lists {output.name}; see advertised.listeners"
            self._add_writers()
            if not self._writers:
                log.warning("%s. Trying again.", why)
                output.health.not_ready(output.part, why)
                await asyncio.sleep(RETRY_SECONDS)
        await self._read_limit(logging.WARNING)
        output.client.cluster.add_listener(lambda _: self._add_writers())
        self._limit_watcher = asyncio.create_task(self._watch_limit())
        output.health.ready(output.part)

    async def close(self) -> None:
        if self._limit_watcher:
            self._limit_watcher.cancel()
        for writer in self._writers:
            await writer.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._output.client.close(), RETRY_SECONDS)

    async def send(self, record: Record, order: Order | None = None) -> Ack:
        return await self._write(*await self._packed(record), order)

    async def prepare(self, record: Record) -> Send:
        return partial(self._write, *await self._packed(record))

    async def _write(self, record: Record, size: int, payload: Payload | None, order: Order | None) -> Ack:
        written = self._writer_for(record).enqueue(record, size, payload)
        if order and time.monotonic() >= self._refused_until:
            order.queued()
        try:
            return await written
        except Refused:  # the next may be refused too, and its parts must not arrive behind later records
            self._refused_until = time.monotonic() + LIMIT_REFRESH_SECONDS
            raise

    async def _packed(self, record: Record) -> tuple[Record, int, Payload | None]:
        """Only compressing a large record tells whether it fits. Raises `TooLarge` or `MalformedBatch`."""
        output, length, most = self._output, len(record.value or b""), self._config.max_request_bytes
        if length > most and not (self._is_side_topic or record.problem):
            times = max(length / most, length * self._compressed_share / output.max_bytes)
            raise TooLarge(f"it is larger than the exporter's max_request_bytes ({most} bytes)", times)
        if self._config.profiles.encoding == "otlp_json" and record.value is not None and not record.problem:
            record = replace(record, value=await compute(len(record.value), to_json, record.value, is_slow=True))
        if HEADER_BYTES + (size := size_bound(record)) <= output.max_bytes:
            return record, size, None
        payload = await compute(size, output.pack, [record])
        self._compressed_share = payload.size / size
        if payload.size > output.max_bytes:
            ours = output.max_bytes == self._our_limit and not self._is_side_topic
            limit = "producer.max_message_bytes" if ours else f"the max.message.bytes of the topic {output.name}"
            raise TooLarge(f"it is larger than {limit} ({output.max_bytes} bytes)", payload.size / output.max_bytes)
        return record, size, payload

    def _writer_for(self, record: Record) -> PartitionWriter:
        """All of an input partition goes to one output partition, which keeps its order and that of its keys."""
        if record.partition_key is not None:
            choice: int = murmur2(record.partition_key) & 0x7FFFFFFF
        elif record.origin:
            choice = record.origin.partition
        elif record.key is not None:
            choice = murmur2(record.key) & 0x7FFFFFFF
        else:
            choice = next(self._round_robin)
        return self._writers[choice % len(self._writers)]

    def _add_writers(self) -> None:
        partitions = len(self._output.client.cluster.partitions_for_topic(self._output.name) or ())
        self._writers += [PartitionWriter(self._output, index) for index in range(len(self._writers), partitions)]

    async def _watch_limit(self) -> None:
        while True:
            await asyncio.sleep(LIMIT_REFRESH_SECONDS)
            await self._read_limit(logging.DEBUG)  # the writers report an outage

    async def _read_limit(self, failure_level: int) -> None:
        """Writing works without it, since the broker refuses what is too large."""
        output = self._output
        try:
            self.settings = await read_settings(output.cluster, output.name)
        except (Unreachable, Unreadable, Failure) as error:
            message = "Going on without the size limit of the topic %s, which needs the DescribeConfigs ACL: %s."
            log.log(failure_level, message, output.name, error)
            return
        limit = min(self.settings.max_message_bytes, self._our_limit)
        if limit != output.max_bytes and limit < self._our_limit and not self._is_side_topic:
            log.warning(
                "The topic %s takes at most %d bytes (max.message.bytes), below producer.max_message_bytes (%d). "
                "Its limit applies, and larger batches are split.",
                *(output.name, limit, self._our_limit),
            )
        output.max_bytes = limit
