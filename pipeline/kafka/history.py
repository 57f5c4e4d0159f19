"""A topic's past, for `replay`. It is read in no group, so no live group's offsets move."""

import time
from collections.abc import AsyncGenerator, Collection
from datetime import datetime

from aiokafka import TopicPartition, errors

from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.config.limits import LimitsConfig
from pipeline.delivery.interfaces import Record
from pipeline.kafka.client.cluster import Cluster, Unreachable, describe
from pipeline.kafka.client.consumer import Consumer, TopicGone
from pipeline.terminal import Failure

Bound = datetime | int | None  # a record's time in Kafka, or an offset in each partition
PATIENCE_SECONDS = 60.0


async def read_history(
    config: KafkaReceiverConfig,
    topic: str,
    *,
    start: Bound = None,
    end: Bound = None,
    partitions: Collection[int] | None = None,
    limits: LimitsConfig | None = None,
) -> AsyncGenerator[Record, None]:
    """The records from `start` up to but not including `end`, one partition after another.

    It ends where the topic ended when the reading began. Raises `Failure`, for an outage too: a person is waiting.
    """
    cluster = Cluster(config)
    # The fetch at the end of one partition holds up the first of the next.
    consumer = Consumer(cluster, config.model_copy(update={"max_fetch_wait": 0.05}), limits or LimitsConfig())
    try:
        await cluster.find_topics([topic])
        await consumer.start()
        await consumer.identify_topics([topic])
        for partition, first, stop in await _ranges(consumer, topic, partitions, start, end):
            consumer.assign([partition])
            consumer.seek(partition, first)
            while record := await _next_before(consumer, partition, stop):
                yield record
    except Unreachable as outage:
        raise Failure(str(outage)) from None
    except TopicGone as gone:
        raise Failure(f"the topic {gone.why} in {cluster.name}") from None
    except errors.KafkaError as error:
        raise Failure(f"cannot read the topic {topic} from {cluster.name}: {describe(error)}") from None
    finally:
        await consumer.close()


async def _ranges(
    consumer: Consumer, topic: str, wanted: Collection[int] | None, start: Bound, end: Bound
) -> list[tuple[TopicPartition, int, int]]:
    existing = await consumer.find_partitions(topic)
    if missing := set(wanted or ()) - existing:
        raise Failure(f"the topic {topic} has no partition {min(missing)}")
    partitions = [TopicPartition(topic, number) for number in sorted(wanted or existing)]
    oldest, newest = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)

    async def offsets(bound: datetime | int) -> dict[TopicPartition, int]:
        if isinstance(bound, int):
            return {each: min(max(bound, oldest[each]), newest[each]) for each in partitions}
        found = await consumer.offsets_for_times(dict.fromkeys(partitions, max(0, round(bound.timestamp() * 1000))))
        return {each: found[each].offset if found[each] else newest[each] for each in partitions}

    firsts, stops = oldest if start is None else await offsets(start), newest if end is None else await offsets(end)
    return [(each, firsts[each], stops[each]) for each in partitions if firsts[each] < stops[each]]


async def _next_before(consumer: Consumer, partition: TopicPartition, stop: int) -> Record | None:
    """Goes by position, since the last offsets may be a transaction's marker, or compacted away."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while await consumer.position(partition) < stop:
        if polled := await consumer.next_record(timeout_ms=200):
            return polled.record if polled.offset < stop else None
        await consumer.check_topics()
        if time.monotonic() > deadline:
            if error := consumer.read_errors.get(partition):
                raise Failure(f"Kafka answers reads of {partition.topic}/{partition.partition} with {error.name}")
            raise errors.RequestTimedOutError
    return None
