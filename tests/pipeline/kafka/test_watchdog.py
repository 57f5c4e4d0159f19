"""How long the watchdog bears with a consumer that is out of its group."""

from unittest.mock import Mock

import pytest
from aiokafka.errors import KafkaTimeoutError

from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.kafka import watchdog
from pipeline.telemetry.health import Health


def test_a_rebalance_may_take_as_long_as_a_drain(monkeypatch):
    monkeypatch.setattr(watchdog, "time", clock := Mock(monotonic=lambda: 0))
    watching = watchdog.Watchdog(Mock(has_coordinator=True), KafkaReceiverConfig(), 600, Health(), "receiver")
    watching.assigned([])
    watching.revoked()
    clock.monotonic = lambda: 600 + watchdog.PATIENCE_SECONDS
    watching.check(paused=())
    clock.monotonic = lambda: 601 + watchdog.PATIENCE_SECONDS
    with pytest.raises(KafkaTimeoutError):
        watching.check(paused=())
