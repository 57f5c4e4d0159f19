"""The settings of a topic that decide whether records are safe in it."""

import math
from dataclasses import dataclass

from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import DescribeConfigsRequest

from pipeline.kafka.client.cluster import Cluster, describe_code

_NAMES = ["max.message.bytes", "retention.ms", "retention.bytes", "cleanup.policy", "min.insync.replicas"]


class Unreadable(Exception):
    """The broker does not tell a topic's settings, as when the DescribeConfigs ACL is missing."""


@dataclass(frozen=True)
class TopicSettings:
    max_message_bytes: int
    retention_seconds: float  # infinite when records are kept for ever
    retention_bytes: float  # the same, for each partition
    is_compacted: bool
    min_insync_replicas: int


async def read_settings(cluster: Cluster, topic: str) -> TopicSettings:
    """Raises `Unreadable`, or what `Cluster.ask` raises."""
    request = DescribeConfigsRequest([(ConfigResourceType.TOPIC, topic, _NAMES)])
    [(code, *_, entries)] = (await cluster.ask(request)).resources
    values = {name: value for name, value, *_ in entries or () if value}
    if "max.message.bytes" not in values:
        raise Unreadable(describe_code(code) if code else "the broker does not tell them")
    policy = values.get("cleanup.policy", "delete")

    def retention(name: str) -> float:
        limit = int(values.get(name, -1))
        return limit if limit >= 0 and "delete" in policy else math.inf

    return TopicSettings(
        max_message_bytes=int(values["max.message.bytes"]),
        retention_seconds=retention("retention.ms") / 1000,
        retention_bytes=retention("retention.bytes"),
        is_compacted="compact" in policy,
        min_insync_replicas=int(values.get("min.insync.replicas", 1)),
    )


def why_unfit_for_waiting(settings: TopicSettings, max_delay: float) -> str | None:
    """Why the topic would lose records that wait in it for `max_delay` seconds. It reads on from "the topic NAME"."""
    if settings.is_compacted:
        return "is compacted, so it would lose records: set its cleanup.policy to delete"
    if settings.retention_seconds < max_delay:
        return (
            f"has a retention of {settings.retention_seconds:g}s, which is below defer.max_delay ({max_delay:g}s), "
            "so it would lose records: raise its retention.ms"
        )
    return None
