"""pprof and folded stacks. `go tool pprof` is the oracle for the first."""

import gzip
import re
import subprocess

import pytest

from stages.decode import decode
from stages.errors import MalformedBatch
from stages.formats.folded import to_folded
from stages.formats.pprof_reader import from_pprof
from stages.formats.pprof_schema import Pprof
from stages.formats.pprof_writer import to_pprof
from tests.stages.formats.merging import merge, sampled_at
from tests.support.batches import Builder, frame, frames_of
from tests.support.meaning import Meaning, build_of, rich_batch, typed
from tests.support.tools import need


@pytest.fixture
def raw(tmp_path):
    def show(merged):
        (tmp_path / "p").write_bytes(to_pprof(merged))
        command = [need("go"), "tool", "pprof", "-raw", "-symbolize=none", tmp_path / "p"]
        return re.sub(" +", " ", subprocess.run(command, check=True, capture_output=True, text=True).stdout)

    return show


def folded(merged):
    return b"".join(to_folded(merged, next(iter(merged.sample_types())))).decode()


def test_pprof_is_merged_and_has_labels_inlines_and_start_lines(raw):
    message = rich_batch(1, 1).bytes()
    shown = raw(merge(message, message, message))
    assert re.findall(r"^ (\d+): [\d ]+$", shown, re.MULTILINE) == ["3"]
    for label in ("service.name:[service 0]", "size:[label 0 0]", "profile:[of 0]", f"span_id:[{'01' * 8}]"):
        assert label in shown
    assert "inner 0 0 a.c:3:0 s=1(_Z1a)\n outer 0 0 b.c:9:0 s=7" in shown
    assert "app0 ab00 [FN][FL][LN][IN]" in shown


def test_different_sample_types_are_never_added_together(raw):
    merged = merge(
        typed("off_cpu", "nanoseconds", values=[500, 600], timestamps_unix_nano=[1, 2]),
        typed("samples", timestamps_unix_nano=[1, 2, 3]),
        typed("samples", period_type="wall", values=[40]),
    )
    assert "samples_count_cpu/count[dflt] samples_count_wall/count off_cpu/nanoseconds\n 3 40 1100: 1" in raw(merged)
    assert folded(merged) == "f 3\n"


def test_the_output_does_not_depend_on_how_workers_shared_the_input(demo_batches):
    shared = merge(*demo_batches[1::2])
    shared.absorb(merge(*demo_batches[::2]))
    assert to_pprof(shared) == to_pprof(merge(*demo_batches))


@pytest.mark.parametrize(("slow", "fast"), [(20, 100), (19, 97)])
def test_a_second_weighs_the_same_at_any_rate(slow, fast):
    seconds = [sampled_at(hertz, build_of({"both": hertz, f"at{hertz}": hertz}, 1)) for hertz in (slow, fast)]
    merged = merge(seconds[0])
    merged.absorb(merge(seconds[1]))
    period = Pprof.FromString(gzip.decompress(written := to_pprof(merged))).period
    for each in (merged, merge(from_pprof(gzip.decompress(written)))):
        times = {stack: int(weight) * period / 1e9 for stack, weight in map(str.split, folded(each).splitlines())}
        assert times == pytest.approx({f"shop;at{slow}": 1, f"shop;at{fast}": 1, "shop;both": 2})


def test_one_rate_and_other_measures_than_samples_are_not_scaled():
    assert folded(merge(*[sampled_at(20, build_of({"f": 3}, 1))] * 2)) == "shop;f 6\n"
    assert (
        folded(merge(*(sampled_at(hertz, typed("cpu", "nanoseconds", values=[7])) for hertz in (20, 100)))) == "f 14\n"
    )


@pytest.mark.parametrize("has_system_names", [False, True])
def test_go_shows_pythons_names_whole(tmp_path, has_system_names):
    batch, names = Builder(), ["<lambda>", "<module>", "Cart.total.<locals>.<genexpr>"]
    for name in names:
        called = frame(name)._replace(system_name=name * has_system_names)
        batch.process([batch.location(0, 1, "cpython", [called])])
    (tmp_path / "p").write_bytes(to_pprof(merge(batch.bytes())))
    top = subprocess.run(
        [need("go"), "tool", "pprof", "-top", tmp_path / "p"], check=True, capture_output=True, text=True
    )
    assert sorted(line.split()[-1] for line in top.stdout.splitlines()[-3:]) == names


def test_two_columns_of_one_type_stay_two(raw):
    column = {"type": 1, "unit": 2}
    message = from_pprof(
        pprof(sample_type=[column] * 2, location=[{"id": 1}], sample=[{"location_id": [1], "value": [5, -50]}])
    )
    merged = merge(message, message)
    assert "samples/count samples_2/count\n 10 -100: 1" in raw(merged)


def test_more_names_than_two_bytes_can_number():
    batch = Builder()
    locations = [batch.location(0, 1, frames=[frame(f"f{number}")]) for number in range(66_000)]
    batch.process(locations)
    assert folded(merge(batch.bytes())) == ";".join(f"f{number}" for number in reversed(range(66_000))) + " 1\n"


def test_an_empty_profile_still_opens(raw):
    assert "samples/count" in raw(merge())


def test_folded_stacks_run_from_the_process_to_the_innermost_inlined_call():
    batch = Builder()
    library = batch.mapping("/lib/libc.so.6")
    named = batch.location(batch.mapping(), 1, frames=[frame("inlined"), frame("main")])
    for address in (2, 3):
        batch.process([batch.location(library, address), named, 999], {"process.executable.path": "/srv/shop"})
    assert folded(merge(batch.bytes())) == "shop;[unknown];main;inlined;[libc.so.6] 2\n"


def test_a_name_cannot_forge_a_frame_or_a_line():
    assert folded(merge(typed("samples", frames=["<[u8; 4]>::f 9\nforged"], values=[1]))) == "<[u8: 4]>::f 9 forged 1\n"


def test_reading_our_pprof_gives_the_same_profile(demo_batches):
    merged = merge(*demo_batches)
    assert folded(merge(from_pprof(gzip.decompress(to_pprof(merged))))) == folded(merged)


def pprof(**fields):
    strings = [b"", b"samples", b"count", b"[kernel.kallsyms]", b"abcd", b"k", b"v"]
    fields = {"sample_type": [{"type": 1, "unit": 2}], "string_table": strings} | fields
    return Pprof(**fields).SerializeToString()


def test_pprof_ids_need_not_be_positions_and_a_nameless_line_is_no_name():
    labels = [{"key": 5, "str": 6}, {"key": 5, "str": 1}, {"key": 4, "num": -3, "num_unit": 2}]
    message = from_pprof(
        pprof(
            mapping=[{"id": 70, "filename": 3, "build_id": 4}],
            function=[{"id": 8}],
            location=[{"id": 2**60, "mapping_id": 70, "address": 0x10, "line": [{"function_id": 8}]}],
            sample=[{"location_id": [2**60], "value": [5], "label": labels}],
        )
    )
    [(*_, sample)] = Meaning(message).samples
    [location] = sample["stack_index"]["location_indices"]
    assert (location["address"], location["mapping_index"]["filename"]) == (0x10, "[kernel.kallsyms]")
    assert location["attribute_indices"] == [{"key": "profile.frame.type", "value": {"string_value": "kernel"}}]
    assert frames_of(message) == [[], []]
    assert sample["attribute_indices"] == [
        {"key": "k", "value": {"array_value": {"values": [{"string_value": "v"}, {"string_value": "samples"}]}}},
        {"key": "abcd", "value": {"int_value": -3}, "unit": "count"},
    ]


@pytest.mark.parametrize("start", [0x1000, 0x5555_0000_0000])
def test_an_id_of_32_digits_is_sought_as_a_build_id_and_as_a_file_hash(start):
    mapping = {"id": 1, "build_id": 1, "memory_start": start, "memory_limit": start + 0x1000}
    location = {"id": 1, "mapping_id": 1, "address": start}
    message = from_pprof(pprof(string_table=[b"", b"a" * 32], mapping=[mapping], location=[location]))
    assert decode(message).executables == [("a" * 32, "", "a" * 32)]


@pytest.mark.parametrize(
    ("data", "said"),
    [(pprof(location=[{"id": 1}]) * 2, "share an id"), (pprof(sample=[{"value": [1, 2]}]), "value for each")],
    ids=["joined files", "too many values"],
)
def test_pprof_that_would_be_misread_is_refused(data, said):
    with pytest.raises(MalformedBatch, match=said):
        from_pprof(data)
