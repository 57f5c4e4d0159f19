"""Where a member of the group starts to read a partition, and where it goes on when that offset does not exist.

Each commit's note has the topic's id (see `offsets`). aiokafka's requests name a topic by its name alone, so nothing
else tells an offset in a deleted topic from one in its successor.
"""

import logging
from collections.abc import Collection

from aiokafka import OffsetAndMetadata, TopicPartition, errors

from pipeline.kafka.client.consumer import Consumer
from pipeline.kafka.offsets import OffsetWindow
from pipeline.telemetry.metrics import OFFSET_RESETS

log = logging.getLogger(__name__)


class Positions:
    """It outlives consumers: Kafka deletes a topic's offsets with it, which must not make the group look new."""

    def __init__(self, initial_offset: str, inputs: Collection[str]) -> None:
        """`initial_offset` is for the `inputs` alone: a record in any other topic was put there to be read."""
        self._may_skip_backlog, self._inputs = initial_offset == "latest" and bool(inputs), inputs

    async def starting_points(
        self, consumer: Consumer, assigned: Collection[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """A partition that is left out is to be read from its start."""
        partitions = consumer.all_partitions()
        commits = await consumer.group_offsets(partitions if self._may_skip_backlog else assigned)
        if self._may_skip_backlog and not commits:
            partitions = [partition for partition in partitions if partition.topic in self._inputs]
            # For the other members' partitions too, so that from now on one without an offset was added later.
            commits = {
                partition: OffsetAndMetadata(end, OffsetWindow().note(end, consumer.topics[partition.topic].id))
                for partition, end in (await consumer.end_offsets(partitions)).items()
            }
            await consumer.commit(commits)
        self._may_skip_backlog = False
        points = {}
        for partition in commits.keys() & assigned:
            then, now = (commits[partition].metadata or "").partition(" ")[0], consumer.topics[partition.topic].id
            # A note that names another cluster was mirrored here, and its offset is right.
            if now and then != now and then.partition("/")[0] == now.partition("/")[0]:
                log.warning("The offset of %s/%d belongs to an earlier topic. Reading from the start.", *partition)
            else:
                points[partition] = commits[partition]
        return points


async def offset_in_range(consumer: Consumer, partition: TopicPartition, position: int, epoch: int | None) -> int:
    """Where to go on after a broker said that `position` is out of range."""
    oldest: int = (await consumer.beginning_offsets([partition]))[partition]
    if position < oldest:
        OFFSET_RESETS.inc()
        log.error("Kafka no longer has the next records of %s/%d. Going on from the oldest that it has.", *partition)
        return oldest
    end: int = (await consumer.end_offsets([partition]))[partition]
    if not consumer.topics[partition.topic].id and position > end:
        offset = oldest  # it may be a new topic
    elif epoch is not None:
        # The log was cut, and what a later leader has written from the cut onwards is new to us.
        offset = max(oldest, min(position, await consumer.end_of_epoch(partition, epoch)))
    else:
        offset = min(position, end)
    if offset == position:
        log.warning("A broker lacks the next offset of %s/%d, which the leader has. Trying again.", *partition)
    else:
        log.error("Offset %d was past the end of %s/%d. Going on from %d.", position, *partition, offset)
    return offset


async def offset_after_election(consumer: Consumer, partition: TopicPartition, position: int, epoch: int) -> int:
    """Where to go on when the record at `position` is from a later leader than `epoch`, who may have cut the log."""
    try:
        end = await consumer.end_of_epoch(partition, epoch)
    except (errors.IncompatibleBrokerVersion, errors.ClusterAuthorizationFailedError):
        return position
    if not 0 <= end < position:
        return position
    log.warning(
        "%s/%d has records of a new leader from offset %d, and may have been cut. Reading from there.", *partition, end
    )
    return end
