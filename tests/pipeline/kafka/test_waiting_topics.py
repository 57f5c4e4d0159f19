"""Reading the deferred and overflow topics, and their commits, on a real broker."""

import time

import pytest
from aiokafka import OffsetAndMetadata, TopicPartition

from pipeline.kafka import budget, offsets
from pipeline.kafka.client.consumer import Consumer
from pipeline.terminal import Failure
from tests.support.kafka_backend import TENANT_HEADER, Backend
from tests.support.kafka_pipeline import Symbols, commit, values
from tests.support.kafka_stage import header


@pytest.fixture
def path(topics, new_topic):
    path = topics()
    path.waiting = new_topic()
    return path


def deferring(path, symbols, **changes):
    return path.pipeline(pool=symbols, defer={"kafka": {"topic": path.waiting}, "max_delay": "1h"}, **changes)


def put(path, records, seconds_ago=0, partition=0):
    """A value's first letter is its tenant."""
    since = ("symbolizer.waiting_since", b"%d" % ((time.time() - seconds_ago) * 1000))
    stored = [{"value": one, "headers": [since, (TENANT_HEADER, one[:1])], "partition": partition} for one in records]
    path.kafka.produce(path.waiting, stored, linger_ms=100, max_batch_size=1 << 19)
    return since[1].decode()


def numbered(form, count):
    return [form % number for number in range(count)]


@pytest.mark.parametrize("section", ["defer", "overflow"])
@pytest.mark.parametrize(
    ("settings", "why"),
    [({"cleanup.policy": "compact,delete"}, "is compacted"), ({"retention.ms": 299_000}, "below defer.max_delay")],
)
def test_a_topic_that_would_lose_waiting_records_is_refused(path, new_topic, section, settings, why):
    unfit = new_topic(1, settings)
    sections = {"defer": {"kafka": {"topic": path.waiting}}, section: {"kafka": {"topic": unfit}}}
    with path.pipeline(pool=Symbols(), **sections) as pipeline:
        failure = pipeline.ended.exception(120)
    assert isinstance(failure, Failure)
    assert unfit in str(failure) and why in str(failure)


def test_ready_records_leave_oldest_first_and_each_partition_is_fetched_again_once(path, new_topic, monkeypatch):
    fetches, fetch_at = [], Consumer.fetch_at
    monkeypatch.setattr(Consumer, "fetch_at", lambda *where: fetches.append(where) or fetch_at(*where))
    path.waiting, symbols = new_topic(3), Symbols(b"app")
    for partition in range(3):
        put(path, numbered(b"%d-%%02d app" % partition, 60), partition=partition)
    with deferring(path, symbols) as pipeline:
        pipeline.wait_for(lambda: pipeline.held() == 180, "all of them to wait")
        symbols.supply(b"app")
        found = values(path.outputs(180))
    assert sorted(found, key=lambda value: value[0]) == sorted(found)
    assert len(fetches) <= 6


def test_reading_stops_while_the_list_might_not_fit_and_a_restart_repeats_nothing(path, monkeypatch):
    monkeypatch.setattr(offsets, "LIST_BYTES", 4)
    put(path, records := [b"%02d %b" % (number, b"app" * (number % 2)) for number in range(60)])
    with deferring(path, symbols := Symbols(b"app")) as pipeline:
        pipeline.wait_for(lambda: pipeline.held() == 16, "the window to fill")
        path.produce([b"new"])
        assert len(path.outputs(18)) == 18
    with deferring(path, symbols) as pipeline:
        pipeline.wait_for(lambda: pipeline.held() == 16, "them to wait again")
        symbols.supply(b"app")
        pipeline.wait_for(lambda: path.committed() == 61, "the rest")
    assert sorted(values(path.outputs())) == [*records, b"new"]


def test_a_list_that_the_broker_refuses_is_left_out(path, monkeypatch, caplog):
    monkeypatch.setattr(offsets, "_encode", lambda *_: "r" + "A" * 5000)
    put(path, [b"first", b"second app", b"third"])
    with deferring(path, Symbols(b"app")) as pipeline:
        pipeline.wait_for(lambda: "offset.metadata.max.bytes" in caplog.text and path.committed() == 1, "a commit")
        pipeline.stop()


def test_what_the_last_release_left_is_read_whole(path):
    """Its headers and its note. `python -m tests.faults.fleet --only upgrade` runs that release itself."""
    source = {"topic": b"in", "partition": b"0", "offset": b"7"}
    headers = [("mine", b"1"), *((f"symbolizer.source.{name}", value) for name, value in source.items())]
    waiting = [("symbolizer.waiting_since", b"1798683600000"), ("symbolizer.encoding", b"otlp_proto")]
    path.kafka.produce(path.waiting, [b"done", *[{"value": b"left", "key": b"k", "headers": headers + waiting}] * 2])
    with deferring(path, Symbols()) as pipeline:
        pipeline.wait_for(lambda: path.committed() == 3, "a commit that tells the topic's id")
    where = TopicPartition(path.waiting, 0)
    topic_id, epoch = path.kafka.ask(lambda admin: admin.list_consumer_group_offsets(path.input))[where][1].split()
    commit(path, {where: OffsetAndMetadata(1, f"{topic_id} {epoch}")})
    with deferring(path, Symbols()):
        assert [(one.value, one.key, list(one.headers)) for one in path.outputs(5)[3:]] == [
            (b"left", b"k", headers)
        ] * 2


@pytest.fixture
def refusing(path, monkeypatch):
    """A pipeline whose backend refuses the tenant `a`, and which watches 20 waiting records."""
    monkeypatch.setattr(budget, "MOST_WAITING_RECORDS", 20)
    with Backend(lambda _, body: body) as path.backend:
        path.backend.throttled.add("a")
        yield lambda: path.pipeline(exporters=path.backend.exporters, overflow={"kafka": {"topic": path.waiting}})


def test_a_refused_tenant_is_moved_aside_only_while_it_hides_another(path, refusing):
    since = put(path, refused := numbered(b"a%d", 70), seconds_ago=50)
    with refusing() as pipeline:
        pipeline.wait_for(lambda: pipeline.holds.paused, "the refusal")
        time.sleep(2.5)
        assert path.kafka.end_offsets(path.waiting) == {0: 70}
        put(path, others := numbered(b"b%d", 5))
        pipeline.wait_for(lambda: len(path.backend.taken) == 5, "the other tenant")
        moved = path.kafka.read(path.waiting)[75:]
        assert moved and {header(record, "waiting_since") for record in moved} == {since}
        path.backend.throttled.clear()
        pipeline.wait_for(lambda: path.committed() == path.kafka.end_offsets(path.waiting)[0], "the refused tenant")
    assert sorted(path.backend.taken) == sorted(refused + others)


def test_a_record_that_has_waited_longer_than_the_retention_becomes_a_dead_letter(path, new_topic, refusing):
    path.waiting = new_topic(1, {"retention.ms": 3_600_000})
    put(path, [b"a young"])
    put(path, [b"a old", b"b old"], seconds_ago=3599)
    with refusing() as pipeline:
        [letter] = path.dead_letters(1)
        pipeline.wait_for(lambda: path.backend.taken == [b"b old"], "the tenant that is not refused")
    assert letter.value == b"a old" and "retention" in header(letter, "error")
