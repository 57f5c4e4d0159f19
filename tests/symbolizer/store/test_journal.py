"""Uploads and removals reach running pools, warm caches and earlier releases as they should."""

import json
import re
import shutil
import time
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from symbolizer import ExecutableId, Reason, StoreSource
from symbolizer.reasons import SourceUnavailable
from symbolizer.store import journal, layout
from symbolizer.store.client import Store
from symbolizer.store.journal import JournalReader
from symbolizer.store.writer import remove_file
from tests.support.executables import c_program
from tests.support.pools import ask, built, eventually, name_in, numbered, put, until_named
from tests.support.uploads import serving

pytestmark = pytest.mark.usefixtures("quick_sources")
DIGEST = "0" * 64


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


@pytest.fixture(params=["file", "s3"])
def where(request, folder):
    """A store's URL and options."""
    if request.param == "file":
        return folder.as_uri(), None
    s3 = request.getfixturevalue("s3")
    return s3.url(), s3.options


def shift_clock(monkeypatch, seconds):
    monkeypatch.setattr(journal, "time", SimpleNamespace(**vars(time) | {"time": lambda: time.time() + seconds}))


async def until_unnamed(pool, program):
    async def is_unnamed():
        return await name_in(pool, program) is Reason.NOT_FOUND

    await eventually(is_unnamed)


async def test_a_running_pool_follows_uploads_and_removals(new_pool, where):
    program, store = c_program("alpha"), Store(*where, patient=True)
    async with new_pool(StoreSource(*where, share_indexes=True)) as pool:
        assert await name_in(pool, program) is Reason.NOT_FOUND
        for _ in range(2):
            stored = await put(store, program.debug)
            await until_named(pool, program)
            await remove_file(store, *stored)
            await until_unnamed(pool, program)
        assert built(pool) == 1
    assert {key.split("/")[1] async for key, _ in store.list("v1")} == {"journal"}


async def test_a_removal_reaches_a_warm_cache_but_a_lost_store_does_not(new_pool, folder, store):
    program = c_program("alpha")

    async def name_after_a_restart():
        async with new_pool(StoreSource(store, share_indexes=True)) as pool:
            return await name_in(pool, program)

    stored = await put(Store(store), program.full)
    assert await name_after_a_restart() == "alpha"
    away = folder.rename(folder.with_name("away"))
    assert await name_after_a_restart() == "alpha"
    folder.mkdir()  # a mount point
    assert await name_after_a_restart() == "alpha"
    away.replace(folder)

    await remove_file(Store(store), *stored)
    shutil.rmtree(folder / "v1/journal")  # it was long ago
    assert list(folder.glob("indexes/*/*"))
    assert await name_after_a_restart() is Reason.NOT_FOUND
    await put(Store(store), program.full)
    assert await name_after_a_restart() == "alpha"


@pytest.mark.parametrize(("writer", "reader"), [(-7200, 0), (7200, 0), (-600, 600), (600, -600)])
async def test_clocks_may_be_skewed(where, monkeypatch, writer, reader):
    store = Store(*where)
    shift_clock(monkeypatch, reader)
    following = JournalReader(store)
    for id_ in ("first", "second"):
        shift_clock(monkeypatch, writer if id_ == "first" else 0)
        await journal.append(store, "added", DIGEST, [id_])
        shift_clock(monkeypatch, reader)
        assert {tag for change in await following.poll() for tag in change.tags} == {journal.tag_of(id_)}
        assert await following.poll() == []


async def test_old_entries_and_a_large_upload_are_not_listed_for_ever(folder, store, monkeypatch):
    def write(age, count):
        for number in range(count):
            path = folder / f"{journal._position(time.time() - age)}-{number:08x}-added--{DIGEST}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()

    write(86400, 10)
    write(300, 600)
    reader = JournalReader(Store(store))
    assert len(await reader.poll()) == 600
    write(30, 1)
    assert len(await reader.poll()) == 1
    assert len(reader._seen) == 1


async def test_a_poll_is_one_request_from_an_offset_however_many_are_missing(new_pool):
    queries = []

    class Empty(BaseHTTPRequestHandler):
        def do_GET(self):
            queries.append(parse_qs(urlsplit(self.path).query))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<ListBucketResult></ListBucketResult>")

        def log_message(self, *_):
            pass

    with serving(Empty) as host:
        options = {"endpoint": f"http://{host}", "access_key_id": "key", "secret_access_key": "secret"}
        async with new_pool(StoreSource("s3://bucket", options)) as pool:
            await pool.finder.start_deferring(0.2)
            missing = [numbered(number) for number in range(1, 11)]
            for number in range(1, 11):
                assert await ask(pool, number) is Reason.NOT_FOUND
            queries.clear()

            def has_polled_often():
                pool.finder.pending(missing)  # a miss is looked for again only while somebody asks
                return len(queries) >= 10

            await eventually(has_polled_often)
    assert all(query["prefix"] == ["v1/journal/"] and "start-after" in query for query in queries)


async def test_whoever_may_not_use_the_journal_goes_on_without_it(new_pool, folder, store, monkeypatch, caplog):
    def refusing(method):
        def guarded(self, key, *arguments):
            if key.startswith("v1/journal"):
                raise SourceUnavailable("it answered 403", retry_at_once=False)
            return method(self, key, *arguments)

        return guarded

    monkeypatch.setattr(Store, "objects", refusing(Store.objects))
    monkeypatch.setattr(Store, "write", refusing(Store.write))
    program = c_program("alpha")
    async with new_pool(StoreSource(store), retry_missing=0.2) as pool:
        assert await name_in(pool, program) is Reason.NOT_FOUND
        await put(Store(store), program.full)
        await until_named(pool, program)
        assert pool.statistics().source_requests[store, "unavailable"] == 0
    assert "the journal cannot be written" in caplog.text


async def test_the_first_release_finds_what_it_expects_and_its_records_are_completed(folder, store):
    """That release lists only below one id, and ignores the fields that it does not know."""
    program = c_program("alpha", "-Wl,--build-id=none")
    sha256, record = await put(Store(store), program.full)
    keys = {re.sub(r"(?<=journal/).*", "", key) async for key, _ in Store(store).list()}
    by_hash, by_crc = f"v1/ids/htlhash/{record.htlhash}/{sha256}", f"v1/ids/crc/{record.crc:08x}/{sha256}"
    assert keys == {f"v1/files/{sha256}", by_hash, by_crc, "v1/journal/"}

    fields = json.loads((folder / by_hash).read_text())
    assert (fields["role"], fields["offers"]) == ("executable", "lines_and_inlines")
    del fields["crc"], fields["debuglink_crc"], fields["is_extract"]
    (folder / by_hash).write_text(json.dumps(fields))
    (offer,) = await StoreSource(store).find(ExecutableId(htlhash=record.htlhash))
    assert offer.facts.crc is None
    for _ in range(2):
        await put(Store(store), program.full)
    assert layout.parse_record((folder / by_hash).read_bytes()) == record
    assert len(list(folder.glob("v1/journal/*/*"))) == 2
