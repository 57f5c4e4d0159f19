"""Tells a consumer that has nothing to read from one that hears nothing. aiokafka keeps quiet about both."""

import logging
import math
import time
from collections.abc import Collection

from aiokafka import TopicPartition
from aiokafka.errors import FencedInstanceIdError, KafkaTimeoutError

from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.kafka.client.consumer import Consumer
from pipeline.telemetry.health import Health

log = logging.getLogger(__name__)

SILENCE_SECONDS = 15.0  # an idle partition's leader answers within max_fetch_wait, which is 10 s at most
PATIENCE_SECONDS = 90.0
_ERROR_SECONDS = 2.0  # an error that passes sooner is routine, as when a leader moves
_EVICTIONS_THAT_MEAN_A_TWIN = 4


class Watchdog:
    def __init__(
        self, consumer: Consumer, config: KafkaReceiverConfig, drain_timeout: float, health: Health, part: str
    ) -> None:
        self._part, self._drain_timeout = part, drain_timeout
        self._consumer, self._config, self._health = consumer, config, health
        self._assigned: Collection[TopicPartition] = ()
        self._joined = self._was_ever_joined = False
        self._active_at = self._well_at = time.monotonic()
        self._answers: dict[TopicPartition, tuple[int | None, float]] = {}
        self._member_id, self._admitted_at, self._quick_evictions = "", -math.inf, 0
        health.not_ready(self._part, f"joining the group {config.group_id}")

    def assigned(self, partitions: Collection[TopicPartition]) -> None:
        self._assigned, self._joined, self._was_ever_joined = partitions, True, True
        self._answers.clear()
        self._consumer.read_errors.clear()
        self._health.ready(self._part)
        if self._consumer.member_id != self._member_id:
            now = time.monotonic()
            is_quick = now - self._admitted_at < self._config.session_timeout
            self._quick_evictions = self._quick_evictions + 1 if is_quick else 0
            self._member_id, self._admitted_at = self._consumer.member_id, now

    def revoked(self) -> None:
        self._assigned, self._joined = (), False

    def active(self) -> None:
        """A partition with records waiting is not fetched, so its silence means nothing while we are busy."""
        self._active_at = time.monotonic()

    def check(self, *, paused: Collection[TopicPartition]) -> None:
        """Reports readiness. Raises when trouble has lasted so long that a new consumer is the better hope."""
        # aiokafka's heartbeats do not carry the static id, so twins are never fenced: they evict each other for ever.
        if self._config.group_instance_id and self._quick_evictions >= _EVICTIONS_THAT_MEAN_A_TWIN:
            raise FencedInstanceIdError
        now = time.monotonic()
        trouble = self._trouble(now, paused)
        if not trouble and self._joined:
            self._well_at = now
        # With no coordinator for a whole session we are out of the group anyway, so starting anew costs nothing.
        is_out = self._was_ever_joined and not self._consumer.has_coordinator
        patience = PATIENCE_SECONDS + (0 if self._joined else self._drain_timeout)  # a rebalance waits for every drain
        if now - self._well_at > (self._config.session_timeout if is_out else patience):
            raise KafkaTimeoutError
        # A new consumer would not give a partition a leader or a disk, and would cost everyone a rebalance.
        if trouble := trouble or self._unreadable(now):
            log.warning("%s. Waiting.", trouble)
            self._health.not_ready(self._part, trouble)
        elif self._was_ever_joined:
            self._health.ready(self._part)

    def _trouble(self, now: float, paused: Collection[TopicPartition]) -> str | None:
        if not self._consumer.has_coordinator:
            settling = not self._was_ever_joined and now - self._well_at < SILENCE_SECONDS
            why = f"Cannot reach the Kafka broker that coordinates the group {self._config.group_id}"
            return None if settling else why
        for partition in filter(self._consumer.has_leader, self._assigned):
            if partition in self._consumer.read_errors or partition in paused:
                self._answers.pop(partition, None)  # an error is an answer too, and a paused one is not asked
            elif now - max(self._answered_at(partition, now), self._active_at) > SILENCE_SECONDS:
                return f"The Kafka broker that leads {partition.topic}/{partition.partition} does not answer"
        return None

    def _answered_at(self, partition: TopicPartition, now: float) -> float:
        """By our own clock: aiokafka's stamp is of the time of day, which may jump."""
        stamp = self._consumer.last_poll_timestamp(partition)
        if partition not in self._answers or self._answers[partition][0] != stamp:
            self._answers[partition] = stamp, now
        return self._answers[partition][1]

    def _unreadable(self, now: float) -> str | None:
        for partition in self._assigned:
            if not self._consumer.has_leader(partition):
                return f"Kafka has no leader for {partition.topic}/{partition.partition}"
            if (error := self._consumer.read_errors.get(partition)) and now - error.since > _ERROR_SECONDS:
                return f"Kafka answers reads of {partition.topic}/{partition.partition} with {error.name}"
        return None
