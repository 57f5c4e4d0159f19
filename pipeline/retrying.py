"""How long an exporter waits between tries."""

import random
from collections.abc import Iterator

from pipeline.config.kafka import ProducerRetryConfig
from pipeline.config.otlp import RetryConfig


def retry_delays(first: float, config: ProducerRetryConfig | RetryConfig) -> Iterator[float]:
    interval = first
    while True:
        yield interval * (1 + config.randomization_factor * random.uniform(-1, 1))
        interval = min(interval * config.multiplier, config.max_interval)
