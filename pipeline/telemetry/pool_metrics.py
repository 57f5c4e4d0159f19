"""The pool's own statistics, read when Prometheus asks."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pipeline.telemetry.metrics import PREFIX
from symbolizer.pool import Pool


class PoolCollector(Collector):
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
