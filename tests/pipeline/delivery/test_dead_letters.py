"""What becomes of records that cannot be named, between real topics."""

import os

import pytest
from aiokafka.protocol.produce import ProduceRequest

from examples.kafka_cluster import run
from pipeline.config.kafka import KafkaReceiverConfig
from pipeline.config.kafka_client import KafkaClientConfig
from pipeline.delivery.interfaces import Record, Refused
from pipeline.kafka.client.batches import pack
from pipeline.kafka.client.cluster import Cluster
from pipeline.kafka.history import read_history
from pipeline.run import open_delivery
from pipeline.telemetry.health import Health
from pipeline.telemetry.metrics import REGISTRY
from pipeline.terminal import Failure
from stages.errors import MalformedBatch
from tests.support.batches import field_header
from tests.support.kafka_pipeline import PlainRewriter, config_from
from tests.support.kafka_stage import header


class Picky(PlainRewriter):
    async def change(self, message):
        if message.startswith(b"bad"):
            raise MalformedBatch("it is bad")
        if message == b"crash":
            raise ZeroDivisionError
        return message


def finish(path, count, **settings):
    with path.pipeline(Picky(), **settings) as pipeline:
        pipeline.wait_for(lambda: path.committed() == count, "every record")
        pipeline.stop()


def produce_what_aiokafka_cannot(path, record):
    request = ProduceRequest(None, -1, 30_000, [(path.input, [(0, pack([record], "none").stamped(-1, -1, -1))])])
    run(Cluster(KafkaClientConfig(brokers=path.kafka.addresses)).ask(request))


def test_dead_letters_keep_everything_and_gain_the_reason(topics):
    path = topics()
    headers = [("tenant", b"a"), ("symbolizer.error", b"an earlier pass's")]
    values = [b"bad", b"crash", None, b"x" * 2001, b"", b"sound"]
    path.produce([{"value": value, "key": b"key", "headers": headers} for value in values])
    produce_what_aiokafka_cannot(path, Record(None))
    finish(path, 7, limits={"max_record_bytes": 2000})
    *letters, keyless = path.dead_letters()
    assert [(letter.value, letter.key, letter.headers[0], len(letter.headers)) for letter in letters] == [
        (value, b"key", headers[0], 5) for value in values[:4]
    ]
    assert [(header(letter, "source.offset"), header(letter, "error")) for letter in letters] == [
        ("0", "it is bad"),
        ("1", "it made otlp-symbolizer fail with ZeroDivisionError"),
        ("2", "its value is null"),
        ("3", "it is larger than limits.max_record_bytes (2000 bytes)"),
    ]
    assert (keyless.key, keyless.value) == (None, None)
    assert [(output.value, header(output, "error")) for output in path.outputs()] == [(b"", None), (b"sound", None)]


def test_without_a_dead_letter_topic_they_pass_unchanged_in_order_and_are_counted(topics):
    def unchanged():
        return REGISTRY.get_sample_value("otlp_symbolizer_delivered_records_total", {"outcome": "unchanged"})

    path, values, before = topics(), [b"sound", b"bad", None, b"crash", b"sound too"], unchanged()
    path.produce([{"value": value, "key": b"key"} for value in values])
    finish(path, 5, dead_letter=None)
    assert [output.value for output in path.outputs()] == values
    assert unchanged() == before + 3


async def test_a_sender_is_refused_for_its_own_fault_and_not_for_ours(topics, tmp_path):
    path = topics()
    async with open_delivery(config_from(tmp_path, path.settings(dead_letter=None)), Picky(), Health()) as deliver:
        await deliver(Record(b"crash"))
        with pytest.raises(Refused, match="it is bad"):
            await deliver(Record(b"bad"))
    assert [output.value for output in path.outputs()] == [b"crash"]


def test_a_batch_that_expands_too_far_is_set_aside_whole(topics):
    path = topics()
    path.produce([bytes(8 << 20), b"sound"], compression_type="zstd")
    finish(path, 2, limits={"max_decompressed_bytes": "1MiB"})
    [letter] = path.dead_letters()
    assert "limits.max_decompressed_bytes (1048576 bytes)" in header(letter, "error")
    assert len(letter.value) < 10_000
    assert [output.value for output in path.outputs()] == [b"sound"]


def nested(lists):
    """A resource attribute that is a list in a list, and so on."""
    message = b""
    for number in (1, 5) * lists + (2, 1, 1, 1):
        message = field_header(number, len(message)) + message
    return message


def test_nesting_is_refused_beyond_its_limit(topics):
    path = topics()
    path.produce([nested(48), nested(49), nested(20_000)])
    finish(path, 3)
    assert [output.value for output in path.outputs()] == [nested(48)]
    assert [header(letter, "error") for letter in path.dead_letters()] == [
        "its attributes are nested more than 100 messages deep"
    ] * 2


async def test_a_header_name_that_is_not_utf8_passes(topics):
    path = topics()
    produce_what_aiokafka_cannot(path, Record(b"sound", None, (("\udcff", b"value"),)))
    finish(path, 1)
    [output] = [each async for each in read_history(KafkaReceiverConfig(brokers=path.kafka.addresses), path.output)]
    assert output.headers[0] == ("\udcff", b"value")


def test_a_long_run_stops_the_stage_and_scattered_ones_do_not(topics):
    path = topics()
    path.produce([b"bad", b"bad", b"bad", b"sound"] * 5 + [b"bad"] * 10 + [b"sound"])
    with path.pipeline(Picky(), dead_letter={"max_consecutive": 3}) as pipeline:
        failure = pipeline.ended.exception(120)
    assert isinstance(failure, Failure)
    assert "3 dead letters in a row" in str(failure)
    assert (path.committed(), len(path.dead_letters()), len(path.outputs())) == (23, 18, 5)


@pytest.mark.parametrize("dead_letter", [{}, None])
def test_a_record_that_nothing_takes_stops_the_stage_and_stays_uncommitted(topics, dead_letter):
    small = {"max.message.bytes": 2000}
    path = topics(output=small, dead=small)
    path.produce([b"sound", os.urandom(5000), b"after"])
    with path.pipeline(dead_letter=dead_letter) as pipeline:
        failure = pipeline.ended.exception(120)
    assert isinstance(failure, Failure)
    assert f"{path.input} partition 0 offset 1" in str(failure)
    assert "max.message.bytes" in str(failure)
    assert (path.committed(), [output.value for output in path.outputs()]) == (1, [b"sound"])
