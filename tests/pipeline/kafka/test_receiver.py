"""Commits, rebalances and backpressure, against a real broker."""

import asyncio
import time
from concurrent.futures import FIRST_COMPLETED, wait

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import GroupLoadInProgressError

from examples.kafka_cluster import run
from pipeline.kafka import watchdog
from pipeline.kafka.client.consumer import Consumer, ignore_abandoned_requests
from pipeline.terminal import Failure
from tests.support.kafka_backend import Backend
from tests.support.kafka_pipeline import Gate, metric, receiver, values


def test_a_slow_record_holds_back_its_partitions_output_and_commit_and_no_other(topics):
    path, gate = topics(partitions=2), Gate(b"slow")
    path.produce([{"value": value, "partition": 0} for value in (b"first", b"slow", b"third")])
    with path.pipeline(gate) as pipeline:
        pipeline.wait_for(lambda: b"third" in gate.seen, "the third to be rewritten meanwhile")
        path.produce([{"value": b"other", "partition": 1}])
        pipeline.wait_for(lambda: path.kafka.committed(path.input) == {0: 1, 1: 1}, "a commit up to the slow one")
        assert values(path.outputs()) == [b"first", b"other"]
        gate.held.clear()
        pipeline.wait_for(lambda: path.committed() == 4, "the rest")
    assert values(path.outputs()) == [b"first", b"slow", b"third", b"other"]


def test_stopping_drains_and_commits_what_finishes_in_time(topics):
    path, gate = topics(), Gate(b"late", b"never")
    path.produce([b"late", b"never"])
    with path.pipeline(gate, limits={"drain_timeout": "3s"}, **receiver(autocommit={"interval": "1h"})) as pipeline:
        pipeline.wait_for(lambda: len(gate.seen) == 2, "both to be in flight")
        gate.held.remove(b"late")
        pipeline.stop()
    assert (values(path.outputs()), path.committed()) == ([b"late"], 1)


def test_no_record_sets_out_so_late_in_a_drain_that_it_would_be_cut_off(topics):
    path = topics()
    path.produce([b"%d" % number for number in range(200)])
    with Backend(lambda _, body: body) as backend:
        backend.delay = 0.2
        with path.pipeline(exporters=backend.exporters, limits={"drain_timeout": "6s"}) as pipeline:
            pipeline.wait_for(lambda: backend.taken, "the first record")
            pipeline.stop()
    assert len(backend.taken) == path.committed() < 200


def test_a_full_budget_pauses_the_reading_and_keeps_membership_and_lag(topics):
    records = [b"%04d" % number * 25_000 for number in range(40)]
    path, gate = topics(), Gate(records[0])
    path.produce(records[:30])
    with path.pipeline(gate, limits={"max_in_flight_bytes": 500_000}, **receiver(session_timeout="5s")) as pipeline:
        pipeline.wait_for(lambda: len(gate.seen) == 5, "the budget to fill")
        rebalances = metric("rebalances_total")
        path.produce(records[30:])
        pipeline.wait_for(lambda: metric("consumer_lag_records", topic=path.input, partition="0") == 40, "the lag")
        assert len(gate.seen) == 5
        assert not pipeline.health.why_not_ready()
        gate.held.clear()
        assert values(path.outputs(40)) == records
        assert metric("rebalances_total") == rebalances


def test_records_abandoned_in_a_rebalance_arrive_once_and_in_order(topics):
    records = [{"value": b"%d-%d" % (p, n), "partition": p} for p in range(2) for n in range(5)]
    path, first, second = topics(partitions=2), Gate(b"0-2", b"1-2"), Gate()
    path.produce(records)
    settings = {"limits": {"drain_timeout": "200ms"}}
    with path.pipeline(first, **settings) as pipeline:
        pipeline.wait_for(lambda: path.committed() == 4 and len(first.seen) == 10, "records in flight")
        with path.pipeline(second, **settings):
            pipeline.wait_for(lambda: path.committed() == 7, "the newcomer to finish its partition")
            first.held.clear()
            pipeline.wait_for(lambda: path.committed() == 10, "the rest")
    assert values(path.outputs()) == [record["value"] for record in records]


def test_aborted_writes_stay_out_and_the_commit_passes_their_markers(topics):
    path = topics()

    async def transact():
        async with AIOKafkaProducer(bootstrap_servers=path.kafka.bootstrap, transactional_id=path.input) as producer:
            for value, end in ((b"aborted", producer.abort_transaction), (b"kept", producer.commit_transaction)):
                await producer.begin_transaction()
                await producer.send_and_wait(path.input, value)
                await end()

    run(transact())
    with path.pipeline() as pipeline:
        pipeline.wait_for(lambda: path.committed() == 4, "a commit at the end of the topic")
    assert values(path.outputs()) == [b"kept"]


def test_latest_is_only_for_a_new_group_and_expired_records_are_counted(topics, caplog):
    path, settings = topics(), receiver(initial_offset="latest")
    path.produce([b"old"])
    with path.pipeline(**settings) as pipeline:
        pipeline.wait_for(lambda: path.committed() == 1, "its starting point to be committed")
    path.produce([b"expired", b"kept"])
    path.kafka.ask(lambda admin: admin.delete_records({TopicPartition(path.input, 0): RecordsToDelete(2)}))
    resets = metric("offset_resets_total")
    with path.pipeline(**settings):
        assert values(path.outputs(1)) == [b"kept"]
    assert metric("offset_resets_total") == resets + 1
    assert "no longer has the next records" in caplog.text


@pytest.mark.parametrize("mishap", ["its fetcher dies", "it falls silent"])
def test_a_consumer_that_stops_working_is_replaced(topics, monkeypatch, mishap):
    monkeypatch.setattr(watchdog, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(watchdog, "PATIENCE_SECONDS", 3 if mishap == "it falls silent" else 1000)
    start, consumers = Consumer.start, []

    async def start_broken(consumer):
        await start(consumer)
        consumers.append(consumer)
        if len(consumers) == 1:
            consumer._fetcher._get_actions_per_node = lambda _: ([], {}, 1, False, []) if "silent" in mishap else 1 / 0

    monkeypatch.setattr(Consumer, "start", start_broken)
    path = topics()
    path.produce([b"value"])
    with path.pipeline():
        assert values(path.outputs(1)) == [b"value"]
    assert len(consumers) > 1


def test_two_replicas_with_one_static_id_do_not_fight_for_ever(topics):
    path, settings = topics(), receiver(group_instance_id="same")
    with path.pipeline(**settings) as one, path.pipeline(**settings) as other:
        ended, _ = wait([one.ended, other.ended], 120, FIRST_COMPLETED)
    with pytest.raises(Failure, match="group_instance_id"):
        ended.pop().result()


@pytest.mark.parametrize("strategy", ["range", "sticky"])
def test_the_other_ways_of_sharing_partitions(topics, strategy):
    path = topics()
    path.produce([b"value"])
    with path.pipeline(**receiver(group_rebalance_strategies=[strategy])):
        assert values(path.outputs(1)) == [b"value"]
        [response] = path.kafka.ask(lambda admin: admin.describe_consumer_groups([path.input]))
    assert strategy in response.groups[0]


async def test_the_late_failure_of_an_abandoned_request_is_no_crash_but_any_other_is(caplog):
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(ignore_abandoned_requests)
    for error in (GroupLoadInProgressError(), ZeroDivisionError()):
        loop.create_future().set_exception(error)
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


def test_outputs_are_stamped_with_the_present_time(topics):
    path, started = topics(), time.time()
    path.produce([{"value": b"old", "timestamp_ms": round(started - 86_400) * 1000}])
    with path.pipeline():
        assert path.outputs(1)[0].timestamp / 1000 >= started - 1
