"""Batches that outgrow the output topic."""

import os
from collections import Counter

import pytest
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from tests.support.kafka_pipeline import PlainRewriter
from tests.support.kafka_samples import function_names, samples
from tests.support.kafka_stage import header


class Namer(PlainRewriter):
    """Gives each location a caller. The name of one, `giant`, fits in no record."""

    def __init__(self, giant=None):
        self._giant = giant

    async def change(self, message):
        batch = ProfilesData.FromString(message)
        tables = batch.dictionary
        for index, location in enumerate(tables.location_table):
            if index:
                location.lines.add(function_index=len(tables.function_table))
                tables.function_table.add(name_strindex=len(tables.string_table))
                tables.string_table.append("named " + os.urandom(50_000 if index == self._giant else 8).hex())
        return batch.SerializeToString()


def is_named(record):
    return any(name.startswith("named ") for name in function_names(record.value))


def all_samples(records):
    return sum((samples(record.value) for record in records), Counter())


def deliver(path, values, rewriter, **producer):
    path.produce([{"value": value, "key": b"key"} for value in values])
    with path.pipeline(rewriter, exporters={"kafka": {"producer": producer}}) as pipeline:
        pipeline.wait_for(lambda: path.committed() == len(values), "every record")
    return path.outputs()


@pytest.mark.parametrize(
    ("topic", "producer"),
    [({"max.message.bytes": 12_000}, {}), ({}, {"max_message_bytes": 24_000, "compression": "none"})],
)
def test_parts_are_named_numbered_in_order_and_hold_each_sample_once(topics, demo_batches, topic, producer):
    large, small = demo_batches[4], demo_batches[0]
    before, *parts, after = deliver(topics(output=topic), [small, large, small], Namer(), **producer)
    assert (header(before, "part"), header(after, "part"), header(after, "source.offset")) == (None, None, "2")
    assert len(parts) > 2
    assert [header(part, "part") for part in parts] == [f"{n}/{len(parts)}" for n in range(1, len(parts) + 1)]
    assert {(part.key, header(part, "source.offset")) for part in parts} == {(b"key", "1")}
    assert all_samples(parts) == samples(large)
    for part in parts:
        tables = ProfilesData.FromString(part.value).dictionary
        used = {index for stack in tables.stack_table for index in stack.location_indices}
        assert is_named(part)
        assert used | {0} == set(range(len(tables.location_table)))
        assert len(part.value) < producer.get("max_message_bytes", 50_000)


def test_a_limit_that_only_the_broker_knows_splits_too(topics, demo_batches):
    path = topics(output={"max.message.bytes": 24_000, "compression.type": "uncompressed"})
    parts = deliver(path, [demo_batches[4]], Namer(), compression_params={"level": 19})
    shares = [tuple(map(int, header(part, "part").split("/"))) for part in parts]
    assert [(number - 1) / total for number, total in shares] + [1] == [0] + [
        number / total for number, total in shares
    ]
    assert all_samples(parts) == samples(demo_batches[4])


def test_a_batch_that_compresses_well_is_still_split_for_the_next_hop(topics, demo_batches):
    path = topics()
    path.produce([demo_batches[4]])
    with path.pipeline(exporters={"kafka": {"max_request_bytes": len(demo_batches[4]) - 1}}):
        assert all_samples(path.outputs(2)) == samples(demo_batches[4])


def test_only_the_sample_that_is_too_large_with_its_names_goes_without(topics, demo_batches):
    batch = ProfilesData.FromString(demo_batches[1])
    profiles = [
        profile for each in batch.resource_profiles for scope in each.scope_profiles for profile in scope.profiles
    ]
    stacks = [batch.dictionary.stack_table[sample.stack_index] for profile in profiles for sample in profile.samples]
    uses = Counter(index for stack in stacks for index in set(stack.location_indices))
    giant = next(index for index, count in uses.items() if count == 1)
    parts = deliver(topics(), [demo_batches[1]], Namer(giant), max_message_bytes=30_000)
    assert all_samples(parts) == samples(demo_batches[1])
    assert all_samples(part for part in parts if not is_named(part)).total() == 1


def test_what_is_too_large_even_unnamed_becomes_one_dead_letter_and_no_parts(topics, demo_batches):
    batch = ProfilesData.FromString(demo_batches[1])
    batch.resource_profiles[-1].schema_url = os.urandom(50_000).hex()
    path = topics()
    assert deliver(path, [batch.SerializeToString()], Namer(), max_message_bytes=30_000) == []
    [letter] = path.dead_letters()
    assert letter.value == batch.SerializeToString()
    assert "cannot be split small enough: it is larger than producer.max_message_bytes" in header(letter, "error")


def test_what_halving_cannot_shrink_is_set_aside_and_the_next_record_flows(topics, demo_batches):
    batch = ProfilesData.FromString(demo_batches[4])
    batch.dictionary.string_table[0] = "x" * 3_000_000  # every part keeps entry 0
    path, value = topics(), batch.SerializeToString()
    path.produce([value, demo_batches[0]], compression_type="zstd", max_request_size=4_000_000)
    with path.pipeline(exporters={"kafka": {"producer": {"max_message_bytes": 4000}}}) as pipeline:
        pipeline.wait_for(lambda: path.committed() == 2, "both records")
    [letter] = path.dead_letters()
    assert letter.value == value and "over limits.max_futile_split_bytes" in header(letter, "error")
    assert all_samples(path.outputs()) == samples(demo_batches[0])
