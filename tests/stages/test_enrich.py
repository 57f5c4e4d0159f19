"""What a batch gains, and what it keeps."""

import pytest
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from stages.decode import decode
from stages.deduplicate import deduplicate
from stages.outcomes import count_outcomes
from stages.resolve import resolve
from stages.wire.fields import fields
from symbolizer.executables import ExecutableId
from symbolizer.reasons import NameStyle
from tests.support.batches import ID_KEY, Builder, frame, frames_of, make_index, nest, rewrite
from tests.support.index_fixtures import INLINED, MAIN, NAME_ONLY

GO_ID = "/".join(letter * 19 + "-" for letter in "aBcD")


def one_frame(address, kind="native", frames=(), **mapping):
    batch = Builder()
    batch.process([batch.location(batch.mapping(**(mapping or {"gnu": "aa"})), address, kind, frames)])
    return batch.bytes()


@pytest.mark.parametrize(
    ("address", "frames"),
    [(0xFFF, []), (0x1000, MAIN), (0x100F, MAIN), (0x1010, []), (0x1100, INLINED), (2**64 - 1, [])],
)
def test_an_address_is_looked_up_exactly_as_sent(indexes, address, frames):
    assert frames_of(rewrite(one_frame(address), indexes))[1] == frames


def test_an_address_4_gib_past_a_function_is_not_that_function(indexes):
    assert frames_of(rewrite(one_frame(0x1000 + 2**32), indexes))[1] == []


@pytest.mark.parametrize("kind", ["kernel", "jvm", "cpython", "dotnet", "abort-marker", "from-the-future"])
def test_other_frames_pass_unchanged(indexes, kind):
    message = one_frame(0x1000, kind)
    assert decode(message).executables == []
    assert rewrite(message, indexes, placeholders=True) is message


def test_a_frame_without_a_type_is_named_unless_it_is_in_kernel_space(indexes):
    assert frames_of(rewrite(one_frame(0x1000, None), indexes))[1] == MAIN
    assert decode(one_frame(0xFFFFFFFF81000000, None)).executables == []


def test_a_frame_of_type_rust_is_native(indexes):
    assert frames_of(rewrite(one_frame(0x1000, "rust"), indexes))[1] == MAIN


@pytest.mark.parametrize(
    ("frames", "unnamed"), [([], 1), ([frame("[app]", system_name="")], 1), ([frame("Main.run", 3, "Main.java")], 0)]
)
def test_a_frame_without_a_type_an_id_or_a_name_counts_as_unnamed(frames, unnamed):
    batch = decode(one_frame(0x1000, None, frames, name="app"))
    assert count_outcomes(batch, resolve(deduplicate(batch, {}))) == [[0, unnamed, 0, 0, 0]]


PROFILERS = [frame("work", 4, "math.h", system_name="")]
THEIR_INLINES = [frame("theirs", 1, "a.c"), frame("outer", 2, "a.c")]


@pytest.mark.parametrize(
    ("kind", "address", "before", "after"),
    [
        ("go", 0x1100, PROFILERS, INLINED),
        ("go", 0x1000, [frame("main", 4, "math.h", system_name="")], MAIN),
        ("go", 0x10FF, PROFILERS, PROFILERS),  # the padding before a function
        ("go", 0x1200, [frame("memcpy", 4, "math.h")], [frame("memcpy", 4, "math.h")]),  # a bare name is no improvement
        ("native", 0x1000, [frame("main")], MAIN),
        ("native", 0x1000, PROFILERS, PROFILERS),
        ("native", 0x1100, THEIR_INLINES, THEIR_INLINES),
        ("native", 0x1200, [frame("memmove")], [frame("memmove")]),
        ("native", 0x1200, [frame("[app]")], NAME_ONLY),
    ],
)
def test_lines_are_replaced_only_by_better_ones(indexes, kind, address, before, after):
    assert frames_of(rewrite(one_frame(address, kind, before), indexes))[1] == after


@pytest.mark.parametrize("names", NameStyle)
@pytest.mark.parametrize("placeholders", [False, True])
def test_a_second_pass_changes_nothing(indexes, names, placeholders):
    batch = Builder()
    mapping = batch.mapping(gnu="aa")
    for address, name in ((0x1000, "main"), (0x1100, "work"), (0x1200, "memcpy"), (0x1300, "other")):
        batch.location(mapping, address)
        batch.location(mapping, address + 1, "go", [frame(name, 4, "math.h", system_name="")])
    once = rewrite(batch.bytes(), indexes, names, placeholders)
    assert once != batch.bytes()
    assert rewrite(once, indexes, names, placeholders) is once
    reserialized = ProfilesData.FromString(once)
    assert (
        ProfilesData.FromString(rewrite(reserialized.SerializeToString(), indexes, names, placeholders)) == reserialized
    )


@pytest.mark.parametrize(("names", "name"), [("full", "add(int)"), ("short", "add"), ("none", "_Z3addi")])
def test_the_name_style_leaves_the_linkage_name(indexes, names, name):
    assert frames_of(rewrite(one_frame(0x1100), indexes, names))[1][0][:2] == (name, "_Z3addi")


def test_equal_strings_and_functions_are_reused_across_executables(indexes, tmp_path):
    batch = Builder()
    batch.location(0, 0, "jvm", INLINED[1:])
    for executable in ("aa", "bb"):
        for address in (0x1000, 0x1001, 0x1100):
            batch.location(batch.mapping(gnu=executable), address)
    with make_index(tmp_path / "twin", {0x1000: MAIN, 0x1100: INLINED}) as twin:
        output = rewrite(batch.bytes(), indexes | {"bb": twin})
    dictionary = ProfilesData.FromString(output).dictionary
    assert frames_of(output)[2:] == [MAIN, MAIN, INLINED] * 2
    assert len(dictionary.function_table) == 4
    assert len(set(dictionary.string_table)) == len(dictionary.string_table)


def test_a_function_that_no_line_needs_any_more_gives_its_place_to_ours(indexes):
    batch = Builder()
    mapping = batch.mapping(gnu="aa")
    batch.location(mapping, 0x1100, "go", PROFILERS)
    for address in 0x1000, 0x1300:  # the second has no answer, so their function is still needed
        batch.location(mapping, address, "go")
    shared = batch.function(still_needed := frame("main", 4, "math.h", system_name=""))
    for location in batch.dictionary.location_table[2:]:
        location.lines.add(function_index=shared, line=4)
    output = rewrite(batch.bytes(), indexes)
    assert frames_of(output)[1:] == [INLINED, MAIN, [still_needed]]
    dictionary = ProfilesData.FromString(output).dictionary
    used = {line.function_index for location in dictionary.location_table for line in location.lines}
    assert used == set(range(1, len(dictionary.function_table)))


def test_an_answer_that_is_not_written_adds_nothing(indexes):
    batch = Builder()
    mapping = batch.mapping(gnu="aa")
    batch.location(mapping, 0x1100, "native", THEIR_INLINES)
    batch.location(mapping, 0x1200)
    output = rewrite(batch.bytes(), indexes)
    assert frames_of(output)[1:] == [THEIR_INLINES, NAME_ONLY]
    dictionary = ProfilesData.FromString(output).dictionary
    assert dictionary.string_table[len(batch.dictionary.string_table) :] == ["memcpy"]
    assert len(dictionary.function_table) == len(batch.dictionary.function_table) + 1


def test_a_name_style_adds_no_string_that_it_does_not_use(indexes):
    assert b"add(int)" not in rewrite(one_frame(0x1100), indexes, "short")


def test_a_placeholder_takes_any_file_name():
    output = rewrite(one_frame(0x1200, name="a\0" + "é" * 20_000, gnu="aa"), {}, placeholders=True)
    assert frames_of(output)[1][0].name == f"[a\0{'é' * 253}]"


def test_each_address_is_asked_once_however_many_mappings_name_it(indexes):
    batch = Builder()
    for mapping in (
        batch.mapping(gnu="aa"),
        batch.mapping(gnu="aa", start=0x7F0000001000, limit=0x7F0000002000, offset=0x1000),
    ):
        batch.location(mapping, 0x1100)
        batch.location(mapping, 0x7F0000001100 if mapping == 2 else 0x1100)
    decoded = decode(batch.bytes())
    wanted = deduplicate(decoded, {ExecutableId("aa"): indexes["aa"]})
    assert list(wanted.addresses) == [0x1100]
    assert frames_of(rewrite(batch.bytes(), indexes))[1:] == [INLINED, INLINED, [], INLINED]


def test_placeholders_are_replaced_once_symbols_arrive(indexes):
    stand_in = rewrite(one_frame(0x1200, name="/usr/lib/libfoo.so", gnu="aa"), {}, placeholders=True)
    assert frames_of(stand_in)[1] == [frame("[libfoo.so]", system_name="")]
    assert frames_of(rewrite(stand_in, indexes))[1] == NAME_ONLY


@pytest.mark.parametrize(
    ("ids", "executable"),
    [
        ({"gnu": "AB12", "htlhash": "CD34", "go": "Xy/z"}, ExecutableId("ab12", "Xy/z", "cd34")),
        ({"profiling": "cd34"}, ExecutableId(htlhash="cd34")),
        ({"gnu": "Xy/z"}, ExecutableId(go="Xy/z")),
        ({"gnu": GO_ID.encode().hex()}, ExecutableId(go=GO_ID)),
        ({"go": GO_ID.encode().hex().upper()}, ExecutableId(go=GO_ID)),
        ({"gnu": GO_ID.encode().hex(), "go": GO_ID}, ExecutableId(go=GO_ID)),
        ({"gnu": b"redacted".hex()}, ExecutableId(go="redacted")),
        ({"gnu": b"abc/defg".hex()}, ExecutableId(gnu=b"abc/defg".hex())),  # a short GNU id may look like text
    ],
)
def test_ids_are_read_in_every_spelling(ids, executable):
    assert decode(one_frame(0x1000, **ids)).executables == [executable]


def test_an_id_may_be_a_string_index(indexes):
    batch = Builder()
    batch.location(batch.mapping(gnu="other"), 0x1000)
    assert batch.dictionary.string_table[batch.dictionary.attribute_table[1].key_strindex] == ID_KEY + "gnu"
    batch.dictionary.attribute_table[1].value.string_value_strindex = batch.string("aa")
    assert frames_of(rewrite(batch.bytes(), indexes))[1] == MAIN


def test_a_deep_stack_and_a_long_inline_chain_arrive_whole(tmp_path):
    chain = [frame(f"level{depth}", depth + 1, "deep.c") for depth in range(200)]
    batch = Builder()
    stack = [batch.location(batch.mapping(gnu="aa"), 0x1000)] * 10_000
    batch.process(stack)
    with make_index(tmp_path / "deep", {0x1000: chain}) as index:
        output = rewrite(batch.bytes(), {"aa": index})
        assert rewrite(output, {"aa": index}) is output
    assert frames_of(output)[1] == chain
    assert ProfilesData.FromString(output).dictionary.stack_table[1].location_indices == stack


def test_what_we_do_not_read_leaves_as_the_bytes_it_came_in(indexes):
    resource = b"\x1a\x02\xff\xfe\x0a\x00\xf8\x07\x81\x00"  # descending order, bad UTF-8, an unknown and padded varint
    stack, link, unknown = b"\x08\x01\x08\x01", b"\x0a\x00\x12\x00", b"future"
    tables = (
        nest(7, body=stack)
        + nest(4, body=link)
        + nest(99, body=unknown)
        + nest(2, body=b"\x10\x80\x20\x08\x01" + nest(77, body=unknown))
    )
    output = rewrite(
        one_frame(0x1100) + nest(2, body=tables) + nest(1, body=resource) + nest(50, body=unknown), indexes
    )
    top = [(number, value) for number, _, value in fields(output)]
    assert {(1, resource), (50, unknown)} < set(top)
    entries = [(number, value) for number, _, value in fields(dict(top)[2])]
    assert {(7, stack), (4, link), (99, unknown)} < set(entries)
    assert (77, 2, unknown) in fields(dict(entries)[2])
    assert frames_of(nest(2, body=dict(top)[2]))[1:] == [INLINED, MAIN]
