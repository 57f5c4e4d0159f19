"""Errors that a broker gives the reading side. Each is named, and none is retried at full speed."""

import time

import pytest
from aiokafka import errors
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.group import HeartbeatRequest

from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.kafka import history
from pipeline.kafka.client.consumer import Consumer
from pipeline.terminal import Failure
from tests.support.kafka_fetch_proxy import FetchProxy, partition_fails, request_fails
from tests.support.kafka_pipeline import metric, receiver, values


@pytest.fixture
def proxy(kafka):
    with FetchProxy(kafka) as proxy:
        yield proxy


@pytest.mark.parametrize(
    ("failure", "name"),
    [
        (partition_fails(56), "error code 56, KAFKA_STORAGE_ERROR"),
        (partition_fails(6), "error code 6, NOT_LEADER_FOR_PARTITION"),
        (partition_fails(999), "error code 999"),
        (request_fails(70), "error code 70, FETCH_SESSION_ID_NOT_FOUND"),
    ],
)
def test_a_fetch_that_keeps_failing_is_named_and_slowed_and_loses_nothing(topics, proxy, caplog, failure, name):
    path, proxy.change, started = topics(), failure, time.monotonic()
    path.produce([b"value"])
    with path.pipeline(**receiver(brokers=proxy.addresses)) as pipeline:
        pipeline.wait_for(lambda: name in pipeline.health.why_not_ready().get("receiver", ""), "the error's name")
        assert proxy.changes < 10 * (time.monotonic() - started)
        rebalances, proxy.change = metric("rebalances_total"), None
        assert values(path.outputs(1)) == [b"value"]
        pipeline.wait_for(lambda: not pipeline.health.why_not_ready(), "readiness")
    assert metric("rebalances_total") == rebalances
    assert f"{path.input}/0 with {name}" in caplog.text


def test_a_failing_partition_holds_up_no_other(topics, proxy):
    path, proxy.change = topics(partitions=2), partition_fails(56)
    path.produce([{"value": b"%d" % partition, "partition": partition} for partition in range(2)])
    with path.pipeline(**receiver(brokers=proxy.addresses)):
        assert values(path.outputs(1)) == [b"1"]


async def test_a_replay_names_the_error_that_it_gives_up_on(kafka, new_topic, proxy, monkeypatch):
    monkeypatch.setattr(history, "PATIENCE_SECONDS", 0)
    topic, proxy.change = new_topic(), partition_fails(56)
    kafka.produce(topic, [b"value"])
    next_record = Consumer.next_record

    async def once_a_fetch_has_failed(consumer, timeout_ms):
        while proxy.changes < 2:
            await next_record(consumer, timeout_ms)

    monkeypatch.setattr(Consumer, "next_record", once_a_fetch_has_failed)
    with pytest.raises(Failure, match="KAFKA_STORAGE_ERROR"):
        await anext(history.read_history(KafkaReceiverConfig(brokers=proxy.addresses), topic))


@pytest.mark.parametrize(
    ("request_type", "code", "name"),
    [
        (HeartbeatRequest, 999, "HeartbeatRequest with error code 999"),
        (HeartbeatRequest, errors.PolicyViolationError.errno, "PolicyViolationError"),
        (OffsetCommitRequest, 999, "OffsetCommitRequest with error code 999"),
    ],
)
def test_an_unexpected_error_of_the_group_is_named(topics, proxy, caplog, request_type, code, name):
    path, proxy.next_errors[request_type.API_KEY] = topics(), code
    path.produce([b"value"])
    with path.pipeline(**receiver(brokers=proxy.addresses)) as pipeline:
        pipeline.wait_for(lambda: name in caplog.text and path.committed() == 1, "the error's name, and a commit")


def test_a_commit_that_fails_is_logged_and_made_again(topics, monkeypatch, caplog):
    commit = Consumer.commit

    async def fail_once(consumer, offsets):
        if not any(entry.offset for entry in offsets.values()):
            return await commit(consumer, offsets)
        monkeypatch.undo()
        raise errors.RequestTimedOutError

    monkeypatch.setattr(Consumer, "commit", fail_once)
    path = topics()
    path.produce([b"value"])
    with path.pipeline() as pipeline:
        pipeline.wait_for(lambda: path.committed() == 1, "the commit")
    assert "Cannot commit offsets (no answer in time)" in caplog.text
