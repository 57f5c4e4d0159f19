"""Each limit on a batch's cost lets through what is at it, and refuses what is over it by name."""

import gc
import json
import tracemalloc
from contextlib import contextmanager, suppress

import pytest

from pipeline.commands.replay.inputs.pieces import Damage, Piece
from pipeline.commands.replay.inputs.unpacking import unpack
from pipeline.config.limits import LimitsConfig
from pipeline.delivery.interfaces import TooLarge
from pipeline.delivery.parts import Part, Splitter
from pipeline.rewriter import THREAD_ABOVE_BYTES, Rewriter
from stages.decode import Batch, decode
from stages.errors import MalformedBatch, OverLimit
from stages.formats.merged import Merged
from stages.formats.otlp_json import from_json, to_json
from stages.formats.pprof_schema import Pprof
from stages.limits import DEFAULT_LIMITS, Limits
from stages.otlp.checks import check_entries, check_nesting
from stages.samples.processes import find_examples
from symbolizer.common.threads import CPU, in_thread
from tests.support.batches import Builder, frame, make_index, nest
from tests.support.kafka_pipeline import OnePool


async def rewrite(index, message, **limits):
    return await Rewriter(OnePool(index), max_wait=None, limits=Limits(**limits)).rewrite(message)


def over(key):
    return pytest.raises(OverLimit, match=rf"over limits\.{key} \(\d+\)")


@contextmanager
def within_memory(most):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def at_addresses(addresses):
    batch = Builder()
    mapping = batch.mapping(gnu="aa")
    batch.process([batch.location(mapping, address, None) for address in addresses])
    return batch


def sharing_a_stack(frames, samples):
    batch = at_addresses(range(1, frames + 1))
    profile = batch.data.resource_profiles[0].scope_profiles[0].profiles[0]
    profile.samples.extend([profile.samples[0]] * (samples - 1))
    return batch.bytes()


def test_every_limit_is_a_key():
    assert LimitsConfig().per_batch == DEFAULT_LIMITS
    chosen = dict(zip(Limits._fields, range(1, 99), strict=False))
    assert LimitsConfig(**chosen).per_batch == Limits(**chosen)


@pytest.mark.parametrize(
    ("key", "amount"), [("max_locations", 7), ("max_mappings", 4), ("max_executables", 3), ("max_lines", 12)]
)
async def test_counts(indexes, key, amount):
    batch = Builder()
    batch.process([batch.location(each, 0x1100) for each in [batch.mapping(gnu=one) for one in ("a", "b", "c")] * 2])
    assert await rewrite(indexes["aa"], batch.bytes(), **{key: amount}) != batch.bytes()
    with over(key):
        await rewrite(indexes["aa"], batch.bytes(), **{key: amount - 1})


async def test_named_size(indexes):
    message = at_addresses([0x1100] * 50).bytes()
    named = await rewrite(indexes["aa"], message)
    assert await rewrite(indexes["aa"], message, max_named_bytes=len(named)) == named
    with over("max_named_bytes"):
        await rewrite(indexes["aa"], message, max_named_bytes=len(named) - 1)


async def test_deep_inlining_is_refused_before_it_is_expanded(tmp_path):
    with make_index(tmp_path / "deep", {0x1000: [frame("f", 1)] * 1000}, size=4000) as index:
        message = at_addresses(range(0x1000, 0x1000 + 4000)).bytes()
        with within_memory(4 << 20), over("max_lines"):
            await rewrite(index, message)


async def test_long_names_are_refused_before_they_are_read(tmp_path):
    frames = {0x1000 + 16 * number: [frame(f"{number:04000}")] for number in range(1000)}
    with make_index(tmp_path / "long", frames) as index:
        message = at_addresses(frames).bytes()
        with within_memory(3 << 20), over("max_named_bytes"):
            await rewrite(index, message, max_named_bytes=1 << 20)


ENTRIES = {  # the path to a list, and the field number of its entries
    "resources": ((), 1),
    "samples": ((1, 2, 2), 2),
    "resource attributes": ((1, 1), 1),
    "values of one attribute": ((2, 6, 2, 5), 1),
    "lines of one location": ((2, 2), 3),
    "strings": ((2,), 5),
    "attributes": ((2,), 6),
    "stacks": ((2,), 7),
}


@pytest.mark.parametrize("kind", ENTRIES)
async def test_entries_of_every_kind_count(kind):
    path, number = ENTRIES[kind]
    check_entries(nest(*path, body=nest(number, body=b"\x78\x12") * 990), Limits(max_entries=1000))
    with over("max_entries"):
        await rewrite(None, nest(*path, body=nest(number) * 1001), max_entries=1000)


@pytest.mark.parametrize(
    "make",
    [
        lambda count: nest(2, 7, 1, body=b"\x81\x01" * count),
        lambda count: nest(2, 2, 4, body=b"\x01" * count),
        lambda count: nest(2, 2, body=b"\x08\x01" * count),
        lambda count: b"\xf8\x07\x00" * count,
    ],
    ids=["frames of a stack", "attributes of a location", "one field repeated", "unknown fields"],
)
def test_numbers_count(make):
    check_entries(make(3990), Limits(max_entries=1000))
    with over("max_entries"):
        check_entries(make(4001), Limits(max_entries=1000))


def test_damage_hides_no_entries_and_is_left_to_the_decoder():
    damaged = nest(1, body=b"\x0a\xff\xff") + nest(2, body=nest(5, body=b"\x12" * 3000))
    check_entries(damaged + b"\x0f\x0f", Limits(max_entries=1000))
    with over("max_entries"):
        check_entries(damaged + nest(1) * 1000, Limits(max_entries=1000))


def test_json_is_refused_before_it_is_parsed():
    text = json.dumps({"resourceProfiles": [{}] * 100_000}).encode()
    with within_memory(2 * len(text)), over("max_entries"):
        from_json(text, Limits(max_entries=100_000))


def test_replay_counts_each_json_document_alone():
    document, limits = to_json(at_addresses(range(1, 1000)).bytes()), Limits(max_entries=3000)
    found = list(unpack(Piece("file", "", b",".join([document] * 5), line=1), limits))
    assert [piece.data for piece in found] == [from_json(document)] * 5
    first, second = unpack(Piece("file", "", document + to_json(at_addresses(range(1, 3000)).bytes()), line=1), limits)
    assert (type(first), type(second)) == (Piece, Damage)
    assert "limits.max_entries" in second.problem


def test_replay_counts_pprof():
    profile = Pprof(string_table=[b""], sample_type=[{}], sample=[{"value": [1]}] * 1001).SerializeToString()
    [damage] = unpack(Piece("file", "", profile), Limits(max_entries=1000))
    assert "limits.max_entries" in damage.problem


def test_merging_counts_a_shared_stack_for_each_sample():
    merged, limits = Merged(with_labels=False), Limits(max_entries=1000)
    with over("max_entries"):
        merged.add(sharing_a_stack(100, 101), limits)
    assert not merged.sample_types()
    merged.add(sharing_a_stack(100, 100), limits)
    assert [merged.total(kind) for kind in merged.sample_types()] == [100]


def test_a_long_file_name_is_not_copied_whole():
    batch = Builder()
    batch.location(batch.mapping("/" + "x" * 4_000_000, gnu="aa"), 1)
    decoded = decode(batch.bytes())
    with within_memory(500_000):
        assert decoded.file_name(decoded.mappings[-1]).startswith("xxx")


def test_the_search_for_an_example_process_leaves_out_huge_stacks():
    batch = Builder()
    location = batch.location(batch.mapping(gnu="aa"), 1)
    batch.process([location], {"service.name": "shop"})
    batch.process([location] * 2_000_000)
    decoded = decode(batch.bytes())
    with within_memory(16 << 20):
        assert find_examples(decoded, [0])[0].service == "shop"


def leaves(part):
    smaller = part.smaller()
    return [part] if len(smaller) < 2 else [leaf for half in smaller for leaf in leaves(half)]


def test_halving_that_shrinks_nothing_is_given_up():
    message = sharing_a_stack(500, 64)
    with pytest.raises(TooLarge, match=r"limits\.max_futile_split_bytes"):
        leaves(Part(message, lambda: message, Splitter(Limits(max_futile_split_bytes=3 * len(message)))))


def test_halving_that_helps_counts_only_toward_the_total(demo_batches):
    message = demo_batches[4]
    assert len(Splitter(Limits(max_futile_split_bytes=1, max_split_bytes=len(message))).pieces(message)) == 2
    with pytest.raises(TooLarge, match=r"limits\.max_split_bytes"):
        leaves(Part(message, lambda: message, Splitter(Limits(max_split_bytes=2 * len(message)))))


@pytest.mark.parametrize("owner", [(1, 1, 1, 2), (1, 2, 1, 3, 2), (2, 6, 2)], ids=["resource", "scope", "table"])
@pytest.mark.parametrize("step", [(5, 1), (6, 1, 2)], ids=["lists", "maps"])
def test_nesting_is_told_from_damage(owner, step):
    path = owner + step * 100
    check_nesting(nest(*path[:100]))
    check_nesting(nest(*path[:100], body=b"\x0f"))
    for depth in (101, 200):
        with pytest.raises(MalformedBatch, match="nested more than 100"):
            check_nesting(nest(*path[:depth]))


async def test_a_large_batch_that_is_refused_is_freed_at_once(indexes):
    message = at_addresses([0x1100]).bytes() + nest(2, 5, body=b"x" * THREAD_ABOVE_BYTES)
    gc.collect()
    gc.disable()
    try:
        before = sum(type(one) is Batch for one in gc.get_objects())
        with suppress(OverLimit):
            await rewrite(indexes["aa"], message, max_lines=1)
            pytest.fail("it was named")
        await in_thread(CPU, int)  # the thread has let go of its last job
        assert sum(type(one) is Batch for one in gc.get_objects()) == before
    finally:
        gc.enable()
