"""Ids that a profile has padded or mislabelled, and programs that have none."""

import shutil
from dataclasses import replace

import pytest

from symbolizer import DebuginfodSource, DirectorySource, ExecutableId, Reason, StoreSource
from symbolizer.acquire import matching
from symbolizer.executables import FileFacts, Role
from symbolizer.reasons import Quality
from symbolizer.store.client import Store
from tests.support.debuginfod import serving
from tests.support.executables import c_program, htlhash, place, run
from tests.support.pools import eventually, name_in, put, until_idle, until_named
from tests.support.tools import need

pytestmark = pytest.mark.usefixtures("quick_sources")
SHORT = "0123456789abcdef0123456789abcd00"  # it ends in a zero of its own
PADDED = ExecutableId(SHORT.ljust(40, "0"))


def with_id(name, gnu):
    return c_program(name, f"-Wl,--build-id=0x{gnu}")


@pytest.fixture(params=["directory", "store"])
def supply(request, symbols):
    """A source, and a way to add a file to it."""

    async def add(path):
        if request.param == "store":
            await put(Store(symbols.as_uri()), path)
        else:
            place(symbols, path)

    return (StoreSource(symbols.as_uri()) if request.param == "store" else DirectorySource(symbols)), add


@pytest.mark.parametrize(
    ("gnu", "readings"),
    [
        ("ab" * 16 + "00" * 4, ["ab" * 16]),
        ("ab" * 8 + "00" * 12, ["ab" * 8 + "00" * 8, "ab" * 8]),
        ("ab" * 20 + "00" * 12, ["ab" * 20]),
        ("ab" * 11 + "c0" + "00" * 8, ["ab" * 11 + "c0" + "00" * 4, "ab" * 11 + "c0"]),
        ("ab" * 17 + "00" * 3, []),
        ("00" * 20, []),
        ("", []),
    ],
)
def test_what_a_padded_id_may_stand_for(gnu, readings):
    assert [ids.gnu for ids in matching.other_readings(ExecutableId(gnu))] == readings


async def test_a_padded_id_finds_a_file_that_comes_later(new_pool, supply):
    (source, add), program = supply, replace(with_id("alpha", SHORT), ids=PADDED)
    async with new_pool(source) as pool:
        assert await name_in(pool, program) is Reason.NOT_FOUND
        await add(program.debug)
        await until_named(pool, program)
        assert await name_in(pool, program, ExecutableId(SHORT + "00000001")) is Reason.NOT_FOUND


async def test_a_file_with_the_whole_id_wins_in_whatever_source(new_pool, symbols):
    short, whole = with_id("alpha", SHORT), with_id("beta", PADDED.gnu)
    place(symbols, short.full)
    async with serving() as server, new_pool(DirectorySource(symbols), DebuginfodSource(server.url)) as pool:
        server.add(PADDED.gnu, debuginfo=whole.full)
        assert await name_in(pool, whole, PADDED) == "beta"


async def test_debuginfod_is_asked_for_the_id_without_its_padding(new_pool):
    program = with_id("alpha", SHORT)
    async with serving() as server, new_pool(DebuginfodSource(server.url)) as pool:
        server.add(SHORT, debuginfo=program.full)
        assert await name_in(pool, program, PADDED) == "alpha"


@pytest.mark.parametrize("is_padded", [True, False])
async def test_the_file_that_ran_corrects_the_gnu_id(new_pool, symbols, is_padded):
    program = c_program("alpha", f"-Wl,--build-id=0x{SHORT}", "-rdynamic")
    program = replace(program, ids=program.ids._replace(gnu=PADDED.gnu if is_padded else program.ids.htlhash))
    place(symbols, program.stripped)
    async with new_pool() as pool:
        assert await name_in(pool, program) == "alpha"
        place(symbols, program.debug)
        await until_named(pool, program, with_lines=True)


async def test_a_program_without_a_build_id_is_joined_by_its_debuglink(new_pool, supply, tmp_path):
    source, add = supply
    program, other = (c_program(name, "-Wl,--build-id=none") for name in ("alpha", "aplha"))  # their code is the same
    linked = shutil.copy(program.stripped, tmp_path / "linked")
    run(need("objcopy"), f"--add-gnu-debuglink={program.debug}", linked)
    program = replace(program, ids=ExecutableId(htlhash=htlhash(linked)))
    await add(linked)
    await add(other.debug)
    async with new_pool(source) as pool:
        assert isinstance(await name_in(pool, program), Reason)
        await add(program.debug)
        await until_named(pool, program, with_lines=True)
        await pool.finder.start_deferring(1000)
        await eventually(lambda: not pool.finder.pending([program.ids]))
        await until_idle(pool)
        answer = pool.explain(program.ids).answers[source.name]
        assert answer.startswith("found ") and answer.endswith("(lines and inlines)")


def test_a_checksum_that_agrees_by_chance_joins_nothing():
    program = FileFacts(
        ExecutableId(htlhash="ab"), Role.EXECUTABLE, Quality.NOTHING, text_span=(16, 9), debuglink_crc=0
    )
    debug = FileFacts(ExecutableId(), Role.DEBUG, Quality.NAMES, text_span=(16, 9), crc=0)
    assert matching.is_linked(program, debug)
    assert not matching.is_linked(program, replace(debug, text_span=(16, 10)))
    assert not matching.is_linked(replace(program, debuglink_crc=None), replace(debug, crc=None))
