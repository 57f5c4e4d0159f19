"""Origins in records, marks, and the snapshots that replicas share."""

import itertools

import pytest

from symbolizer.executables import ExecutableId, FileFacts, Role
from symbolizer.reasons import Quality, SourceUnavailable
from symbolizer.sources.store import StoreSource
from symbolizer.store import marks
from symbolizer.store.client import Store
from symbolizer.store.origin import Origin
from symbolizer.store.writer import StoreWriter
from tests.support.pools import eventually
from tests.support.stores import age, as_the_first_release_wrote

SHA256, FACTS = "a" * 64, FileFacts(ExecutableId("01", "", "02"), Role.EXECUTABLE, Quality.NAMES, line_share=0.0)


@pytest.fixture
def put(store, tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "file").write_text("hello")
    return lambda origin, to=None: StoreWriter(to or Store(store), origin, None).put(
        tmp_path / "file", "", SHA256, 5, FACTS
    )


async def origins(source):
    return {offer.origin for ids in (("01",), ("", "", "02")) for offer in await source.find(ExecutableId(*ids))}


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(Origin, 2)))
async def test_a_later_write_raises_an_origin_and_never_lowers_it(put, store, tmp_path, first, second):
    await put(first)
    (tmp_path / "store/v1/files" / SHA256).unlink()
    await put(second)

    assert await origins(StoreSource(store)) == {max(first, second)}


async def test_a_record_without_an_origin_stays_the_operators(put, store, tmp_path):
    await put(Origin.AGENT)
    as_the_first_release_wrote(tmp_path / "store")
    await put(Origin.AGENT)

    assert await origins(StoreSource(store)) == {Origin.OPERATOR}


async def test_an_agent_that_writes_at_the_same_moment_does_not_lower_it(put, store):
    class Overtaken(Store):
        async def create(self, key, content):
            await put(Origin.OPERATOR)
            await super().create(key, content)

    await put(Origin.AGENT, Overtaken(store))

    assert await origins(StoreSource(store)) == {Origin.OPERATOR}


async def test_credentials_that_cannot_overwrite_still_upload_to_a_store_of_the_first_release(
    put, store, tmp_path, caplog
):
    class WriteOnce(Store):
        async def write(self, key, content):
            if await self.head(key):
                raise SourceUnavailable("it answered 403")
            await super().write(key, content)

    await put(Origin.OPERATOR)
    as_the_first_release_wrote(tmp_path / "store")

    assert not (await put(Origin.OPERATOR, WriteOnce(store))).is_new
    assert "could not be brought up to date: it answered 403" in caplog.text
    assert len(list(tmp_path.glob("store/v1/journal/*/*"))) == 1


async def test_content_alone_is_not_found_until_it_has_a_record(put, store, tmp_path):
    writer, source = StoreWriter(Store(store), Origin.IMAGE, None), StoreSource(store)

    record, _ = await writer.put_content(tmp_path / "file", "app", SHA256, 5, FACTS)
    assert await origins(source) == set()

    assert not await writer.put_record("b" * 64, record)
    assert await writer.put_record(SHA256, record)
    assert [(offer.sha256, offer.origin) for offer in await source.find(FACTS.ids)] == [(SHA256, Origin.IMAGE)]


async def test_a_mark_outlasts_an_outage_and_is_not_repeated(store, tmp_path, monkeypatch):
    monkeypatch.setattr(marks, "_PAUSES_AFTER_FAILURE", (0.01, 0.01))
    warnings, mark = [], tmp_path / "store/seen" / SHA256
    marker = marks.Marks(Store(store), warnings.append)

    marker.soon([SHA256])
    await eventually(lambda: warnings)
    (tmp_path / "store").mkdir()
    await eventually(mark.exists)
    await marker.close()
    mark.unlink()
    marker.soon([SHA256])
    await marker.close()

    assert not mark.exists() and len(warnings) == 1


async def test_each_replica_has_one_snapshot_and_stale_ones_are_deleted(store, tmp_path):
    (tmp_path / "store").mkdir()
    gone, one, other = (StoreSource(store) for _ in range(3))
    await gone.write_sightings(b"stale")
    age(2, tmp_path / "store")
    assert await one.read_sightings() == [b"stale"]

    for source, snapshot in (one, b"replaced"), (one, b"one"), (other, b"other"):
        await source.write_sightings(snapshot)

    assert sorted(await StoreSource(store).read_sightings()) == [b"one", b"other"]
    assert not (tmp_path / "store/v1").exists()
