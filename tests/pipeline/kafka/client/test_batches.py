"""Our record batches against aiokafka's, in both directions."""

import tracemalloc

import cramjam
import pytest
from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from hypothesis import given
from hypothesis import strategies as st

from pipeline.delivery.interfaces import Record
from pipeline.kafka.client.batches import HEADER_BYTES, FetchedBatches, Payload, pack, size_bound
from pipeline.kafka.client.codecs import CODECS, decompress

maybe_bytes = st.none() | st.binary() | st.binary(max_size=8).map(lambda piece: piece * 5000)
headers = st.lists(st.tuples(st.text(), maybe_bytes), max_size=3).map(tuple)
records = st.lists(st.builds(Record, maybe_bytes, maybe_bytes, headers), min_size=1, max_size=4)
codecs = st.sampled_from(CODECS)


def ours(written, codec="none"):
    return pack(written, codec).stamped(7, 0, 0)


def read(data, max_bytes=1 << 24):
    batches, found = FetchedBatches(data, max_bytes), []
    while batches.has_next():
        found += batches.next_batch()
    return found


def as_records(fetched):
    return [Record(each.value, each.key, tuple(each.headers)) for each in fetched]


@given(records, codecs)
def test_aiokafka_reads_what_we_write(written, codec):
    data = ours(written, codec)
    batch = MemoryRecords(data).next_batch()
    assert batch.validate_crc()
    assert as_records(batch) == written
    assert len(data) <= HEADER_BYTES + sum(map(size_bound, written))


@given(records, codecs)
def test_we_read_what_aiokafka_writes(written, codec):
    builder = DefaultRecordBatchBuilder(2, CODECS.index(codec), 0, -1, -1, 0, 1 << 24)
    for offset, record in enumerate(written):
        builder.append(offset, 1000 + offset, record.key, record.value, list(record.headers))
    fetched = read(bytes(builder.build()))
    assert as_records(fetched) == written
    assert [(each.offset, each.timestamp) for each in fetched] == [(n, 1000 + n) for n in range(len(written))]


def test_snappy_without_javas_framing_as_the_collector_writes_it():
    assert (
        decompress(CODECS.index("snappy"), memoryview(bytes(cramjam.snappy.compress_raw(b"ab" * 99))), 1000)
        == b"ab" * 99
    )


@pytest.mark.parametrize(("codec", "high"), [("zstd", 15), ("gzip", 2), ("gzip", 9)])
def test_a_higher_level_compresses_more(demo_batches, codec, high):
    written = [Record(demo_batches[4])]
    fast, small = (pack(written, codec, level) for level in (1, high))
    assert small.size < fast.size < len(demo_batches[4]) / 2
    for payload in (fast, small):
        assert as_records(MemoryRecords(payload.stamped(7, 0, 0)).next_batch()) == written


@pytest.mark.parametrize("name", ["gzip", "snappy", "lz4", "zstd"])
def test_a_batch_that_expands_too_far_is_refused_without_expanding_it(name):
    data = ours([Record(bytes(40 << 20))], name)
    tracemalloc.start()
    [record] = read(data, max_bytes=1 << 20)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "limits.max_decompressed_bytes" in record.checksum.problem
    assert record.value == data
    assert peak < 8 << 20
    assert read(data, max_bytes=41 << 20)[0].value == bytes(40 << 20)


def test_a_bad_checksum_costs_only_its_own_batch():
    damaged = bytearray(ours([Record(b"first")]))
    damaged[24] ^= 0x40  # in the last offset delta, which would now skip four million records
    assert FetchedBatches(bytes(damaged), 1000).next_batch().next_offset == 1
    first, second = read(bytes(damaged) + ours([Record(b"second")]))
    assert "checksum" in first.checksum.problem
    assert second.value == b"second"


@pytest.mark.parametrize(("version", "codec"), [(0, "none"), (1, "none"), (1, "gzip")])
def test_a_batch_from_before_kafka_0_11_is_refused_by_name(version, codec):
    builder = LegacyRecordBatchBuilder(version, CODECS.index(codec), 1 << 24)
    builder.append(0, 1000, None, bytes(5000) if codec == "gzip" else b"")
    old = (7).to_bytes(8) + bytes(builder.build())[8:]
    refused, following = read(old + ours([Record(b"following")]), max_bytes=1000)
    assert "before Kafka 0.11" in refused.checksum.problem
    assert (refused.offset, refused.value, following.value) == (7, old, b"following")


def test_part_of_a_batch_at_the_end_of_a_fetch_is_left_for_the_next():
    data = ours([Record(b"whole")])
    for cut in range(len(data)):
        assert [record.value for record in read(data + data[:cut])] == [b"whole"]
        assert FetchedBatches(data[:cut], 1000).size_in_bytes() == 0


@given(st.binary(), st.integers(0, 7), st.integers(1, 3))
def test_rubbish_under_a_good_checksum_never_raises(body, codec, count):
    fetched = read(Payload(body, codec, count).stamped(7, 0, 0))
    assert len(fetched) == count or "whole batch" in fetched[0].checksum.problem


@pytest.mark.parametrize(("body", "count"), [(b"", 0), (b"rubbish", 1)])
def test_a_control_batch_without_a_marker_is_passed_over_and_ends_no_transaction(body, count):
    """Compaction leaves empty ones. They are read here by aiokafka's fetcher, as in the stage."""

    def at(offset, payload, attributes):
        return offset.to_bytes(8) + payload._replace(codec=attributes).stamped(7, 0, 0)[8:]

    transactional, control = 0x10, 0x30
    data = at(0, Payload(body, 0, count), control)
    data += at(1, pack([Record(b"aborted")], "none"), transactional) + at(2, pack([Record(b"kept")], "none"), 0)
    batches, aborted = FetchedBatches(data, 1000), [(7, 0)]
    fetched = PartitionRecords(TopicPartition("t", 0), batches, aborted, 0, None, None, True, READ_COMMITTED)
    assert [record.value for record in fetched] == [b"kept"]
