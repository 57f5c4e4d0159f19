"""Reads topics as a member of a consumer group, for as long as it takes."""

import asyncio
import logging

from aiokafka import errors
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.config.limits import LimitsConfig
from pipeline.delivery.interfaces import Deliver, Mover, Resume, unless_stopped
from pipeline.kafka.budget import Budget
from pipeline.kafka.client.cluster import RETRY_SECONDS, Cluster, describe, milliseconds
from pipeline.kafka.client.consumer import Consumer, TopicGone
from pipeline.kafka.in_flight import Route
from pipeline.kafka.membership import Membership
from pipeline.kafka.positions import Positions
from pipeline.kafka.watchdog import Watchdog
from pipeline.telemetry.health import Health
from pipeline.terminal import Failure

log = logging.getLogger(__name__)

_ASSIGNORS = {
    kind.name: kind for kind in (RangePartitionAssignor, RoundRobinPartitionAssignor, StickyPartitionAssignor)
}
_MISTAKES = {
    errors.GroupAuthorizationFailedError: "does not let this user join the group {group}",
    errors.TopicAuthorizationFailedError: "does not let this user read {topics}",
    errors.FencedInstanceIdError: "has another member of the group {group} with our group_instance_id",
    errors.InvalidSessionTimeoutError: "does not allow this session_timeout; see its group.min.session.timeout.ms",
    errors.InvalidGroupIdError: "does not allow the group_id {group}",
    errors.InconsistentGroupProtocolError: (
        "has members in the group {group} that share none of our group_rebalance_strategies; is it a Collector's?"
    ),
}


class KafkaReceiver:
    def __init__(
        self, config: KafkaReceiverConfig, limits: LimitsConfig, health: Health, part: str = "receiver"
    ) -> None:
        """`part` is its name in /readyz."""
        self._config, self._limits, self._health, self._part = config, limits, health, part
        self._cluster = Cluster(config)
        self._positions = Positions(config.initial_offset, config.profiles.topics)
        self._routes: dict[str, Route] = {}
        self._found_topics = False

    def can_read(self, other: KafkaReceiverConfig) -> bool:
        """Whether one consumer serves both, which spares the group a member and its rebalances."""
        alike = all(getattr(self._config, key) == getattr(other, key) for key in ("tls", "auth", "group_id"))
        return alike and set(self._config.brokers) == set(other.brokers)

    def add_waiting_topic(self, topic: str, resume: Resume, mover: Mover | None) -> None:
        """It gets a budget of its own, so that its backlog cannot starve the input."""
        self._routes[topic] = Route(resume, Budget(self._limits.max_in_flight_bytes // 2 + 1), True, mover)

    async def run(self, deliver: Deliver, stopping: asyncio.Event) -> None:
        """A consumer that fails or falls silent is replaced, which also finds brokers that have all moved."""
        route = Route(deliver, Budget(self._limits.max_in_flight_bytes))
        routes = dict.fromkeys(self._config.profiles.topics, route) | self._routes
        topics = list(routes)
        while not stopping.is_set():
            consumer = self._new_consumer()
            try:
                if await unless_stopped(self._connect(consumer, topics), stopping):
                    watchdog = Watchdog(consumer, self._config, self._limits.drain_timeout, self._health, self._part)
                    member = Membership(consumer, self._positions, self._config, self._limits, routes, watchdog)
                    await member.run(stopping)
            except TopicGone as gone:
                self._report(gone)
            except errors.KafkaError as error:
                if mistake := _MISTAKES.get(type(error)):
                    details = mistake.format(group=self._config.group_id, topics=", ".join(topics))
                    raise Failure(f"{self._cluster.name} {details}") from None
                # A plain KafkaError has its cause only in its text.
                why = f"Lost {self._cluster.name}: {error if type(error) is errors.KafkaError else describe(error)}"
                log.warning("%s. Connecting again.", why)
                self._health.not_ready(self._part, why)
                await asyncio.sleep(RETRY_SECONDS)
            finally:
                await consumer.close()

    async def _connect(self, consumer: Consumer, topics: list[str]) -> None:
        """A topic that is missing at first is a mistake. One that goes later is waited for."""
        await self._cluster.wait_for_topics([] if self._found_topics else topics, self._health, self._part)
        self._found_topics = True
        await consumer.start()
        while True:
            try:
                return await consumer.identify_topics(topics)
            except TopicGone as gone:
                self._report(gone)
            await asyncio.sleep(RETRY_SECONDS)

    def _report(self, gone: TopicGone) -> None:
        log.error("The topic %s. A new topic of that name is read from its start.", gone.why)
        self._health.not_ready(self._part, f"The topic {gone.why}")

    def _new_consumer(self) -> Consumer:
        config = self._config
        heartbeat = config.heartbeat_interval
        if "heartbeat_interval" not in config.model_fields_set:
            heartbeat = min(heartbeat, config.session_timeout / 3)
        # The group waits for a drain and its commit, and a request to join waits for the group.
        rebalance_timeout = self._limits.drain_timeout + heartbeat + 15
        return Consumer(
            self._cluster,
            config,
            self._limits,
            group_id=config.group_id,
            group_instance_id=config.group_instance_id or None,
            partition_assignment_strategy=[_ASSIGNORS[name] for name in config.group_rebalance_strategies],
            session_timeout_ms=milliseconds(config.session_timeout),
            heartbeat_interval_ms=milliseconds(heartbeat),
            rebalance_timeout_ms=milliseconds(rebalance_timeout),
            request_timeout_ms=milliseconds(rebalance_timeout + 10),
        )
