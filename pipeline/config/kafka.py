"""The Kafka receiver, the Kafka exporter and the topics beside them, with the Collector's keys."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from pipeline.config.base import TENANT_HEADER, ByteSize, Duration, Interval, Section, StringList, only
from pipeline.config.kafka_client import KafkaClientConfig
from pipeline.config.limits import MIB
from pipeline.config.sending import RetryConfig, SendingQueueConfig

Compression = Literal["none", "gzip", "snappy", "lz4", "zstd"]
_HIGHEST_LEVELS = {"gzip": 9, "lz4": 12, "zstd": 22}
_ONLY_PROFILES = dict.fromkeys(("logs", "metrics", "traces"), "only profiles pass through this stage")
_KEPT_IN_PLACE = "a record keeps its key, its headers and its place in its partition"
_ONE_TOPIC = "all records go to profiles.topic"


def _is_a_topic_name(name: str) -> str:
    if name.startswith("^"):
        raise ValueError("patterns are not supported: list the topics")
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError("a topic's name is made of letters, digits, '.', '_' and '-'")
    return name


Topic = Annotated[str, AfterValidator(_is_a_topic_name)]
FetchSize = Annotated[ByteSize, Field(lt=2**31)]


class InputProfilesConfig(Section):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "topic": "use topics, which is a list",
        "exclude_topics": "patterns are not supported: list the topics",
    }

    topics: Annotated[StringList, Field(min_length=1)] = Field(default_factory=lambda: ["otlp_profiles"])
    """The topics to read."""
    encoding: Literal["otlp_proto", "otlp_json"] = "otlp_proto"
    """How their records are encoded."""

    @field_validator("topics")
    @classmethod
    def _are_topic_names(cls, topics: list[str]) -> list[str]:
        return [_is_a_topic_name(topic) for topic in topics]


class AutocommitConfig(Section):
    enable: bool = True
    """Commit finished records at each interval. With false, within a tenth of a second."""
    interval: Interval = 1.0
    """The time between commits. A crash repeats about this much work."""


class MessageMarkingConfig(Section):
    after: Annotated[bool, only(True, "an offset is committed only after its output is acknowledged")] = True
    """A record counts as read once its output is acknowledged."""
    on_error: Annotated[bool, only(False, "a record that fails is retried, never skipped")] = False
    """A record that fails is retried."""
    on_permanent_error: Annotated[bool, only(False, "configure dead_letter to step over bad records")] = False
    """A record that can never work goes to the dead-letter topic."""


class KafkaReceiverConfig(KafkaClientConfig):
    refused_keys: ClassVar[Mapping[str, str]] = {
        **KafkaClientConfig.refused_keys,
        **_ONLY_PROFILES,
        "topic": "use profiles.topics",
        "encoding": "use profiles.encoding",
        "group_rebalance_strategy": "use group_rebalance_strategies, which is a list",
        "header_extraction": "headers stay headers, and are never copied into the profile",
        "error_backoff": "the exporter retries; see its retry_on_failure",
        "telemetry": "metrics are always on; see the top-level telemetry section",
    }

    profiles: InputProfilesConfig = Field(default_factory=InputProfilesConfig)
    """What to read."""
    group_id: Annotated[str, Field(min_length=1)] = "otlp-symbolizer"
    """The consumer group that the replicas share."""
    group_instance_id: str | None = None
    """Static membership: a name of this replica's own, which spares a rebalance when it restarts."""
    group_rebalance_strategies: Annotated[StringList, Field(min_length=1)] = Field(
        default_factory=lambda: ["roundrobin"]
    )
    """How partitions are shared out: roundrobin, range or, without defer and overflow, sticky. The first wins."""
    initial_offset: Literal["earliest", "latest"] = "earliest"
    """Where a group with no offsets starts. Partitions added later start at earliest. The Collector's is latest."""
    session_timeout: Interval = 30.0
    """A replica that is silent for this long loses its partitions."""
    heartbeat_interval: Interval = 3.0
    """The time between heartbeats. Left out, it is at most a third of session_timeout."""
    autocommit: AutocommitConfig = Field(default_factory=AutocommitConfig)
    """When offsets are committed. Only those of acknowledged records ever are."""
    message_marking: MessageMarkingConfig = Field(default_factory=MessageMarkingConfig)
    """Accepted where it says what the stage does anyway."""
    min_fetch_size: FetchSize = 1
    """The broker answers a fetch once it has this much, or after max_fetch_wait."""
    max_fetch_size: FetchSize = 8 * MIB
    """The most that one fetch brings, compressed. A larger record still comes whole."""
    max_partition_fetch_size: FetchSize = MIB
    """The same, for each partition."""
    max_fetch_wait: Annotated[Interval, Field(le=10)] = 0.5
    """The longest that a broker holds a fetch for which it has nothing."""

    @field_validator("group_rebalance_strategies")
    @classmethod
    def _are_eager(cls, strategies: list[str]) -> list[str]:
        if not {"range", "roundrobin", "sticky"}.issuperset(strategies):
            raise ValueError("expected range, roundrobin or sticky; cooperative-sticky is not supported")
        return strategies

    @model_validator(mode="after")
    def _beats_within_the_session(self) -> Self:
        if "heartbeat_interval" in self.model_fields_set and self.heartbeat_interval >= self.session_timeout:
            raise ValueError("heartbeat_interval must be shorter than session_timeout")
        return self


class OutputProfilesConfig(Section):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "topics": "an exporter has one topic: use topic",
        "topic_from_metadata_key": _ONE_TOPIC,
        "message_key_from_metadata_key": _KEPT_IN_PLACE,
    }

    topic: Topic = "otlp_profiles_symbolized"
    """The topic to write. The Collector's default is otlp_profiles."""
    encoding: Literal["otlp_proto", "otlp_json"] = "otlp_proto"
    """How its records are encoded."""


class CompressionParamsConfig(Section):
    level: int = 1
    """For gzip 1 to 9, for lz4 1 to 12, for zstd 1 to 22. Higher costs more CPU for a little less data."""


class CompressionConfig(Section):
    compression: Compression = "zstd"
    """The Collector's default is none."""
    compression_params: CompressionParamsConfig = Field(default_factory=CompressionParamsConfig)
    """How hard to compress."""

    @model_validator(mode="after")
    def _has_such_a_level(self) -> Self:
        if "level" in self.compression_params.model_fields_set:
            if self.compression not in _HIGHEST_LEVELS:
                raise ValueError(f"compression {self.compression} has no compression_params.level")
            if not 1 <= self.compression_params.level <= (highest := _HIGHEST_LEVELS[self.compression]):
                raise ValueError(f"compression_params.level of {self.compression} runs from 1 to {highest}")
        return self


class ProducerConfig(CompressionConfig):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "max_broker_write_bytes": "a request holds one record batch, so max_message_bytes bounds it",
    }

    max_message_bytes: Annotated[ByteSize, Field(ge=1024, le=96 * MIB)] = 1_000_000
    """The largest record batch, after compression. A lower limit of the topic's applies instead."""
    required_acks: Literal[-1, "all"] = "all"
    """Every in-sync replica has a record before it counts as delivered."""
    linger: Duration = 0.01
    """How long a small record waits for others to share its request."""
    flush_max_messages: Annotated[int, Field(ge=0)] = 10_000
    """The most records in one request. 0 means no limit."""
    allow_auto_topic_creation: bool = False
    """Let the broker create a missing topic. Off, a misspelt name stops the stage."""

    @field_validator("required_acks", mode="before")
    @classmethod
    def _is_all(cls, acks: Any) -> Any:
        if str(acks) not in ("-1", "all"):
            raise ValueError("only all (or -1) is supported: with less, a failing broker loses acknowledged profiles")
        return "all"


class ProducerRetryConfig(RetryConfig):
    initial_interval: Interval = 0.1
    """The wait after the first failure."""
    max_interval: Interval = 5.0
    """The longest wait between tries."""


class KafkaExporterConfig(KafkaClientConfig):
    refused_keys: ClassVar[Mapping[str, str]] = {
        **KafkaClientConfig.refused_keys,
        **_ONLY_PROFILES,
        **dict.fromkeys(
            (
                "record_headers",
                "record_partitioner",
                "partition_traces_by_id",
                "partition_metrics_by_resource_attributes",
                "partition_logs_by_resource_attributes",
                "partition_logs_by_trace_id",
            ),
            _KEPT_IN_PLACE,
        ),
        "topic": "use profiles.topic",
        "encoding": "use profiles.encoding",
        "topic_from_attribute": _ONE_TOPIC,
    }

    profiles: OutputProfilesConfig = Field(default_factory=OutputProfilesConfig)
    """What to write."""
    producer: ProducerConfig = Field(default_factory=ProducerConfig)
    """How to write it."""
    include_metadata_keys: StringList = Field(default_factory=lambda: [TENANT_HEADER])
    """Headers of an OTLP request that become Kafka headers. A record from Kafka keeps all of its own."""
    max_request_bytes: ByteSize = 4_000_000
    """A larger batch, as protobuf before compression, is split, so that a Collector can send it on over gRPC."""
    timeout: Annotated[Interval, Field(le=3600)] = 15.0
    """The longest wait for one try."""
    retry_on_failure: ProducerRetryConfig = Field(default_factory=ProducerRetryConfig)
    """The waits between tries."""
    sending_queue: SendingQueueConfig = Field(default_factory=SendingQueueConfig)
    """Accepted when it is off."""


class SideTopicConfig(KafkaClientConfig):
    """A topic beside the input and the output."""

    topic: Topic
    brokers: Annotated[StringList, Field(min_length=1)] = Field(default_factory=list)
    """Left out, the brokers and login are the Kafka exporter's, or else the Kafka receiver's."""
    producer: CompressionConfig | None = None
    """Left out, records are compressed as the Kafka exporter's are, or else with zstd."""

    def as_exporter(self, neighbour: KafkaClientConfig | None) -> KafkaExporterConfig:
        """Brokers of its own inherit nothing, so that one cluster's password is never shown to another."""
        inherits = neighbour is not None and self.brokers in ([], neighbour.brokers)
        settings = {name: getattr(neighbour, name) for name in KafkaClientConfig.model_fields} if inherits else {}
        settings |= {
            name: getattr(self, name) for name in self.model_fields_set & KafkaClientConfig.model_fields.keys()
        }
        if source := self.producer or (neighbour.producer if isinstance(neighbour, KafkaExporterConfig) else None):
            settings["producer"] = ProducerConfig(
                compression=source.compression, compression_params=source.compression_params
            )
        return KafkaExporterConfig.model_construct(profiles=OutputProfilesConfig(topic=self.topic), **settings)


class DeadLetterTopicConfig(SideTopicConfig):
    topic: Topic = "otlp_profiles_dead_letter"
    """The topic for records that cannot be delivered."""


class DeadLetterConfig(Section):
    kafka: DeadLetterTopicConfig
    """Where dead letters go."""
    max_consecutive: Annotated[int, Field(ge=0)] = 100
    """A longer run of dead letters stops the stage, since it means a bad deploy. 0 never stops."""


class WaitingTopicConfig(SideTopicConfig):
    group_id: Annotated[str, Field(min_length=1)] | None = None
    """The consumer group that reads it. Left out, it is the Kafka receiver's, or else otlp-symbolizer."""

    def as_receiver(self, written: KafkaExporterConfig, receiver: KafkaReceiverConfig | None) -> KafkaReceiverConfig:
        """It is read with the login that writes it, and otherwise as the input is."""
        settings = {name: getattr(written, name) for name in KafkaClientConfig.model_fields}
        base = receiver or KafkaReceiverConfig()
        settings["group_id"] = self.group_id or base.group_id
        settings["group_instance_id"] = base.group_instance_id and f"{base.group_instance_id}.{self.topic}"
        settings["profiles"] = InputProfilesConfig.model_construct(topics=[])  # it has no input
        return base.model_copy(update=settings)


class DeferredTopicConfig(WaitingTopicConfig):
    topic: Topic = "otlp_profiles_deferred"
    """The topic in which records wait for their symbols."""


class DeferConfig(Section):
    kafka: DeferredTopicConfig
    """Where records wait."""
    max_delay: Interval = 300.0
    """How long a record waits at most, and how long symbols that no source has are still expected."""


class OverflowTopicConfig(WaitingTopicConfig):
    topic: Topic = "otlp_profiles_overflow"
    """The topic in which the records of a paused tenant wait."""


class OverflowConfig(Section):
    kafka: OverflowTopicConfig
    """Where records wait."""
