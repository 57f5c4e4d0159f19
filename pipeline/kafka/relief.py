"""Makes room in a partition of the overflow topic, where one tenant's backlog can hide another's records."""

import asyncio
import logging
from collections.abc import Hashable

from aiokafka import TopicPartition

from pipeline.delivery.interfaces import Mover
from pipeline.kafka.client.consumer import Consumer
from pipeline.kafka.client.log_reader import LogReader
from pipeline.kafka.in_flight import InFlight

log = logging.getLogger(__name__)

_MOVED_AT_ONCE = 1000
_PATIENCE_SECONDS = 30.0  # a record that the topic refuses waits in memory for its tenant


class Relief:
    """Reading is cheaper than writing, so it first looks beyond the window for a tenant that has no record in it.

    A tenant that has one there is being tried, and makes room itself once the backend takes it.
    """

    def __init__(self, consumer: Consumer, in_flight: InFlight, partition: TopicPartition, mover: Mover) -> None:
        self._consumer, self._in_flight, self._partition, self._mover = consumer, in_flight, partition, mover
        self._reader, self._looked_to = LogReader(consumer, partition), 0
        self._last_offsets: dict[Hashable, int] = {}  # by tenant

    async def relieve(self, end: int) -> None:
        """`end` is that of the log."""
        if self._in_flight.is_crowded(self._partition) and await self._hides_a_tenant(end):
            log.warning("Moving records to the end of %s/%d, to reach another tenant's.", *self._partition)
            if moves := self._in_flight.move_oldest(self._partition, _MOVED_AT_ONCE, self._mover.move):
                await asyncio.wait(moves, timeout=_PATIENCE_SECONDS)
            self._in_flight.resume()

    async def _hides_a_tenant(self, end: int) -> bool:
        window, position = self._in_flight.windows[self._partition], self._consumer.known_position(self._partition) or 0
        present = {delivery.tenant for delivery in window.unfinished.values()}
        self._last_offsets = {tenant: last for tenant, last in self._last_offsets.items() if position <= last < end}
        self._looked_to = max(min(self._looked_to, end), position)
        is_found = not present.issuperset(self._last_offsets)
        while not is_found and (offset := window.next_wanted(self._looked_to)) < end:
            if not ((record := await self._reader.read(offset)) and record.origin):
                return True  # retention has passed the window, and moving its records finds that out
            self._last_offsets[tenant := self._mover.tenant_of(record)] = record.origin.offset
            self._looked_to, is_found = record.origin.offset + 1, tenant not in present
        return is_found
