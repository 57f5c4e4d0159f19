"""Every metric that the pipeline updates as it works. No label may grow with the number of executables."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

PREFIX = "otlp_symbolizer_"
REGISTRY = CollectorRegistry()
disable_created_metrics()  # type: ignore[no-untyped-call]


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(PREFIX + name, meaning, labels, registry=REGISTRY)


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(PREFIX + name, meaning, labels, registry=REGISTRY)


RECEIVED_RECORDS = _counter("received_records_total", "Records taken from the receiver.")
RECEIVED_BYTES = _counter("received_bytes_total", "Bytes of those records, uncompressed.")
DELIVERED_RECORDS = _counter(
    "delivered_records_total", "Input records acknowledged, by what became of them.", "outcome"
)
SENT_BYTES = _counter("sent_bytes_total", "Bytes that the exporter acknowledged, uncompressed.")
EXPORT_RETRIES = _counter("export_retries_total", "Sends that failed and were tried again.")
REJECTED_PROFILES = _counter("rejected_profiles_total", "Profiles that a backend rejected in a partial success.")
IN_FLIGHT_BYTES = _gauge("in_flight_bytes", "Bytes received and not yet acknowledged.")
REFUSED_REQUESTS = _counter(
    "refused_requests_total", "Requests that the OTLP receiver did not acknowledge, by its answer.", "reason"
)

CONSUMER_LAG = _gauge(
    "consumer_lag_records", "Records not yet finished in an assigned partition.", "topic", "partition"
)
REBALANCES = _counter("rebalances_total", "Partition assignments received from the consumer group.")
OFFSET_RESETS = _counter("offset_resets_total", "Times that Kafka had deleted records before they were read.")

STAGE_SECONDS = Histogram(
    PREFIX + "stage_duration_seconds",
    "Time that one batch spent in a stage.",
    ["stage"],
    buckets=(0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30, 120),
    registry=REGISTRY,
)
FRAMES = _counter(
    "frames_total", "Native and Go locations, once in each batch, by what became of them.", "outcome", "reason"
)
UNSUPPORTED_BATCHES = _counter("unsupported_batches_total", "Batches passed on unchanged as unsupported_revision.")

# A series that first appears at 1 shows no increase, so those that alerts watch start at 0.
for outcome in ("enriched", "split", "unnamed", "unchanged", "dead_letter"):
    DELIVERED_RECORDS.labels(outcome)
