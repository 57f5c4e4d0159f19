"""Which topics a configuration needs, what a new one gets, and what is wrong with one that exists. No I/O."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, NamedTuple

from pipeline.config.kafka_client import KafkaClientConfig
from pipeline.config.limits import MIB
from pipeline.config.root import Config
from pipeline.kafka.topic_settings import TopicSettings, why_unfit_for_waiting

Role = Literal["input", "output", "deferred", "overflow", "dead letters"]

_PARTITIONS, _REPLICAS = 12, 3
_MESSAGE_BYTES = 16 * MIB  # what configs/collector/into-kafka.yaml may write
_BUSY_HOSTS_BATCH = 4 * MIB
_ROOM_FOR_HEADERS = MIB
_HOUR, _DAY, _WEEK = 3600, 86_400, 7 * 86_400


class NeededTopic(NamedTuple):
    name: str
    role: Role
    connection: KafkaClientConfig

    @property
    def is_for_waiting(self) -> bool:
        return self.role in ("deferred", "overflow")


@dataclass(frozen=True)
class Topic:
    partitions: int
    replicas: int
    brokers: int  # of its cluster
    settings: TopicSettings | None  # None when the broker does not tell them


class Finding(NamedTuple):
    level: Literal["error", "warning"]  # an error loses records or stops the stage
    text: str  # it reads on from "the topic NAME"


def needed_topics(config: Config) -> list[NeededTopic]:
    """The inputs come first, since the others are measured against them."""
    needed = []
    if receiver := config.receivers.kafka:
        needed += [NeededTopic(name, "input", receiver) for name in dict.fromkeys(receiver.profiles.topics)]
    if exporter := config.exporters.kafka:
        needed.append(NeededTopic(exporter.profiles.topic, "output", exporter))
    if config.defer:
        needed.append(NeededTopic(config.defer.kafka.topic, "deferred", config.writer_of(config.defer.kafka)))
    if config.overflow:
        needed.append(NeededTopic(config.overflow.kafka.topic, "overflow", config.writer_of(config.overflow.kafka)))
    if section := config.dead_letter:
        needed.append(NeededTopic(section.kafka.topic, "dead letters", config.writer_of(section.kafka)))
    return needed


def describe_retention(seconds: float) -> str:
    return "for ever" if math.isinf(seconds) else str(timedelta(seconds=round(seconds))).removesuffix(", 0:00:00")


class Rules:
    def __init__(self, config: Config) -> None:
        self._max_delay = config.defer.max_delay if config.defer else 0.0
        self._output_bytes = config.exporters.kafka.producer.max_message_bytes if config.exporters.kafka else 0
        self._usual_bytes = min(_BUSY_HOSTS_BATCH, config.limits.max_record_bytes)
        self._input_partitions, self._input_retention = 0, 0.0
        self._input_bytes = 0 if config.receivers.kafka else min(_MESSAGE_BYTES, config.limits.max_record_bytes)

    def note_input(self, topic: Topic) -> None:
        self._input_partitions = max(self._input_partitions, topic.partitions)
        if topic.settings:
            self._input_bytes = max(self._input_bytes, topic.settings.max_message_bytes)
            self._input_retention = max(self._input_retention, topic.settings.retention_seconds)

    def new_topic(self, needed: NeededTopic, brokers: int, partitions: int | None) -> tuple[int, int, dict[str, str]]:
        """Its partitions, replicas and settings. All that matter are given, whatever the broker's defaults are."""
        size, retention, replicas = _MESSAGE_BYTES, float(_DAY), min(brokers, _REPLICAS)
        if needed.role == "output":
            size = max(size, self._output_bytes)
        elif needed.role != "input":
            size = min(max(size, self._input_bytes) + _ROOM_FOR_HEADERS, 2**31 - 1)
            retention = max(_DAY + self._max_delay if needed.is_for_waiting else _WEEK, self._input_retention)
        settings = {
            "max.message.bytes": str(size),
            "retention.ms": "-1" if math.isinf(retention) else str(math.ceil(retention * 1000)),
            "retention.bytes": "-1",
            "cleanup.policy": "delete",
            "min.insync.replicas": str(max(replicas - 1, 1)),
        }
        return partitions or self._input_partitions or _PARTITIONS, replicas, settings

    def findings(self, needed: NeededTopic, topic: Topic) -> Iterator[Finding]:
        if needed.role == "input" and topic.partitions == 1:
            yield Finding("warning", "has one partition, so only one replica of the stage gets work: add partitions")
        if needed.role not in ("input", "dead letters") and topic.partitions < self._input_partitions:
            yield Finding("warning", f"has fewer partitions than the input's {self._input_partitions}: add partitions")
        if topic.replicas < (possible := min(topic.brokers, _REPLICAS)):
            yield Finding("warning", f"has a replication factor of {topic.replicas}: raise it to {possible}")
        if settings := topic.settings:
            yield from _replication(topic.replicas, settings.min_insync_replicas)
            yield from self._size(needed, settings.max_message_bytes)
            yield from self._retention(needed, settings)

    def _size(self, needed: NeededTopic, limit: int) -> Iterator[Finding]:
        def advice(why: str, size: int) -> str:
            return f"takes at most {limit} bytes, {why}: raise its max.message.bytes to {size}"

        if needed.role == "input":
            if limit < self._usual_bytes:
                yield Finding("error", advice("so a busy host's batches are refused", _MESSAGE_BYTES))
        elif needed.role == "output":
            if limit < self._output_bytes:
                yield Finding("warning", advice("so more batches are split than need be", self._output_bytes))
        elif limit < self._input_bytes:
            wanted = self._input_bytes + _ROOM_FOR_HEADERS
            yield Finding("error", advice("less than the input, whose records must fit whole", wanted))

    def _retention(self, needed: NeededTopic, settings: TopicSettings) -> Iterator[Finding]:
        kept = f"keeps records for {describe_retention(settings.retention_seconds)}"
        if why := why_unfit_for_waiting(settings, self._max_delay if needed.is_for_waiting else 0):
            yield Finding("error", why)
        elif settings.retention_seconds < _HOUR:
            yield Finding("warning", f"{kept}, so a longer outage loses them: raise its retention.ms")
        elif needed.is_for_waiting and settings.retention_seconds < self._input_retention:
            yield Finding("warning", f"{kept}, less than the input, and has the only copy: raise its retention.ms")
        if needed.is_for_waiting and not math.isinf(settings.retention_bytes):
            yield Finding("warning", "deletes waiting records once it is full: set its retention.bytes to -1")


def _replication(replicas: int, in_sync: int) -> Iterator[Finding]:
    if in_sync > replicas:
        why = f"has a replication factor of {replicas}, below its min.insync.replicas of {in_sync}"
        yield Finding("error", f"{why}, so no write gets that many copies: lower min.insync.replicas")
    elif replicas >= _REPLICAS and in_sync < 2:
        yield Finding("warning", "may acknowledge a record that one broker has: set its min.insync.replicas to 2")
