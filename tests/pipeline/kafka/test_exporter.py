import asyncio
import os
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from aiokafka.errors import RequestTimedOutError
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.produce import ProduceRequest

from examples.kafka_cluster import eventually
from pipeline.config.kafka import KafkaExporterConfig
from pipeline.delivery.interfaces import Origin, Record, Refused, TooLarge
from pipeline.kafka import exporter as exporter_module
from pipeline.kafka.client.cluster import Cluster, Unreachable
from pipeline.kafka.exporter import KafkaExporter
from pipeline.telemetry.health import Health
from pipeline.terminal import Failure


@asynccontextmanager
async def exporting(kafka, topic, **producer):
    config = KafkaExporterConfig(brokers=kafka.addresses, profiles={"topic": topic}, producer=producer)
    exporter = KafkaExporter(config, Health())
    await exporter.start()
    try:
        yield exporter
    finally:
        await exporter.close()


def values(kafka, topic):
    return [record.value for record in kafka.read(topic)]


def lose_one_answer(exporter, afterwards=None):
    """The next batch is written, and we never hear of it. `afterwards` is the error code for its second try."""
    client = exporter._output.client
    send, tries = client.send, []

    async def flaky(node, request, **options):
        answer = await send(node, request, **options)
        if isinstance(request, ProduceRequest):
            tries.append(request)
            if len(tries) == 1:
                raise RequestTimedOutError
            if len(tries) == 2 and afterwards:
                answer.topics = [("topic", [(0, afterwards)])]
        return answer

    client.send = flaky


@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
async def test_the_broker_takes_each_codec(kafka, new_topic, demo_batches, compression):
    topic = new_topic()
    async with exporting(kafka, topic, compression=compression) as exporter:
        await asyncio.gather(*(exporter.send(Record(batch)) for batch in demo_batches))
    assert values(kafka, topic) == demo_batches


async def test_a_refused_record_harms_neither_its_neighbours_nor_later_ones(kafka, new_topic):
    topic = new_topic(configs={"cleanup.policy": "compact"})
    async with exporting(kafka, topic) as exporter:
        await exporter.send(Record(b"before", b"k0"))
        shared = Record(b"left", b"k1"), Record(b"no key"), Record(b"right", b"k2")
        results = await asyncio.gather(*map(exporter.send, shared), return_exceptions=True)
        await exporter.send(Record(b"after", b"k3"))
    assert [isinstance(result, Refused) for result in results] == [False, True, False]
    assert values(kafka, topic) == [b"before", b"left", b"right", b"after"]


async def test_a_record_that_the_broker_finds_too_large_does_not_break_the_producer(kafka, new_topic):
    # The broker stores this topic uncompressed, so only it knows the size that counts.
    topic = new_topic(configs={"max.message.bytes": 5000, "compression.type": "uncompressed"})
    async with exporting(kafka, topic) as exporter:
        await exporter.send(Record(b"before"))
        with pytest.raises(TooLarge, match="refused it as larger"):
            await exporter.send(Record(bytes(50_000)))
        order = Mock()
        await exporter.send(Record(b"after"), order)
        order.queued.assert_not_called()  # the next refusal must find the later records still waiting
    assert values(kafka, topic) == [b"before", b"after"]


async def test_a_lost_answer_makes_no_duplicate(kafka, new_topic):
    topic = new_topic()
    async with exporting(kafka, topic) as exporter:
        lose_one_answer(exporter)
        await exporter.send(Record(b"once"))
    assert values(kafka, topic) == [b"once"]


async def test_the_record_after_one_that_was_written_and_then_refused_is_not_taken_for_it(kafka, new_topic):
    topic = new_topic()
    async with exporting(kafka, topic) as exporter:
        lose_one_answer(exporter, afterwards=10)
        with pytest.raises(TooLarge):
            await exporter.send(Record(b"written"))
        await exporter.send(Record(b"next"))
    assert values(kafka, topic) == [b"written", b"next"]


@pytest.mark.parametrize("error", [Failure("the login was refused"), RuntimeError("a bug")])
async def test_the_record_after_one_whose_fate_is_unknown_is_not_taken_for_it(kafka, new_topic, error):
    async def fail():
        raise error

    topic = new_topic()
    async with exporting(kafka, topic) as exporter:
        await exporter.send(Record(b"first"))
        lose_one_answer(exporter)
        exporter._output.refresh = fail
        with pytest.raises(type(error)):
            await exporter.send(Record(b"written"))
        await exporter.send(Record(b"next"))
    assert values(kafka, topic) == [b"first", b"written", b"next"]


async def test_the_record_after_one_that_was_cancelled_on_its_way_is_not_taken_for_it(kafka, new_topic):
    async def cancel():
        enqueued.cancel()

    topic = new_topic()
    async with exporting(kafka, topic) as exporter:
        await exporter.send(Record(b"first"))
        lose_one_answer(exporter)
        exporter._output.refresh = cancel
        enqueued = asyncio.create_task(exporter.send(Record(b"written")))
        await asyncio.wait([enqueued])
        await exporter.send(Record(b"next"))
    assert values(kafka, topic) == [b"first", b"written", b"next"]


@pytest.mark.parametrize(
    ("code", "words"), [(9999, "error code 9999"), (19, "NOT_ENOUGH_REPLICAS"), (76, "producer.compression")]
)
async def test_an_error_that_lasts_is_named_until_it_ends(kafka, new_topic, caplog, code, words):
    async def refuse(node, request):
        if isinstance(request, ProduceRequest):
            return SimpleNamespace(topics=[(topic, [(0, code)])])
        return await send(node, request)

    topic = new_topic()
    async with exporting(kafka, topic) as exporter:
        await exporter.send(Record(b"first"))
        client, health = exporter._output.client, exporter._output.health
        send, client.send = client.send, refuse
        enqueued = asyncio.create_task(exporter.send(Record(b"patient")))
        [why] = (await asyncio.to_thread(eventually, health.why_not_ready, "an alarm")).values()
        assert words in why and why in caplog.text
        client.send = send
        await enqueued
        assert not health.why_not_ready()
    assert values(kafka, topic) == [b"first", b"patient"]


async def test_a_broker_that_hangs_up_when_asked_for_the_limit_is_written_to(kafka, new_topic, caplog, monkeypatch):
    async def hang_up(cluster, request, ask=Cluster.ask):
        if isinstance(request, DescribeConfigsRequest):
            raise Unreachable("it closed the connection")
        return await ask(cluster, request)

    monkeypatch.setattr(Cluster, "ask", hang_up)
    topic = new_topic()
    async with asyncio.timeout(30), exporting(kafka, topic) as exporter:
        await exporter.send(Record(b"sound"))
    assert f"size limit of the topic {topic}" in caplog.text and "it closed the connection" in caplog.text


@pytest.mark.parametrize(
    ("changes", "codec"),
    [
        ({"exporters": {"kafka": {"producer": {"compression": "gzip"}}}}, "gzip"),
        ({"dead_letter": {"kafka": {"producer": {"compression": "lz4"}}}}, "lz4"),
    ],
)
def test_dead_letters_are_stored_in_the_configured_codec(kafka, topics, changes, codec):
    path = topics()
    path.produce([{"key": b"null" * 1000}])
    with path.pipeline(**changes) as pipeline:
        pipeline.wait_for(path.dead_letters, "the dead letter")
    [segment] = (kafka.brokers[0].directory / "data" / f"{path.dead}-0").glob("*.log")
    attributes = segment.read_bytes()[22]
    assert ["none", "gzip", "snappy", "lz4", "zstd"][attributes & 7] == codec


async def test_a_broker_that_has_lost_count_of_us_is_met_anew(kafka, new_topic):
    topic = new_topic()
    async with exporting(kafka, topic) as exporter:
        await exporter.send(Record(b"first"))
        exporter._writers[0]._sequence += 5
        await exporter.send(Record(b"second"))
    assert values(kafka, topic) == [b"first", b"second"]


async def test_the_limit_counts_compressed_bytes_and_follows_the_topics(kafka, new_topic, caplog, monkeypatch):
    monkeypatch.setattr(exporter_module, "LIMIT_REFRESH_SECONDS", 0.1)
    topic, noise = new_topic(configs={"max.message.bytes": 5000}), Record(os.urandom(6000))
    async with exporting(kafka, topic) as exporter:
        assert "takes at most 5000 bytes" in caplog.text
        await exporter.send(Record(bytes(500_000)))
        with pytest.raises(TooLarge, match=r"max.message.bytes of the topic .* \(5000 bytes\)"):
            await exporter.prepare(noise)
        kafka.set_topic_configs(topic, {"max.message.bytes": 9000})
        async with asyncio.timeout(60):
            while exporter._output.max_bytes != 9000:
                await asyncio.sleep(0.05)
        await exporter.send(noise)


async def test_partitions_follow_the_input_and_else_the_key_as_in_kafkas_own_clients(kafka, new_topic):
    topic, twin = new_topic(3), new_topic(3)
    keys = [b"key %d" % number for number in range(8)]
    async with exporting(kafka, topic) as exporter:
        await asyncio.gather(*(exporter.send(Record(b"keyed", key)) for key in keys))
        await asyncio.gather(*(exporter.send(Record(b"placed", key, (), Origin("in", 4, 0))) for key in keys))
    theirs = kafka.produce(twin, [{"key": key, "value": b""} for key in keys])
    written = kafka.read(topic)
    assert {each.key: each.partition for each in written if each.value == b"keyed"} == {
        key: sent.partition for key, sent in zip(keys, theirs, strict=True)
    }
    assert {each.partition for each in written if each.value == b"placed"} == {1}


async def test_a_cancelled_record_that_has_not_left_never_does(kafka, new_topic):
    topic = new_topic()
    async with exporting(kafka, topic) as exporter:
        recalled = asyncio.create_task(exporter.send(Record(b"recalled"), Mock(queued=lambda: recalled.cancel())))
        await asyncio.wait([recalled])
        await exporter.send(Record(None))
    assert values(kafka, topic) == [None]


async def test_a_prepared_part_is_compressed_once_and_does_not_linger(kafka, new_topic, monkeypatch):
    topic, part = new_topic(), Record(bytes(500_000))
    async with exporting(kafka, topic, max_message_bytes=5000, linger="1h") as exporter, asyncio.timeout(60):
        monkeypatch.setattr(exporter._output, "pack", pack := Mock(wraps=exporter._output.pack))
        send = await exporter.prepare(part)
        await asyncio.sleep(0)  # the writer is idle from now on
        await send(None)
    assert pack.call_count == 1
    assert values(kafka, topic) == [part.value]
