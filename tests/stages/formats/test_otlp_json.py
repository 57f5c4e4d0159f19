"""Protobuf's own JSON code is the oracle, but for ids, which it spells in base64."""

import contextlib
import json
import math

import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from stages.errors import MalformedBatch
from stages.formats.otlp_json import from_json, to_json
from tests.support.meaning import in_revision, older_batch, rich_batch

BATCH = rich_batch().data


def read(document):
    return ProfilesData.FromString(
        from_json(document if isinstance(document, bytes) else json.dumps(document).encode())
    )


def with_hex_ids(data):
    document = json_format.MessageToDict(data)
    for resource, original in zip(document["resourceProfiles"], data.resource_profiles, strict=True):
        resource["scopeProfiles"][0]["profiles"][0]["profileId"] = (
            original.scope_profiles[0].profiles[0].profile_id.hex()
        )
    links = [{"traceId": link.trace_id.hex(), "spanId": link.span_id.hex()} for link in data.dictionary.link_table]
    document["dictionary"]["linkTable"][1:] = links[1:]
    return document


def test_we_write_one_line_with_hexadecimal_ids():
    written = to_json(BATCH.SerializeToString())
    assert b"\n" not in written
    assert json.loads(written) == with_hex_ids(BATCH)


@pytest.mark.parametrize(
    "document",
    [
        with_hex_ids(BATCH),
        json_format.MessageToDict(BATCH),
        json_format.MessageToDict(BATCH, preserving_proto_field_name=True),
        json_format.MessageToDict(BATCH, always_print_fields_with_no_presence=True),
        with_hex_ids(BATCH) | {"future": [{"key": None}]},
    ],
    ids=["hexadecimal ids", "base64 ids", "snake case", "defaults spelled out", "unknown keys"],
)
def test_each_spelling_is_read(document):
    assert read(document) == BATCH


def test_a_byte_order_mark_and_crlf_are_read():
    text = json.dumps(with_hex_ids(BATCH), indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    assert read(f"\r\n{text}\r\n".encode("utf-8-sig")) == BATCH


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_another_encoding_is_told_to_be_utf_8(encoding):
    with pytest.raises(MalformedBatch, match="UTF-8"):
        read(json.dumps(with_hex_ids(BATCH)).encode(encoding))


def test_the_names_of_1_8_are_not_silently_dropped():
    text = json.dumps(with_hex_ids(BATCH)).replace('"samples":', '"sample":').replace('"lines":', '"line":')
    assert read(text.encode()) == BATCH


@pytest.mark.parametrize("revision", ["1.8", "1.9"])
def test_former_numberings_are_written_by_meaning(revision):
    data = rich_batch().data
    for resource in data.resource_profiles:
        resource.ClearField("resource")
    assert json.loads(to_json(in_revision(data.SerializeToString(), revision))) == with_hex_ids(data)


@pytest.mark.parametrize(
    "spelled", ['"9007199254740993"', "9007199254740993", "9.007199254740993e15", "9007199254740993.0"]
)
def test_numbers_keep_every_digit(spelled):
    data = read(b'{"dictionary": {"locationTable": [{"address": %b, "lines": null}]}}' % spelled.encode())
    assert data.dictionary.location_table[0].address == 9007199254740993


def test_numbers_that_json_lacks():
    data = ProfilesData(dictionary={"attribute_table": [{"value": {"double_value": x}} for x in (-math.inf, math.nan)]})
    written = to_json(data.SerializeToString())
    assert b'"-Infinity"' in written and b'"NaN"' in written
    assert from_json(written) == data.SerializeToString()


def test_half_a_character_fails_nothing():
    message = from_json(b'{"dictionary": {"stringTable": ["", "\xc3\xa4\xc3", "\\ud800"]}}')
    assert b"\xc3\xa4\xc3" in message
    assert json.loads(to_json(message))["dictionary"]["stringTable"] == ["", "ä\ufffd", "?"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"resourceProfiles": [', "cut off"),
        ("[1]", "it should be an object"),
        ('{"name": "x"}', "not OTLP profiles"),
        ('{"resourceSpans": []}', "OTLP traces"),
        ('{"resource_logs": []}', "OTLP logs"),
        ('{"resourceMetrics": []}', "OTLP metrics"),
        ('{"dictionary": {"locationTable": [{}, {"address": "0x10"}]}}', r"dictionary.locationTable\[1\].address"),
        ('{"dictionary": {"locationTable": [{"address": -1}]}}', "from 0 to"),
        ('{"dictionary": {"locationTable": [{"address": 1.5}]}}', "whole"),
        ('{"dictionary": {"locationTable": [{"address": 1e999999999}]}}', "whole"),
        ('{"dictionary": {"linkTable": [{"spanId": "abcd"}]}}', "8 bytes in hexadecimal or base64"),
        ('{"dictionary": {"attributeTable": [{"key": "thread.name"}]}}', "unsupported_revision"),
        ('{"resourceProfiles": [{"scopeProfiles": [{"profiles": [{"sampleType": [{}]}]}]}]}', "unsupported_revision"),
        ("[" * 100_000, "nested too deeply"),
        (
            '{"dictionary":{"attributeTable":[{"value":' + '{"arrayValue":{"values":[' * 200 + "]}}" * 200 + "}]}}",
            "deep",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named(text, said):
    with pytest.raises(MalformedBatch, match=said):
        from_json(text.encode())


def test_older_protobuf_is_refused_rather_than_misread():
    with pytest.raises(MalformedBatch, match="unsupported_revision"):
        to_json(older_batch())


KEYS = st.sampled_from(["attributeTable", "linkTable", "value", "traceId", "doubleValue", "bytesValue", "keyStrindex"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()


@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3)))
def test_any_json_gives_a_batch_or_a_refusal(value):
    for dictionary in (value, {"linkTable": [value]}, {"attributeTable": [{"value": value}]}):
        with contextlib.suppress(MalformedBatch):
            assert isinstance(read({"dictionary": dictionary}), ProfilesData)


def test_windows_1252_is_refused_with_its_place():
    text = '{"dictionary": {"stringTable": ["", "données"]}}'
    with pytest.raises(MalformedBatch, match=f"not valid utf-8 at byte {text.index('é') + 1}: save it as UTF-8"):
        from_json(text.encode("cp1252"))


@pytest.mark.parametrize("name", ["worker-語".encode()[:-1], "worker-語".encode()[:-2], "пул".encode()[:-1]])
def test_a_thread_name_that_is_cut_within_a_character_keeps_its_bytes(name):
    message = from_json(b'{"dictionary": {"stringTable": ["", "%s"]}}' % name)
    assert message.endswith(name)
