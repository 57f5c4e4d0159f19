"""Kafka in memory: logs with leader epochs, one consumer group, and the consumer's side of both."""

import asyncio
from collections import defaultdict

from aiokafka import TopicPartition, errors

from pipeline.delivery.interfaces import Ack, Origin, Record
from pipeline.kafka.client.batches import BatchFacts, FetchedRecord
from pipeline.kafka.client.consumer import Polled
from pipeline.kafka.client.log_requests import TopicFacts
from symbolizer.common.events import wait_for

PARTITIONS = {"input": 2, "deferred": 2, "overflow": 1, "dead": 1}


class Kafka:
    def __init__(self, chance):
        self.chance, self.logs, self.epochs = chance, defaultdict(list), defaultdict(int)
        self.commits, self.members = {}, []
        self.read_at = defaultdict(list)  # for each value in the deferred topic
        self.commit_error, self.most_note_bytes, self.loses_answers = None, 4096, False
        self._rebalancing = asyncio.Lock()

    def append(self, partition, record):
        log, facts = self.logs[partition], BatchFacts(self.epochs[partition])
        log.append(FetchedRecord(len(log), 0, record.key, record.value, record.headers, checksum=facts))
        for member in self.members:
            member.changed.set()

    def elect(self, partition, lost=0):
        """A new leader, which lacks the last records. Returns those."""
        log = self.logs[partition]
        self.epochs[partition] += 1
        return [log.pop() for _ in range(min(lost, len(log)))]

    async def latency(self):
        await asyncio.sleep(self.chance.uniform(0.001, 0.03))

    async def rebalance(self, while_empty=lambda: None):
        async with self._rebalancing:
            members = [member for member in self.members if member.listener]
            for member in members:
                member.is_rebalancing = True
            await asyncio.gather(*(member.listener.on_partitions_revoked(()) for member in members))
            for member in members:
                member.assign(())
            await self.latency()
            while_empty()
            members = [member for member in members if member in self.members]
            topics = members[0].topics if members else ()
            partitions = [TopicPartition(topic, n) for topic in topics for n in range(PARTITIONS[topic])]
            self.chance.shuffle(partitions)
            for at, member in enumerate(members):
                member.assign(mine := partitions[at :: len(members)])
                member.is_rebalancing = False
                member.listener.on_partitions_assigned(mine)


class Writer:
    """An `Exporter` for a topic beside the output."""

    def __init__(self, kafka, topic):
        self._kafka, self._topic = kafka, topic

    async def send(self, record, order=None):
        partition = TopicPartition(self._topic, record.origin.partition % PARTITIONS[self._topic])
        for _ in range(1 + (self._kafka.loses_answers and self._kafka.chance.random() < 0.3)):
            await self._kafka.latency()
            self._kafka.append(partition, record)
        await self._kafka.latency()
        return Ack()


class _Batch(list):
    next_offset = property(lambda self: self[-1].offset + 1)


class Consumer:
    """What `Membership` uses of the real one."""

    def __init__(self, kafka):
        self._kafka, self.changed, self.listener = kafka, asyncio.Event(), None
        self.is_rebalancing = True
        self.assign(())

    def subscribe(self, topics, listener):
        self.topics = {topic: TopicFacts(f"cluster/{topic}", PARTITIONS[topic]) for topic in topics}
        self.listener = listener
        self._kafka.members.append(self)

    def assign(self, partitions):
        self._positions, self._paused = dict.fromkeys(partitions), set()

    def seek(self, partition, offset):
        assert partition in self._positions
        self._positions[partition] = offset
        self.changed.set()

    def rewind(self, partition):
        self.seek(partition, 0)

    def pause(self, *partitions):
        self._paused.update(partitions)

    def resume(self, *partitions):
        self._paused.difference_update(partitions)
        self.changed.set()

    def known_position(self, partition):
        return self._positions.get(partition)

    async def next_record(self, timeout_ms):
        logs = self._kafka.logs
        ready = [one for one, at in self._positions.items() if at != len(logs[one]) and one not in self._paused]
        if self.is_rebalancing or not ready:
            self.changed.clear()
            return await wait_for(self.changed, timeout_ms / 1000)
        offset = self._positions[partition := self._kafka.chance.choice(ready)]
        if offset > len(logs[partition]):
            raise errors.OffsetOutOfRangeError({partition: offset})
        self._positions[partition] += 1
        fetched = logs[partition][offset]
        if partition.topic == "deferred":
            self._kafka.read_at[fetched.value].append(asyncio.get_running_loop().time())
        return Polled(partition, offset, fetched.checksum.epoch, self.as_record(partition, fetched))

    def as_record(self, partition, fetched):
        return Record(fetched.value, fetched.key, fetched.headers, Origin(*partition, fetched.offset))

    async def fetch_at(self, partition, offset):
        await self._kafka.latency()
        log = self._kafka.logs[partition]
        if offset >= len(log):
            raise errors.OffsetOutOfRangeError if offset > len(log) else errors.ReplicaNotAvailableError
        return [_Batch(log[offset : offset + 32])]

    async def commit(self, commits):
        await self._kafka.latency()
        if self._kafka.commit_error:
            raise self._kafka.commit_error
        if self not in self._kafka.members or not commits.keys() <= self._positions.keys():
            raise errors.CommitFailedError
        if any(len(note) > self._kafka.most_note_bytes for _, note in commits.values()):
            raise errors.OffsetMetadataTooLargeError
        self._kafka.commits |= commits

    async def group_offsets(self, partitions):
        await self._kafka.latency()
        return {partition: commit for partition, commit in self._kafka.commits.items() if partition in partitions}

    async def end_of_epoch(self, partition, epoch):
        await self._kafka.latency()
        return sum(fetched.checksum.epoch <= epoch for fetched in self._kafka.logs[partition])

    async def beginning_offsets(self, partitions):
        return dict.fromkeys(partitions, 0)

    async def end_offsets(self, partitions):
        await self._kafka.latency()
        return {partition: self.last_stable_offset(partition) for partition in partitions}

    def last_stable_offset(self, partition):
        return len(self._kafka.logs[partition])

    def all_partitions(self):
        return []

    async def check_topics(self):
        pass
