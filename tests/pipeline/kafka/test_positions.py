"""Where reading starts and goes on when topics are made again, grow or lose their end. Against a real broker."""

import signal
from contextlib import ExitStack

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions
from aiokafka.protocol.metadata import MetadataRequest_v4

from examples.kafka_cluster import Cluster, eventually
from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.kafka.client import cluster
from pipeline.kafka.client.log_requests import TopicsRequest
from pipeline.kafka.history import read_history
from pipeline.terminal import Failure
from tests.support.kafka_fixtures import need_kafka
from tests.support.kafka_pipeline import Gate, Topics, commit, metric, receiver, values
from tests.support.kafka_stage import Stage

LATEST = receiver(initial_offset="latest")


def numbered(prefix, count):
    return [b"%s-%d" % (prefix, number) for number in range(count)]


def topic_names(kafka):
    return kafka.ask(lambda admin: admin.list_topics())


def delete(kafka, topic):
    kafka.ask(lambda admin: admin.delete_topics([topic]))
    eventually(lambda: topic not in topic_names(kafka), "the topic to go")


def make_again(path, records):
    delete(path.kafka, path.input)
    path.kafka.create_topic(path.input)
    path.produce(records)


def group_offsets(path):
    return path.kafka.ask(lambda admin: admin.list_consumer_group_offsets(path.input))


def test_a_topic_made_again_while_the_stage_is_stopped_is_read_from_its_start(topics, tmp_path):
    """With as many records as the old one, then more, then fewer."""
    path = topics()

    def wait_for(records):
        stage.wait_for(lambda: set(records) <= set(values(path.dead_letters())), records[0])
        stage.wait_for(lambda: path.committed() == len(records), "the commit")

    with Stage(tmp_path / "stage", path.settings(**LATEST)) as stage:
        stage.wait_for(lambda: path.kafka.committed(path.input), "its starting point")
        path.produce(old := numbered(b"old", 5))
        wait_for(old)
        for new in (numbered(b"same", 5), numbered(b"more", 10), numbered(b"fewer", 2)):
            stage.process.send_signal(signal.SIGSTOP)
            make_again(path, new)
            stage.process.send_signal(signal.SIGCONT)
            wait_for(new)
        assert f"{path.input} was deleted and made again" in stage.log
        assert stage.metric("offset_resets_total") == 0


def test_a_deleted_topic_is_waited_for_and_read_from_its_start(topics):
    path = topics()
    with path.pipeline(**LATEST) as pipeline:
        pipeline.wait_for(lambda: path.kafka.committed(path.input), "its starting point")
        delete(path.kafka, path.input)
        pipeline.wait_for(lambda: "no longer exists" in str(pipeline.health.why_not_ready()), "it to notice")
        path.kafka.create_topic(path.input)
        path.produce(numbered(b"new", 3))
        assert values(path.outputs(3)) == numbered(b"new", 3)
        pipeline.wait_for(lambda: not pipeline.health.why_not_ready(), "readiness")


def test_an_old_topics_offset_that_lands_on_the_new_one_is_not_believed(topics, caplog):
    path = topics()
    path.produce(numbered(b"old", 2))
    with path.pipeline() as pipeline:
        pipeline.wait_for(lambda: path.committed() == 2, "the old records")
    late = group_offsets(path)
    make_again(path, numbered(b"new", 4))
    commit(path, late)
    with path.pipeline(**LATEST) as pipeline:
        pipeline.wait_for(lambda: path.committed() == 4, "the new records")
    assert values(path.outputs()) == numbered(b"old", 2) + numbered(b"new", 4)
    assert "belongs to an earlier topic" in caplog.text


@pytest.mark.parametrize("replicas", [0, 1, 2])
def test_latest_skips_the_backlog_but_nothing_in_partitions_added_later(topics, replicas):
    path, gates = topics(partitions=2), [Gate(), Gate()]
    path.produce([{"value": b"backlog", "partition": partition} for partition in range(2)])
    added = [{"value": b"added-%d" % partition, "partition": partition} for partition in (2, 3)]
    with ExitStack() as running:
        for gate in gates[: replicas or 1]:
            pipeline = running.enter_context(path.pipeline(gate, **LATEST))
        pipeline.wait_for(lambda: path.committed() == 2, "the starting points")
        if not replicas:
            pipeline.stop()
        path.kafka.ask(lambda admin: admin.create_partitions({path.input: NewPartitions(4)}))
        eventually(lambda: list(path.kafka.leaders(path.input).values()) == [1] * 4, "the new partitions")
        path.produce(added)
        if not replicas:
            pipeline = running.enter_context(path.pipeline(gates[0], **LATEST))
        pipeline.wait_for(lambda: path.committed() == 4, "the added partitions")
    assert set(gates[0].seen + gates[1].seen) == {b"added-2", b"added-3"}


def test_an_offset_set_past_the_end_replays_nothing(topics, caplog):
    path, resets = topics(), metric("offset_resets_total")
    path.produce(numbered(b"old", 3))
    commit(path, {TopicPartition(path.input, 0): 1000})
    with path.pipeline() as pipeline:
        pipeline.wait_for(lambda: path.committed() == 3, "a commit at the end")
        path.produce([b"new"])
        pipeline.wait_for(lambda: path.committed() == 4, "the new record")
    assert values(path.outputs()) == [b"new"]
    assert "past the end" in caplog.text
    assert metric("offset_resets_total") == resets


def test_without_topic_ids_an_offset_past_the_end_may_mean_a_new_topic(topics, monkeypatch):
    monkeypatch.setattr(TopicsRequest, "_CLASSES", (MetadataRequest_v4,))  # as with a broker before 2.8
    path = topics()
    path.produce(numbered(b"new", 3))
    commit(path, {TopicPartition(path.input, 0): 1000})
    with path.pipeline():
        assert values(path.outputs(3)) == numbered(b"new", 3)


@pytest.fixture(scope="module")
def own_kafka():
    """A broker that may be killed, and that creates any topic it is asked about, as Kafka does by default."""
    need_kafka()
    with Cluster(properties={"auto.create.topics.enable": "true"}) as kafka:
        yield kafka


@pytest.fixture
def own_path(own_kafka, tmp_path):
    names = (f"{tmp_path.name}-{role}" for role in ("in", "out", "dead"))
    return Topics(own_kafka, lambda *_: own_kafka.create_topic(next(names)), tmp_path)


def test_a_log_that_lost_its_end_is_read_from_where_it_was_cut(own_kafka, own_path):
    """In one partition it is still shorter than our offset, and in the other it has grown past that."""
    path, data = own_path, own_kafka.brokers[0].directory / "data"
    path.input = own_kafka.create_topic("cut", 2)

    def produce(partition, records):
        path.produce([{"value": value, "partition": partition} for value in records])

    for partition in range(2):
        produce(partition, numbered(b"kept", 3))
    flushed = {segment: segment.read_bytes() for segment in data.glob(f"{path.input}-?/*.log")}
    for partition in range(2):
        produce(partition, numbered(b"cut", 5))
    with path.pipeline() as pipeline:
        pipeline.wait_for(lambda: path.committed() == 16, "all of the old log")
    own_kafka.stop()
    for segment, content in flushed.items():
        segment.write_bytes(content)  # as a power cut leaves it
    own_kafka.start()
    produce(0, shorter := numbered(b"shorter", 2))
    produce(1, longer := numbered(b"longer", 9))
    with path.pipeline() as pipeline:
        pipeline.wait_for(lambda: own_kafka.committed(path.input) == {0: 5, 1: 12}, "the ends of the new logs")
    assert sorted(values(path.outputs())[16:]) == longer + shorter


async def test_reading_never_creates_a_topic(own_kafka, own_path, monkeypatch):
    path, config = own_path, KafkaReceiverConfig(brokers=own_kafka.addresses)
    with pytest.raises(Failure, match="does not exist"):
        await anext(read_history(config, "misspelt"))
    with path.pipeline(**receiver(profiles={"topics": ["misspelt"]})) as pipeline:
        assert "does not exist" in str(pipeline.ended.exception(120))

    with path.pipeline(**receiver(metadata={"refresh_interval": "100ms"})) as pipeline:
        pipeline.wait_for(lambda: own_kafka.committed(path.input), "its starting point")
        own_kafka.ask(lambda admin: admin.delete_topics([path.input]))
        pipeline.wait_for(lambda: "no longer exists" in str(pipeline.health.why_not_ready()), "it to notice")

    async def found(*_):
        """As when the topic is deleted just after it was found."""

    monkeypatch.setattr(cluster.Cluster, "find_topics", found)
    with pytest.raises(Failure, match="no longer exists"):
        await anext(read_history(config, path.input))
    assert not {"misspelt", path.input} & set(topic_names(own_kafka))
