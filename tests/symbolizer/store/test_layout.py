"""The stored form, as the first release wrote it. Never edit these keys or records: add new ones beside them."""

import dataclasses
import json

import pytest

from symbolizer.executables import ExecutableId, FileFacts, Role
from symbolizer.index.layout import BUILDER_VERSION
from symbolizer.reasons import Quality, Reason
from symbolizer.sources.store import StoreSource
from symbolizer.store import layout
from tests.support.tools import cli
from tests.support.uploads import sha256

A, B = "a" * 64, "b" * 64
RECORD = (
    '{"name":"app","size":5,"role":"executable","offers":"lines_and_inlines","gnu":"0123abcd","go":"Ab/c",'
    '"htlhash":"caf6e5907166ac76eef618e5f7f59cd9","text_span":[4096,512],"text_digest":"77","is_go":true,"is_cgo":true,'
    '"has_dwarf":true,"needs_dwz":"d00d","needs_units":["00000000000000aa"],"holds_units":[]}'
)
FIRST_RELEASE = {
    f"v1/files/{A}": "hello",
    f"v1/ids/gnu/0123abcd/{A}": RECORD,
    f"v1/ids/go/41622f63/{A}": RECORD,
    f"v1/ids/htlhash/caf6e5907166ac76eef618e5f7f59cd9/{A}": RECORD,
    f"v1/units/00000000000000aa/{B}": "",
    f"v1/splits/{B}": '{"size":9,"role":"split","offers":"nothing","holds_units":["00000000000000aa"]}',
}
FACTS = FileFacts(
    ExecutableId("0123abcd", "Ab/c", "caf6e5907166ac76eef618e5f7f59cd9"),
    Role.EXECUTABLE,
    Quality.LINES_AND_INLINES,
    text_span=(4096, 512),
    text_digest="77",
    is_go=True,
    is_cgo=True,
    is_split=True,
    has_dwarf=True,
    needs_dwz="d00d",
    line_share=1.0,
)


def source_with(directory, objects):
    for key, text in objects.items():
        (directory / key).parent.mkdir(parents=True, exist_ok=True)
        (directory / key).write_text(text)
    return StoreSource(directory.as_uri())


@pytest.mark.parametrize("kind", ExecutableId._fields)
async def test_a_store_of_the_first_release_opens_by_each_id(tmp_path, kind):
    source = source_with(tmp_path, FIRST_RELEASE)

    (offer,) = await source.find(ExecutableId(**{kind: getattr(FACTS.ids, kind)}))
    (split,) = await source.find_split(offer.needs_split, FACTS.ids)

    assert (offer.facts, offer.size, offer.sha256) == (FACTS, 5, A)
    assert (split.facts.role, split.sha256) == (Role.SPLIT, B)
    assert (await source.fetch(offer, lambda: tmp_path / "download")).read_text() == "hello"


def test_this_release_writes_all_that_the_first_one_reads():
    written = layout.Record.of("app", 5, FACTS, ("00000000000000aa",)).model_dump(mode="json")

    assert json.loads(RECORD).items() <= written.items()
    assert layout.index_key(A) == f"indexes/{BUILDER_VERSION}/{A}"


def test_every_fact_role_and_quality_is_stored():
    facts = dataclasses.replace(FACTS, split_units=("00000000000000bb",), debuglink_crc=0, crc=7, is_extract=True)
    left_out = {field.name for field in dataclasses.fields(facts) if getattr(facts, field.name) == field.default}
    assert left_out == {"debuglink"}, "extend FACTS"  # a store finds a debug file by its checksum, not its name

    for variant in (dataclasses.replace(facts, role=role, quality=quality) for role in Role for quality in Quality):
        text = layout.Record.of("", 1, variant, ("00000000000000aa",)).model_dump_json().encode()
        assert layout.parse_record(text).facts() == variant


def test_upload_writes_the_file_and_a_record_under_each_id(tmp_path, store, demo_symbols):
    (binary,) = demo_symbols.glob("checkout*")
    digest = sha256(binary.read_bytes())

    assert cli("upload", binary, "--store", store).returncode == 0

    keys = {str(path.relative_to(tmp_path / "store")) for path in (tmp_path / "store").rglob("*") if path.is_file()}
    record = json.loads(next((tmp_path / "store").glob("v1/ids/go/*/*")).read_text())
    assert record["go"].encode() in binary.read_bytes()
    (entry,) = (key for key in keys if key.startswith("v1/journal/"))
    assert entry.endswith(digest)
    assert keys - {entry} == {
        f"v1/files/{digest}",
        f"v1/ids/gnu/{record['gnu']}/{digest}",
        f"v1/ids/go/{record['go'].encode().hex()}/{digest}",
        f"v1/ids/htlhash/{record['htlhash']}/{digest}",
    }


async def test_what_a_later_release_adds_is_passed_over_and_damage_is_named(tmp_path):
    objects = {
        f"v1/ids/gnu/01/{A}": RECORD.replace('"name"', '"signature":{"by":"ci"},"name"'),
        f"v1/ids/gnu/01/{B}": RECORD.replace('"executable"', '"source_bundle"'),
        "v1/ids/gnu/01/README": "not a digest",
        f"v1/ids/gnu/02/{A}": RECORD[:40],
    }
    source = source_with(tmp_path, objects)

    assert [offer.facts for offer in await source.find(ExecutableId("01"))] == [FACTS]
    assert [rejection.reason for rejection in await source.find(ExecutableId("02"))] == [Reason.MALFORMED]


@pytest.mark.parametrize("hostile", ["..", "../../files", "01/", "01\n", "a" * 300])
def test_an_id_cannot_shape_a_key(hostile):
    assert layout.id_prefixes(ExecutableId(gnu=hostile, htlhash=hostile)) == []
    assert layout.unit_prefixes((hostile,)) == []
    assert all(prefix.removeprefix("v1/ids/go/").isalnum() for prefix in layout.id_prefixes(ExecutableId(go=hostile)))
