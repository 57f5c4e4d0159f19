"""A flaw in a batch costs at most the frames that it touches."""

import pytest
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from stages.decode import decode
from stages.errors import MalformedBatch, UnsupportedRevision
from tests.support.batches import Builder, frame, frames_of, nest, rewrite
from tests.support.index_fixtures import INLINED, MAIN


@pytest.fixture
def batch():
    """Location 1 is sound, and location 2, with a mapping of its own, is there to be damaged."""
    batch = Builder()
    batch.location(batch.mapping(gnu="aa"), 0x1000)
    batch.location(batch.mapping(gnu="aa"), 0x1100)
    return batch


DANGLERS = {
    "mapping": lambda tables, index: setattr(tables.location_table[2], "mapping_index", index),
    "frame type": lambda tables, index: tables.location_table[2].attribute_indices.__setitem__(0, index),
    "frame type's key": lambda tables, index: setattr(tables.attribute_table[4], "key_strindex", index),
    "id": lambda tables, index: tables.mapping_table[2].attribute_indices.__setitem__(0, index),
    "id's key": lambda tables, index: setattr(tables.attribute_table[3], "key_strindex", index),
    "id's value": lambda tables, index: setattr(tables.attribute_table[3].value, "string_value_strindex", index),
}


@pytest.mark.parametrize("index", [-1, -2, 1000, 2**31 - 1])
@pytest.mark.parametrize("what", DANGLERS)
def test_a_dangling_index_costs_only_its_frame(batch, indexes, what, index):
    DANGLERS[what](batch.dictionary, index)
    assert frames_of(rewrite(batch.bytes(), indexes))[1:] == [MAIN, []]


def test_a_dangling_reference_does_not_pick_up_what_we_append(batch, indexes):
    kernel = batch.dictionary.location_table[batch.location(0, 5, "kernel", [frame("schedule"), frame("idle")])]
    kernel.lines[0].function_index = len(batch.dictionary.function_table) + 1
    batch.dictionary.function_table[-1].name_strindex = len(batch.dictionary.string_table)
    frames = frames_of(rewrite(batch.bytes(), indexes))
    assert frames[1:3] == [MAIN, INLINED]
    assert [one.name for one in frames[3]] == ["", ""]


def profile_of(data):
    return data.resource_profiles[0].scope_profiles[0].profiles[0]


STRING_INDICES = {
    "a mapping's file": lambda data: (data.dictionary.mapping_table[2], "filename_strindex"),
    "an unused mapping's file": lambda data: (data.dictionary.mapping_table.add(), "filename_strindex"),
    "an attribute's key": lambda data: (data.dictionary.attribute_table.add(), "key_strindex"),
    "an attribute's unit": lambda data: (data.dictionary.attribute_table.add(), "unit_strindex"),
    "an attribute's value": lambda data: (data.dictionary.attribute_table.add().value, "string_value_strindex"),
    "a value in a list": lambda data: (
        data.dictionary.attribute_table.add().value.array_value.values.add(),
        "string_value_strindex",
    ),
    "a resource's key": lambda data: (data.resource_profiles[0].resource.attributes.add(), "key_strindex"),
    "a scope's value": lambda data: (
        data.resource_profiles[0].scope_profiles[0].scope.attributes.add().value,
        "string_value_strindex",
    ),
    "a sample type": lambda data: (profile_of(data).sample_type, "type_strindex"),
    "a period's unit": lambda data: (profile_of(data).period_type, "unit_strindex"),
}


@pytest.mark.parametrize("what", STRING_INDICES)
def test_a_dangling_string_index_never_comes_to_point_at_our_names(batch, indexes, what):
    batch.process([1])
    index = len(batch.dictionary.string_table) + 1
    setattr(*STRING_INDICES[what](batch.data), index)
    output = rewrite(nest(1, body=b"\x0a\x05cut") + batch.bytes(), indexes)  # after a damaged resource
    assert frames_of(output[7:])[1:] == [MAIN, INLINED]
    assert ProfilesData.FromString(output[7:]).dictionary.string_table[index] == ""


def test_a_second_pass_changes_nothing_after_gaps_were_filled(batch, indexes):
    batch.dictionary.string_table[0] = "real"
    batch.dictionary.location_table[2].address = 0x1200  # which has no file
    batch.dictionary.function_table.add(name_strindex=len(batch.dictionary.string_table) + 1)
    once = rewrite(batch.bytes(), indexes)
    assert frames_of(once)[1:] == [MAIN, [frame("memcpy")]]
    assert rewrite(once, indexes) is once


def test_real_data_in_mapping_0_names_nothing(batch, indexes):
    batch.dictionary.mapping_table[0].CopyFrom(batch.dictionary.mapping_table[1])
    batch.dictionary.location_table[2].mapping_index = 0
    assert frames_of(rewrite(batch.bytes(), indexes))[1:] == [MAIN, []]


@pytest.mark.parametrize("text", ["main", "elsewhere.c"])
def test_real_data_in_string_0_is_never_taken_for_ours(batch, indexes, text):
    batch.dictionary.string_table[0] = text
    batch.dictionary.location_table[2].address = 0x1200
    output = rewrite(batch.bytes(), indexes)
    assert frames_of(output)[1:] == [MAIN, [frame("memcpy")]]
    assert all(function.name_strindex for function in ProfilesData.FromString(output).dictionary.function_table[1:])


@pytest.mark.parametrize("missing", [True, False])
def test_our_functions_are_never_entry_0(batch, indexes, missing):
    del batch.dictionary.function_table[0]
    if not missing:
        batch.function(MAIN[0])
    output = rewrite(batch.bytes(), indexes)
    assert frames_of(output)[1] == MAIN
    assert ProfilesData.FromString(output).dictionary.location_table[1].lines[0].function_index > 0


def test_a_string_that_is_not_utf8_stays_and_none_of_ours_is_like_it(batch, indexes):
    batch.location(batch.mapping("libXX.so", gnu="XX"), 1)
    output = rewrite(batch.bytes().replace(b"XX", b"\xff\xfe"), indexes, placeholders=True)
    assert output.count(b"\xff\xfe") == 2
    repaired = frames_of(output.replace(b"\xff\xfe", b"XX"))
    assert repaired[1:] == [MAIN, INLINED, [frame("[lib\ufffd\ufffd.so]", system_name="")]]


OLDER = {
    "1.5, or a lost dictionary": nest(1, 2, 2, 10),
    "1.6": nest(1, 2, 2) + nest(2, body=b"\x08\x01") + nest(6),
    "1.7 by its attributes": nest(2, 6, 1, body=b"process.executable.build_id.gnu"),
    "1.7 by its profiles": nest(1, 2, 2, 3, body=b"\x01") + nest(2, 5),
}


@pytest.mark.parametrize("revision", OLDER)
def test_older_revisions_are_recognized(revision):
    with pytest.raises(UnsupportedRevision):
        decode(OLDER[revision])


@pytest.mark.parametrize("message", [b"", Builder().bytes(), nest(2)])
def test_an_empty_batch_passes(message):
    assert rewrite(message, {}, placeholders=True) is message


@pytest.mark.parametrize(
    "message", [b"\xff" * 20, b'{"resourceProfiles": []}', b"\x12\x05\x00", nest(2, 2, body=b"\x10")]
)
def test_what_is_not_protobuf_is_malformed(message):
    with pytest.raises(MalformedBatch, match="not OTLP protobuf"):
        decode(message)
