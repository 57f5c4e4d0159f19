"""What an exporter sends must pass a strict decoder, which the generated classes are."""

import pytest
from google.protobuf.message import DecodeError
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from pipeline.delivery.interfaces import Record
from stages.formats.otlp_json import from_json
from stages.samples.utf8 import with_valid_utf8
from tests.pipeline.otlp.harness import exporting
from tests.pipeline.otlp.peers import BACKENDS
from tests.support.meaning import in_revision, older_batch, rich_batch

WHOLE, REPAIRED = "größe-線程", "größe-線\ufffd"
CUT = "größe-線".encode() + "😀".encode()[:3]  # as long as WHOLE, so it can take its place in a message

PLACES = {
    "string table": lambda b, text: b.string(text),
    "attribute table": lambda b, text: b.attribute("thread.name", text),
    "key": lambda b, text: b.data.resource_profiles[0].resource.attributes.add(key=text),
    "indexed key": lambda b, text: b.data.resource_profiles[0].resource.attributes.add(key_strindex=b.string(text)),
    "nested value": lambda b, text: b.data.resource_profiles[0].resource.attributes.add(
        key="k", value={"kvlist_value": {"values": [{"key": text, "value": {"string_value": text}}]}}
    ),
    "entity": lambda b, text: b.data.resource_profiles[0].resource.entity_refs.add(id_keys=["k", text]),
    "scope": lambda b, text: b.data.resource_profiles[0].scope_profiles.add(scope={"version": text}),
    "schema": lambda b, text: b.data.resource_profiles.add(schema_url=text),
    "payload format": lambda b, text: (
        b.data.resource_profiles[0].scope_profiles[0].profiles.add(original_payload_format=text)
    ),
}


def batch_with(text, *places):
    batch = rich_batch()  # which has bytes values and ids that are no UTF-8, and must stay as they are
    for place in places:
        PLACES[place](batch, text)
    return batch.bytes()


@pytest.mark.parametrize("place", PLACES)
def test_a_cut_character_is_replaced_and_the_rest_is_kept(place):
    cut = batch_with(WHOLE, place).replace(WHOLE.encode(), CUT)
    with pytest.raises(DecodeError):
        ProfilesData.FromString(cut)
    assert ProfilesData.FromString(with_valid_utf8(cut)) == ProfilesData.FromString(batch_with(REPAIRED, place))


@pytest.mark.parametrize("revision", ["1.8", "1.9"])
def test_earlier_revisions_keep_their_numbering(revision):
    cut = in_revision(batch_with(WHOLE, "string table"), revision).replace(WHOLE.encode(), CUT)
    repaired = in_revision(with_valid_utf8(cut), revision, back=True)
    assert ProfilesData.FromString(repaired) == ProfilesData.FromString(batch_with(REPAIRED, "string table"))


def test_what_is_valid_or_too_old_is_not_rewritten(demo_batches):
    for message in (*demo_batches, batch_with(WHOLE, *PLACES), older_batch() + b"\x12\x03\x2a\x01\xff", b""):
        assert with_valid_utf8(message) is message


@pytest.mark.parametrize(
    ("transport", "settings"),
    [("http", {}), ("http", {"encoding": "json"}), ("grpc", {}), ("grpc", {"compatibility": "parca"})],
)
async def test_every_exporter_sends_valid_text(transport, settings):
    async with BACKENDS[transport]() as backend, exporting(transport, backend.port, **settings) as exporter:
        await exporter.send(Record(batch_with(WHOLE, *PLACES).replace(WHOLE.encode(), CUT)))
        await exporter.send(Record(batch_with(REPAIRED, *PLACES)))
    read = from_json if "encoding" in settings else bytes
    repaired, expected = (ProfilesData.FromString(read(request.body)) for request in backend.requests)
    assert repaired == expected
