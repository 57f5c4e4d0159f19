"""The whole file."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pipeline.config.base import Section
from pipeline.config.kafka import (
    DeadLetterConfig,
    DeferConfig,
    KafkaExporterConfig,
    KafkaReceiverConfig,
    OverflowConfig,
    SideTopicConfig,
)
from pipeline.config.kafka_client import KafkaClientConfig
from pipeline.config.limits import LimitsConfig
from pipeline.config.otlp import OtlpGrpcExporterConfig, OtlpHttpExporterConfig, OtlpReceiverConfig
from pipeline.config.symbolizer import SourceConfig, SymbolizerConfig
from pipeline.config.uploads import UploadsConfig


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class LogsConfig(Section):
    level: Annotated[Literal["debug", "info", "warn", "error"], BeforeValidator(_lower)] = "info"
    """The least severe messages that are written."""
    encoding: Literal["console", "json"] = "console"
    """Plain text, or one JSON object a line."""


class TelemetryConfig(Section):
    off_when_empty: ClassVar[tuple[str, ...]] = ("endpoint",)

    endpoint: str = "127.0.0.1:8888"
    """Where /metrics, /healthz, /readyz and /executables are served, as host:port. Empty turns them off."""
    logs: LogsConfig = Field(default_factory=LogsConfig)
    """What is written to standard error, and how."""

    @field_validator("endpoint")
    @classmethod
    def _is_host_and_port(cls, endpoint: str) -> str:
        _, colon, port = endpoint.rpartition(":")
        if endpoint and not (colon and port.isdecimal() and int(port) < 65536 and "/" not in endpoint):
            raise ValueError("expected host:port, such as 127.0.0.1:8888")
        return endpoint


Problem = tuple[tuple[str, ...], str]


class OneOf(Section):
    """The kinds of receiver or of exporter, of which a file chooses one."""

    holds_components: ClassVar[bool] = True

    @property
    def chosen(self) -> list[str]:
        return [kind for kind, section in self if section is not None]

    @model_validator(mode="after")
    def _has_at_most_one(self) -> Self:
        if len(self.chosen) > 1:
            raise ValueError(f"keep only one of {' and '.join(self.chosen)}; for both, run two stages")
        return self


class ReceiversConfig(OneOf):
    kafka: KafkaReceiverConfig | None = None
    """Read batches from Kafka topics."""
    otlp: OtlpReceiverConfig | None = None
    """Serve OTLP."""


class ExportersConfig(OneOf):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "otlp": "its name is now otlp_grpc",
        "otlphttp": "its name is now otlp_http",
        "file": "to write files, use `otlp-symbolizer replay --output`",
    }

    kafka: KafkaExporterConfig | None = None
    """Write batches to a Kafka topic."""
    otlp_grpc: OtlpGrpcExporterConfig | None = None
    """Send OTLP over gRPC. It needs the `grpc` extra."""
    otlp_http: OtlpHttpExporterConfig | None = None
    """Send OTLP over HTTP."""


class Config(Section):
    """The configuration of otlp-symbolizer."""

    refused_keys: ClassVar[Mapping[str, str]] = {
        "service": "the one receiver always feeds the one exporter; logs and metrics are set under telemetry",
        **dict.fromkeys(("processors", "connectors", "extensions"), "run those in a Collector beside this stage"),
    }

    receivers: ReceiversConfig = Field(default_factory=ReceiversConfig)
    """Where batches come from. `run` needs exactly one."""
    symbolizer: SymbolizerConfig = Field(default_factory=SymbolizerConfig)
    """Where symbols come from, and how they are kept."""
    uploads: UploadsConfig | None = None
    """Take symbol files from profiling agents."""
    exporters: ExportersConfig = Field(default_factory=ExportersConfig)
    """Where batches go. `run` and `replay --publish` need exactly one."""
    dead_letter: DeadLetterConfig | None = None
    """Where records go that we cannot read, or that the backend refuses."""
    defer: DeferConfig | None = None
    """Where records wait for symbols that have not come yet, so that others need not wait behind them."""
    overflow: OverflowConfig | None = None
    """Where the records of a tenant wait while the backend throttles it."""
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    """Bounds on records and on memory."""
    telemetry: TelemetryConfig = Field(default_factory=TelemetryConfig)
    """The stage's own metrics, health and logs."""

    @model_validator(mode="after")
    def _reads_what_agents_upload(self) -> Self:
        sources = self.symbolizer.sources
        if self.uploads and all(not source.store or source.store.url != self.uploads.store.url for source in sources):
            sources.append(SourceConfig(store=self.uploads.store))
        return self

    @property
    def exporter(self) -> KafkaExporterConfig | OtlpGrpcExporterConfig | OtlpHttpExporterConfig | None:
        return self.exporters.kafka or self.exporters.otlp_grpc or self.exporters.otlp_http

    def writer_of(self, topic: SideTopicConfig) -> KafkaExporterConfig:
        return topic.as_exporter(self.exporters.kafka or self.receivers.kafka)

    def why_it_cannot_run(self) -> Iterator[Problem]:
        """What `run` needs beyond sections that are each valid, with the key to blame."""
        for key, section in (("receivers", self.receivers), ("exporters", self.exporters)):
            if not section.chosen:
                yield (key,), f"one of these is required: {', '.join(type(section).model_fields)}"
        if "sources" not in self.symbolizer.model_fields_set and not self.uploads:
            yield ("symbolizer", "sources"), "say where symbols are, as in `sources: [directory: {path: ./symbols}]`"
        kafka = self.receivers.kafka
        if kafka and "sticky" in kafka.group_rebalance_strategies and (self.defer or self.overflow):
            why = "sticky leaves replicas without input when the group also reads a waiting topic (defer or overflow)"
            yield ("receivers", "kafka", "group_rebalance_strategies"), f"{why}: use roundrobin or range"
        yield from self._topic_problems()

    def _topic_problems(self) -> Iterator[Problem]:
        receiver, exporter = self.receivers.kafka, self.exporters.kafka
        written: dict[tuple[str, ...], KafkaExporterConfig] = {}
        key: tuple[str, ...]
        if exporter:
            written["exporters", "kafka", "profiles", "topic"] = exporter
        for name in ("dead_letter", "defer", "overflow"):
            if not (section := getattr(self, name)):
                continue
            if not (section.kafka.brokers or exporter or receiver):
                yield (name, "kafka", "brokers"), "this key is required when neither end is Kafka"
                continue
            key, writer = (name, "kafka", "topic"), self.writer_of(section.kafka)
            for (owner, *_), other in written.items():
                if _share_a_broker(other, writer) and other.profiles.topic == writer.profiles.topic:
                    whose = "output" if owner == "exporters" else owner
                    what = "dead letters" if name == "dead_letter" else "waiting records"
                    yield key, f"this is the {whose} topic too, so {what} could not be told apart"
            written[key] = writer
        for key, writer in written.items():
            if receiver and _share_a_broker(receiver, writer) and writer.profiles.topic in receiver.profiles.topics:
                yield key, "the receiver reads this topic, so records would go round for ever"


def _share_a_broker(one: KafkaClientConfig, other: KafkaClientConfig) -> bool:
    return not set(one.brokers).isdisjoint(other.brokers)
