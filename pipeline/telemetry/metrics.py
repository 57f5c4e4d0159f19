"""Every metric of the stage. No label may grow with the number of executables."""

from collections.abc import Iterator
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pipeline.telemetry.holds import Holds
from symbolizer.pool.pool import Pool

PREFIX = "otlp_symbolizer_"
REGISTRY = CollectorRegistry()
disable_created_metrics()  # type: ignore[no-untyped-call]
_counter = partial(Counter, namespace="otlp_symbolizer", registry=REGISTRY)
_gauge = partial(Gauge, namespace="otlp_symbolizer", registry=REGISTRY)

RECEIVED_RECORDS = _counter("received_records_total", "Records taken from the receiver.")
RECEIVED_BYTES = _counter("received_bytes_total", "Bytes of those records, uncompressed.")
DELIVERED_RECORDS = _counter(
    "delivered_records_total", "Input records acknowledged, by what became of them.", ["outcome"]
)
SENT_BYTES = _counter("sent_bytes_total", "Bytes that the exporter acknowledged, uncompressed.")
EXPORT_RETRIES = _counter("export_retries_total", "Sends that failed and were tried again.")
REJECTED_PROFILES = _counter("rejected_profiles_total", "Profiles that a backend rejected in a partial success.")
IN_FLIGHT_BYTES = _gauge("in_flight_bytes", "Bytes received and not yet acknowledged.")
REFUSED_REQUESTS = _counter(
    "refused_requests_total", "Requests that the OTLP receiver did not acknowledge, by its answer.", ["reason"]
)
AGENT_UPLOADS = _counter("agent_uploads_total", "Files that agents offered, by what became of them.", ["outcome"])

CONSUMER_LAG = _gauge(
    "consumer_lag_records", "Records not yet finished in an assigned partition.", ["topic", "partition"]
)
REBALANCES = _counter("rebalances_total", "Partition assignments received from the consumer group.")
OFFSET_RESETS = _counter("offset_resets_total", "Times that Kafka had deleted records before they were read.")

DEFERRED_RECORDS = _counter("deferred_records_total", "Records put in the deferred topic to wait for symbols.")
OVERFLOWED_RECORDS = _counter("overflowed_records_total", "Records put in the overflow topic for a paused tenant.")
MOVED_RECORDS = _counter("moved_records_total", "Records moved to the overflow topic's end, to reach other tenants'.")
# In these three, `topic` is "deferred" or "overflow", whatever the topics are called.
RELEASED_RECORDS = _counter(
    "released_records_total", "Records that left the deferred or overflow topic, by why.", ["topic", "reason"]
)
WAITED_SECONDS = Histogram(
    PREFIX + "waited_seconds",
    "Time that a record spent in the deferred or overflow topic.",
    ["topic"],
    buckets=(1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600),
    registry=REGISTRY,
)
OLDEST_WAITING_SECONDS = _gauge(
    "oldest_waiting_seconds", "How long the oldest record in the deferred or overflow topic has waited.", ["topic"]
)

STAGE_SECONDS = Histogram(
    PREFIX + "stage_duration_seconds",
    "Time that one batch spent in a stage.",
    ["stage"],
    buckets=(0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30, 120),
    registry=REGISTRY,
)
FRAMES = _counter(
    "frames_total", "Native and Go locations, once in each batch, by what became of them.", ["outcome", "reason"]
)
KERNEL_FRAMES = _counter("kernel_frames_total", "Kernel locations, which all come with a name.", ["outcome"])
SAMPLED_FRAMES = _counter(
    "sampled_frames_total", "Frames of an occasional batch, by service and what became of them.", ["service", "outcome"]
)
UNSUPPORTED_BATCHES = _counter("unsupported_batches_total", "Batches passed on unchanged as unsupported_revision.")

# A series that first appears at 1 shows no increase, so those that alerts watch start at 0.
for outcome in ("enriched", "split", "unnamed", "unchanged", "dead_letter"):
    DELIVERED_RECORDS.labels(outcome)
for topic, reasons in (("deferred", ("ready", "max_delay")), ("overflow", ("resumed", "expired"))):
    for reason in reasons:
        RELEASED_RECORDS.labels(topic, reason)


class HoldsCollector(Collector):
    def __init__(self, holds: Holds) -> None:
        self._holds = holds

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(PREFIX + "paused_tenants", "Tenants that the backend refuses.", len(self._holds.paused))
        meaning = "1 for the deferred and the overflow topic, whose lag is not that of the input."
        topics = GaugeMetricFamily(PREFIX + "waiting_topic_info", meaning, labels=["topic", "role"])
        for role, topic in self._holds.topics.items():
            topics.add_metric([topic, role], 1)
        yield topics


class PoolCollector(Collector):
    """The pool's own statistics, read when Prometheus asks."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def collect(self) -> Iterator[Metric]:
        now = self._pool.statistics()
        for name, meaning, value in (
            ("pool_open_handles", "Indexes that are mapped.", now.open_handles),
            ("pool_leased_handles", "Indexes that a batch is using.", now.leased_handles),
            ("pool_max_handles", "The limit on open handles.", now.max_handles),
            ("pool_mapped_bytes", "The size of the mapped indexes.", now.mapped_bytes),
            ("pool_max_mapped_bytes", "The limit on mapped bytes.", now.max_mapped_bytes),
            ("pool_acquiring", "Executables being looked for, downloaded or indexed.", now.acquiring),
            ("cache_bytes", "The size of the cache on disk.", now.cache_bytes),
            ("cache_max_bytes", "The limit on the cache.", now.cache_max_bytes),
        ):
            yield GaugeMetricFamily(PREFIX + name, meaning, value)

        builds = CounterMetricFamily(PREFIX + "index_builds", "Index builds, by how they ended.", labels=["outcome"])
        for outcome, count in now.builds.items():
            builds.add_metric([outcome], count)
        yield builds

        requests = CounterMetricFamily(
            PREFIX + "source_requests", "Questions to each symbol source, by its answer.", labels=["source", "outcome"]
        )
        for labels, count in now.source_requests.items():
            requests.add_metric(labels, count)
        yield requests
