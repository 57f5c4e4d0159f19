"""One spell in the consumer group: polling, pausing, committing and rebalancing."""

import asyncio
import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from math import inf
from typing import Any

from aiokafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors

from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.config.limits import LimitsConfig
from pipeline.kafka.client.cluster import RETRY_SECONDS, describe
from pipeline.kafka.client.consumer import Consumer, Polled
from pipeline.kafka.in_flight import InFlight, Route, Window
from pipeline.kafka.positions import Positions, offset_after_election, offset_in_range
from pipeline.kafka.relief import Relief
from pipeline.kafka.watchdog import Watchdog
from pipeline.telemetry.metrics import CONSUMER_LAG, REBALANCES

log = logging.getLogger(__name__)

_POLL_MS = 2000
_YIELD_BYTES, _YIELD_RECORDS = 256 << 10, 16  # small records share a turn of the event loop, which is not free
_COMMIT_SECONDS = 5.0
_PROMPT_COMMIT_SECONDS = 0.1
_WATCH_SECONDS = 1.0
_WORTH_A_SEEK = 100  # finished records in a row. A seek throws away what was fetched ahead.


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        consumer: Consumer,
        positions: Positions,
        config: KafkaReceiverConfig,
        limits: LimitsConfig,
        routes: Mapping[str, Route],
        watchdog: Watchdog,
    ) -> None:
        self._consumer, self._positions, self._config, self._limits = consumer, positions, config, limits
        self._routes, self._in_flight, self._watchdog = routes, InFlight(consumer, routes), watchdog
        self._assignment: asyncio.Task[None] | None = None
        self._ends: dict[TopicPartition, int | None] = {}
        self._cannot_go_on: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._committed: dict[TopicPartition, OffsetAndMetadata] = {}
        self._refused_note_length = inf
        self._committing = asyncio.Lock()

    async def run(self, stopping: asyncio.Event) -> None:
        """Returns once stopped and drained. Raises what a delivery raised, or a `KafkaError` of the consumer's."""
        self._consumer.subscribe(list(self._routes), listener=self)
        work = self._poll(), self._keep_committing(), self._watch(), self._watch_topics()
        loops = [asyncio.create_task(loop) for loop in work]
        stopped = asyncio.create_task(stopping.wait())
        endings: list[asyncio.Future[Any]] = [*loops, stopped, self._cannot_go_on, self._in_flight.failure]
        try:
            ended, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (*loops, stopped):
                task.cancel()
            self._cannot_go_on.cancel()
            await asyncio.gather(*loops, return_exceptions=True)
            await self._hand_back()
        if self._in_flight.failure.done():
            raise self._in_flight.failure.result()
        for ending in ended:
            ending.result()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        """Not a coroutine: heartbeats wait for it, and fetches do not."""
        for partition in assigned:
            self._consumer.seek(partition, 0)  # or aiokafka would believe any committed offset
        self._consumer.pause(*assigned)
        REBALANCES.inc()
        if not self._cannot_go_on.done():  # or `run` is ending
            self._assignment = asyncio.create_task(self._serve(assigned))

    async def _serve(self, assigned: Collection[TopicPartition]) -> None:
        try:
            self._start(assigned, await self._positions.starting_points(self._consumer, assigned))
            movers = {partition: self._routes[partition.topic].mover for partition in assigned}
            reliefs = {
                one: Relief(self._consumer, self._in_flight, one, mover) for one, mover in movers.items() if mover
            }
            while reliefs:
                await asyncio.sleep(_WATCH_SECONDS)
                for partition, relief in reliefs.items():
                    if end := self._ends.get(partition):
                        await relief.relieve(end)
        except errors.CommitFailedError:
            log.info("The group is rebalancing before it has a starting point.")  # so another assignment follows
        except Exception as error:
            if not self._cannot_go_on.done():
                self._cannot_go_on.set_exception(error)

    def _start(self, assigned: Collection[TopicPartition], points: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        windows = {}
        for partition in assigned:
            offset, note = points.get(partition, (0, ""))
            windows[partition] = Window.from_note(offset, note or "", self._consumer.topics[partition.topic].id)
            if partition in points:
                self._consumer.seek(partition, offset)
            else:
                self._consumer.rewind(partition)
        self._in_flight.assign(windows)
        self._watchdog.active()
        self._consumer.resume(*assigned)
        self._watchdog.assigned(assigned)
        names = ", ".join(f"{topic}/{partition}" for topic, partition in sorted(assigned))
        log.info("Reading %s as a member of the group %s.", names or "no partition", self._config.group_id)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._watchdog.revoked()
        await self._hand_back()

    async def _hand_back(self) -> None:
        """No record is handed out meanwhile, and the next assignment starts from the committed offsets."""
        if self._assignment:
            self._assignment.cancel()
        try:
            await self._in_flight.drain(self._limits.drain_timeout)
            await self._commit()
        except errors.KafkaError as error:
            log.warning("The last commit failed (%s), so some records will be read again.", describe(error))
        finally:
            for partition in self._in_flight.windows:
                with suppress(KeyError):
                    CONSUMER_LAG.remove(*partition)
            self._committed.clear()
            self._in_flight.assign({})

    async def _poll(self) -> None:
        """Goes on while paused, and with no partitions: a member that stops polling is dropped from its group."""
        taken = 0
        while not self._in_flight.failure.done():
            try:
                polled = await self._consumer.next_record(_POLL_MS)
            except errors.OffsetOutOfRangeError as error:
                await self._return_to_range(*error.args[0].popitem())
            else:
                if polled:
                    await self._take(polled)
                    self._watchdog.active()
                    taken += max(len(polled.record.value or b""), _YIELD_BYTES // _YIELD_RECORDS)
                    if taken >= _YIELD_BYTES:
                        taken = 0
                        await asyncio.sleep(0)  # their tasks run now, so that outputs leave while more are rewritten

    async def _take(self, polled: Polled) -> None:
        partition, offset, epoch, record = polled
        window = self._in_flight.windows[partition]
        if window.epoch is None:
            window.epoch = epoch
        elif epoch is not None and epoch > window.epoch:
            self._consumer.seek(partition, offset)  # or a commit would pass it while we ask
            try:
                offset = await offset_after_election(self._consumer, partition, offset, window.epoch)
            except (errors.KafkaError, KeyError) as error:  # KeyError: a connection closed
                log.warning("Cannot ask the new leader of %s/%d about its log (%s).", *partition, describe(error))
                return await asyncio.sleep(RETRY_SECONDS)
            if self._in_flight.windows.get(partition) is window:
                window.epoch = epoch
                self._in_flight.reset(partition, offset)
            return None
        if (wanted := window.next_wanted(offset)) == offset:
            self._in_flight.begin(partition, offset, record)
        elif wanted - offset > _WORTH_A_SEEK:
            self._consumer.seek(partition, wanted)
        return None

    async def _return_to_range(self, partition: TopicPartition, position: int) -> None:
        if window := self._in_flight.windows.get(partition):
            offset = await offset_in_range(self._consumer, partition, position, window.epoch)
            if offset != position and self._in_flight.windows.get(partition) is window:
                self._in_flight.reset(partition, offset)

    def _positioned_windows(self) -> Iterator[tuple[TopicPartition, Window, int]]:
        for partition, window in self._in_flight.windows.items():
            if (position := self._consumer.known_position(partition)) is not None:
                yield partition, window, position

    def _changed_commits(self) -> dict[TopicPartition, OffsetAndMetadata]:
        commits = {}
        for partition, window, position in self._positioned_windows():
            topic_id = self._consumer.topics[partition.topic].id
            if len(note := window.note(position, topic_id)) >= self._refused_note_length:
                note = window.note(position, topic_id, with_list=False)
            commits[partition] = OffsetAndMetadata(window.commit_point(position), note)
        return dict(commits.items() - self._committed.items())

    async def _keep_committing(self) -> None:
        autocommit = self._config.autocommit
        while True:
            await asyncio.sleep(autocommit.interval if autocommit.enable else _PROMPT_COMMIT_SECONDS)
            try:
                await self._commit()
            except (errors.CommitFailedError, errors.IllegalStateError):  # routine, and it costs only duplicates
                log.info("A commit came too late for a rebalance, so some records may be read again.")
                await asyncio.sleep(RETRY_SECONDS)
            except errors.RequestTimedOutError as error:
                log.warning("Cannot commit offsets (%s). Trying again.", describe(error))

    async def _commit(self) -> None:
        """One at a time and with a deadline: a commit that outlived a rebalance could rewind another's partition."""
        async with self._committing:
            while commits := self._changed_commits():
                try:
                    async with asyncio.timeout(_COMMIT_SECONDS):
                        await self._consumer.commit(commits)
                except TimeoutError:
                    raise errors.RequestTimedOutError from None
                except errors.OffsetMetadataTooLargeError:
                    if (length := max(len(note) for _, note in commits.values())) >= self._refused_note_length:
                        raise
                    self._refused_note_length = length
                    log.warning(
                        "Kafka refuses a commit's list of finished offsets, so it is left out, and a restart or a "
                        "rebalance will repeat records. Raise the brokers' offset.metadata.max.bytes to 4096."
                    )
                else:
                    self._committed |= commits
                    break

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            self._watchdog.check(paused=self._in_flight.paused)
            self._in_flight.resume()
            self._ends = await self._end_offsets()
            for partition, window, position in self._positioned_windows():
                if (end := self._ends.get(partition)) is not None:
                    CONSUMER_LAG.labels(*partition).set(max(0, end - position) + len(window.unfinished))

    async def _watch_topics(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await self._consumer.check_topics()

    async def _end_offsets(self) -> dict[TopicPartition, int | None]:
        """Each fetch tells them. For a paused partition there is none, and that is when lag matters most."""
        ends = {partition: self._consumer.last_stable_offset(partition) for partition in self._in_flight.windows}
        if paused := list(self._in_flight.paused):
            try:
                async with asyncio.timeout(2 * _WATCH_SECONDS):
                    ends |= await self._consumer.end_offsets(paused)
            except (errors.KafkaError, TimeoutError) as error:
                log.warning("Cannot ask Kafka where the input ends (%s), so the lag may be too low.", describe(error))
        return ends
