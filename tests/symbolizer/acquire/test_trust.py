"""Who may name a program, when files from several origins claim its id."""

import logging

import pytest

from symbolizer import DebuginfodSource, DirectorySource, ExecutableId, Reason, StoreSource, resolve
from symbolizer.store.client import Store
from symbolizer.store.origin import Origin
from tests.support.debuginfod import serving
from tests.support.executables import c_program, dwz_program, htlhash, place
from tests.support.pools import eventually, name_in, put, until_named

pytestmark = pytest.mark.usefixtures("quick_sources")

ONE_ID = "-Wl,--build-id=0x" + "ab" * 20
BY_GNU_ID = ExecutableId("ab" * 20)
LESSER = [Origin.AGENT, Origin.IMAGE]


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    return Store((tmp_path / "store").as_uri())


@pytest.fixture
def real():
    return c_program("real_one", ONE_ID)


@pytest.fixture
def other():
    return c_program("other_one", ONE_ID, "-O0")


@pytest.fixture
def forged(real, tmp_path):
    """It agrees with the real debug file in all but a name, and is larger."""
    (path := tmp_path / "forged").write_bytes(real.debug.read_bytes().replace(b"real_one", b"fake_one") + bytes(64))
    return path


@pytest.mark.parametrize("origin", LESSER)
async def test_the_operators_file_outranks_a_forgery_and_another_program(
    new_pool, store, real, other, forged, origin, caplog
):
    await put(store, real.debug)
    for path in (forged, other.full):
        await put(store, path, origin)
    async with new_pool(StoreSource(store.url)) as pool:
        for ids in (real.ids, BY_GNU_ID):
            assert await name_in(pool, real, ids) == "real_one"
            rivals = " ".join(pool.explain(ids).rivals)
            assert "(forged)" in rivals and "is another program" in rivals and origin.name.lower() in rivals
    assert any("(forged)" in record.message for record in caplog.records if record.levelno == logging.WARNING)


@pytest.mark.parametrize("origin", LESSER)
async def test_a_replica_that_took_a_lesser_file_agrees_once_the_operators_arrives(
    new_pool, store, real, forged, origin
):
    for path in (real.stripped, forged):
        await put(store, path, origin)
    async with new_pool(StoreSource(store.url)) as pool:
        assert (await name_in(pool, real) == "fake_one") == (origin is Origin.AGENT)  # no image vouches for it
        await put(store, real.debug)
        await until_named(pool, real)


async def test_an_agents_file_does_not_hide_a_later_sources(new_pool, store, real, forged):
    await put(store, forged, Origin.AGENT)
    async with serving() as server, new_pool(StoreSource(store.url), DebuginfodSource(server.url)) as pool:
        server.add(real.ids.gnu, debuginfo=real.debug)
        assert await name_in(pool, real) == "real_one"


async def test_the_file_that_ran_wins_over_the_operators_other_program(new_pool, store, real, other):
    await put(store, other.full)
    await put(store, real.full, Origin.AGENT)
    async with new_pool(StoreSource(store.url)) as pool:
        assert await name_in(pool, real, real.ids._replace(htlhash=htlhash(real.full))) == "real_one"


async def test_copies_from_an_image_that_lacks_the_file_that_ran_name_nothing(new_pool, store, real, other):
    await put(store, other.full, Origin.IMAGE)
    async with new_pool(StoreSource(store.url)) as pool:
        assert await name_in(pool, real) == Reason.NOT_FOUND
        assert len(pool.explain(real.ids).rivals) == 1
        assert await name_in(pool, other, BY_GNU_ID) == "other_one"


async def test_replicas_agree_when_the_operator_uploads_a_second_program_with_the_id(new_pool, store, real, other):
    await put(store, real.full)
    async with new_pool(StoreSource(store.url)) as pool:
        assert await name_in(pool, real, BY_GNU_ID) == "real_one"
        await put(store, other.full)
        await eventually(lambda: pool.explain(BY_GNU_ID).reason is Reason.AMBIGUOUS_ID)
        assert len(pool.explain(BY_GNU_ID).rivals) == 2


async def test_a_programs_own_halves_are_no_rivals(new_pool, store, real):
    await put(store, real.stripped, Origin.IMAGE)
    await put(store, real.debug)
    await put(store, real.full)
    async with new_pool(StoreSource(store.url)) as pool:
        assert (await name_in(pool, real), pool.explain(real.ids).rivals) == ("real_one", ())


@pytest.mark.parametrize("origin", LESSER)
async def test_a_lesser_dwz_file_adds_no_name_to_the_operators_debug_file(new_pool, store, symbols, tmp_path, origin):
    program, common = dwz_program("delta")
    (forged := tmp_path / "forged").write_bytes(common.read_bytes().replace(b"scale", b"fakes"))
    await put(store, forged, origin)
    place(symbols, program.debug, common)
    async with new_pool(StoreSource(store.url), DirectorySource(symbols)) as pool, pool.lease([program.ids]) as answers:
        chains = resolve([answers[program.ids]], range(program.address, program.address + 24)).frames()
    assert {frame.name for frames in chains for frame in frames[:-1]} == {"scale"}
