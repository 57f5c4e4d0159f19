"""A Kafka topic as an input."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime

from pydantic import ValidationError

from pipeline.commands.replay.inputs.files import OnRead
from pipeline.commands.replay.inputs.pieces import JOB_BYTES, JOB_PIECES, Damage, Job, Piece
from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.config.kafka_client import KafkaClientConfig
from pipeline.config.limits import LimitsConfig
from pipeline.config.root import Config
from pipeline.delivery.interfaces import Record
from pipeline.terminal import UsageError, count_of, say
from stages.samples.filtering import PatternsByKey, matches_any

_URL = re.compile(r"kafka:(?://(?P<brokers>[^/@?#]*)/)?(?P<topic>[A-Za-z0-9._-]{1,249})/?")


@dataclass(frozen=True)
class TopicRange:
    start: datetime | int | None = None
    end: datetime | int | None = None  # excluded
    partitions: tuple[int, ...] = ()
    headers: PatternsByKey = ()  # by name in lower case

    def has_headers(self, record: Record) -> bool:
        for wanted, patterns in self.headers:
            values = (value or b"" for name, value in record.headers if name.lower() == wanted)
            if not matches_any(patterns, (value.decode(errors="replace") for value in values)):
                return False
        return True


@dataclass(frozen=True)
class Topic:
    name: str
    client: KafkaReceiverConfig
    limits: LimitsConfig
    range: TopicRange

    async def jobs(self, on_read: OnRead) -> AsyncGenerator[Job, None]:
        from pipeline.kafka.history import read_history

        start, end, partitions = self.range.start, self.range.end, self.range.partitions
        history = read_history(self.client, self.name, start=start, end=end, partitions=partitions, limits=self.limits)
        job: Job = []
        size = skipped = 0
        async with aclosing(history) as records:
            async for record in records:
                # The headers of a record that cannot be read are unknown, so it is reported whichever are wanted.
                if not (record.problem or self.range.has_headers(record)):
                    skipped += 1
                elif record.value:  # a tombstone holds no profile
                    job.append(self._piece(record, record.value))
                    size += len(record.value)
                    on_read(len(record.value))
                if size >= JOB_BYTES or len(job) >= JOB_PIECES:
                    yield job
                    job, size = [], 0
        yield job
        if skipped:
            say(f"--header left out {count_of(skipped, 'record')} of the topic {self.name}.")

    def _piece(self, record: Record, value: bytes) -> Piece | Damage:
        position = f"partition {record.origin.partition}, offset {record.origin.offset}" if record.origin else ""
        piece = Piece(f"topic {self.name}", position, value, 0, record.key, record.headers, record.origin)
        return piece.damaged(record.problem) if record.problem else piece


def topic_input(url: str, config: Config, topic_range: TopicRange) -> Topic:
    if not (match := _URL.fullmatch(url)):  # it is not repeated, since it may hold a password
        raise UsageError("write a topic as kafka://HOST:PORT/TOPIC, or as kafka:///TOPIC with a --config that logs in")
    topic, brokers = match["topic"], match["brokers"].split(",") if match["brokers"] else []
    # A login is shown only to the brokers that it was configured for.
    client = next((each for each in _clients(config, topic) if set(brokers) <= set(each.brokers)), None)
    if client:
        settings = {key: getattr(client, key) for key in KafkaClientConfig.model_fields}
        return Topic(topic, KafkaReceiverConfig.model_construct(**settings), config.limits, topic_range)
    if not brokers:
        raise UsageError(f"kafka:///{topic} needs a --config with a Kafka section. Or write kafka://HOST:PORT/{topic}")
    try:
        return Topic(topic, KafkaReceiverConfig(brokers=brokers), config.limits, topic_range)
    except ValidationError:
        raise UsageError(f"each broker of the topic {topic} must be written as HOST:PORT") from None


def _clients(config: Config, topic: str) -> list[KafkaClientConfig]:
    """The configured clusters, first the one that is known to hold the topic."""
    receiver, exporter, dead_letter = config.receivers.kafka, config.exporters.kafka, config.dead_letter
    clients: list[KafkaClientConfig | None] = [receiver, exporter]
    if exporter and topic == exporter.profiles.topic and not (receiver and topic in receiver.profiles.topics):
        clients.reverse()
    if dead_letter and topic == dead_letter.kafka.topic and (dead_letter.kafka.brokers or exporter or receiver):
        clients.insert(0, dead_letter.kafka.as_exporter(exporter or receiver))
    return [client for client in clients if client]
