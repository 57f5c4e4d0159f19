"""Reads a partition at any offset, beside the consumer's own position in it."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator

from aiokafka import TopicPartition, errors

from pipeline.delivery.interfaces import Record
from pipeline.kafka.client.batches import FetchedBatch, FetchedRecord
from pipeline.kafka.client.cluster import RETRY_SECONDS, describe
from pipeline.kafka.client.consumer import Consumer

log = logging.getLogger(__name__)

_IDLE_SECONDS = 5.0


class LogReader:
    """It keeps the rest of its last fetch for a while, so reading in order is cheap. One caller at a time."""

    def __init__(self, consumer: Consumer, partition: TopicPartition) -> None:
        self._consumer, self._partition = consumer, partition
        self._forgetting: asyncio.TimerHandle | None = None
        self.forget()

    def forget(self) -> None:
        self._batches: Iterator[FetchedBatch] = iter(())
        self._records: deque[FetchedRecord] = deque()
        self._first = 0  # of the offsets that those two can answer for

    async def read(self, offset: int) -> Record | None:
        """The first record from `offset` on, or None if the log does not reach there. It waits out an outage."""
        while not (fetched := self._take(offset)):
            try:
                batches = await self._consumer.fetch_at(self._partition, offset)
            except errors.OffsetOutOfRangeError:
                return None
            except (errors.KafkaError, KeyError) as error:  # KeyError: a connection closed
                topic = self._partition.topic
                log.warning("Cannot read a waiting record of %s again (%s). Trying again.", topic, describe(error))
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._batches, self._records, self._first = iter(batches), deque(), offset
                if not (fetched := self._take(offset)):
                    return None
                break
        if self._forgetting:
            self._forgetting.cancel()
        self._forgetting = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.forget)
        return self._consumer.as_record(self._partition, fetched)

    def _take(self, offset: int) -> FetchedRecord | None:
        if offset < self._first:
            return None
        self._first = offset + 1
        while True:
            while self._records and self._records[0].offset < offset:
                self._records.popleft()
            if self._records:
                self._first = self._records[0].offset + 1
                return self._records.popleft()
            if not (batch := next((each for each in self._batches if each.next_offset > offset), None)):
                return None
            self._records = deque(batch)
