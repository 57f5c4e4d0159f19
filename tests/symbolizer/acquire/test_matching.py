import shutil

import pytest

from symbolizer import DirectorySource, ExecutableId, Reason, resolve
from tests.support.executables import bazel_program, c_program, dwz_program, go_program, htlhash, place
from tests.support.pools import built, eventually, frame_in, name_in, until_named

pytestmark = pytest.mark.usefixtures("quick_sources")

BAZEL_GNU_ID = "498919aff001d8366249403a2544fba2d833084f"
ONE_ID = "-Wl,--build-id=0x" + "ab" * 20


async def inlined_names(pool, program):
    async with pool.lease([program.ids]) as answers:
        chains = resolve([answers[program.ids]], range(program.address, program.address + 24)).frames()
    return {frame.name for frames in chains for frame in frames[:-1]}


async def test_each_kind_of_id_finds_its_file(new_pool, symbols):
    program = go_program("gamma")
    place(symbols, program.stripped, c_program("alpha").full)
    gnu, go, htl = program.ids
    async with new_pool() as pool:
        for ids in (ExecutableId(gnu=gnu), ExecutableId(go=go), ExecutableId(htlhash=htl.upper())):
            assert await name_in(pool, program, ids) == "main.gamma"
        assert built(pool) == 1
        assert await name_in(pool, program, ExecutableId(gnu, "another/go/id")) == Reason.NOT_FOUND
        assert await name_in(pool, program, ExecutableId("00" * 20, "", htl)) == Reason.NOT_FOUND


async def test_two_bazel_programs_get_their_own_names_in_the_pool_and_the_cache(new_pool, symbols):
    programs = [bazel_program("first"), bazel_program("second")]
    assert {program.ids.gnu for program in programs} == {BAZEL_GNU_ID}
    assert programs[0].ids != programs[1].ids
    place(symbols, *(program.stripped for program in programs))
    for _ in ("from the directory", "from the cache alone"):
        async with new_pool() as pool:
            for program in programs:
                assert await name_in(pool, program) == program.function
                assert await name_in(pool, program, program.ids._replace(go="")) == program.function
        shutil.rmtree(symbols, ignore_errors=True)


async def test_a_bazel_program_is_never_named_by_its_shared_id(new_pool, symbols):
    first, second = bazel_program("first"), bazel_program("second")
    place(symbols, first.stripped, second.debug)
    async with new_pool() as pool:
        for ids in (
            second.ids,
            first.ids._replace(htlhash=""),
            ExecutableId(BAZEL_GNU_ID),
            ExecutableId(go="redacted"),
        ):
            assert await name_in(pool, first, ids) == Reason.AMBIGUOUS_ID
            assert "Bazel" in pool.explain(ids).detail
        assert built(pool) == 0


@pytest.mark.parametrize("go_id", ["none", "v1.2"])
async def test_a_go_id_that_was_set_by_hand_names_only_the_file_that_ran(new_pool, symbols, go_id):
    old, new = (go_program(name, f"-buildid={go_id}") for name in ("first", "second"))
    assert old.ids[:2] == new.ids[:2]
    place(symbols, old.stripped, old.debug)
    async with new_pool() as pool:
        await pool.finder.start_deferring(1000)
        for ids in (new.ids, new.ids._replace(go=""), ExecutableId(new.ids.gnu), ExecutableId(go=go_id)):
            assert await name_in(pool, new, ids) == Reason.AMBIGUOUS_ID
        assert pool.finder.pending([new.ids, ExecutableId(go=go_id)]) == [new.ids]
        place(symbols, new.stripped)
        await until_named(pool, new)


async def test_programs_linked_with_one_fixed_id_are_told_apart_or_left_unnamed(new_pool, symbols):
    short, long = c_program("short_one", ONE_ID), c_program("long_one", ONE_ID, "-O0")
    place(symbols, short.stripped, short.debug, long.stripped, long.debug)
    async with new_pool() as pool:
        assert [await name_in(pool, program) for program in (short, long)] == ["short_one", "long_one"]
        assert await name_in(pool, short, ExecutableId(short.ids.gnu)) == Reason.AMBIGUOUS_ID


async def test_a_debug_file_that_fits_two_programs_with_one_id_names_neither(new_pool, symbols):
    one, other = c_program("one_a", ONE_ID), c_program("one_b", ONE_ID)
    place(symbols, one.names_only, other.stripped, other.debug)
    async with new_pool() as pool:
        assert await name_in(pool, one, one.ids._replace(htlhash=htlhash(one.names_only))) == "one_a"


async def test_names_are_withdrawn_when_a_second_program_with_the_id_appears(new_pool, symbols):
    short, long = c_program("short_one", ONE_ID), c_program("long_one", ONE_ID, "-O0")
    ids = ExecutableId(short.ids.gnu)
    place(symbols, short.full)
    async with new_pool() as pool:
        assert await name_in(pool, short, ids) == "short_one"
        place(symbols, long.full)
        await eventually(lambda: pool.explain(ids).reason == Reason.AMBIGUOUS_ID)
        assert await name_in(pool, short, ids) == Reason.AMBIGUOUS_ID


async def test_another_program_with_the_id_does_not_replace_the_one_that_ran(new_pool, symbols):
    short, long = c_program("short_one", ONE_ID), c_program("long_one", ONE_ID, "-O0")
    ids = short.ids._replace(htlhash=htlhash(short.names_only))
    file = place(symbols, short.names_only)
    async with new_pool() as pool:
        assert await name_in(pool, short, ids) == "short_one"
    file.unlink()
    place(symbols, long.full)
    async with new_pool() as pool:
        assert await name_in(pool, short, ids) == "short_one"
        assert built(pool) == 0


async def test_a_program_with_no_gnu_id_is_found_by_htlhash(new_pool, symbols):
    program = c_program("bare", "-Wl,--build-id=none")
    place(symbols, program.full)
    async with new_pool() as pool:
        assert await name_in(pool, program, ExecutableId(htlhash=htlhash(program.full))) == "bare"
        assert await name_in(pool, program) == Reason.NOT_FOUND


async def test_two_programs_that_even_share_an_htlhash_are_both_left_unnamed(new_pool, symbols):
    one, other = (c_program(name, "-Wl,--build-id=none") for name in ("one_a", "one_b"))
    assert one.ids == other.ids
    place(symbols, one.stripped, other.stripped)
    async with new_pool() as pool:
        assert await name_in(pool, one) == Reason.AMBIGUOUS_ID


async def test_a_file_with_the_right_name_and_the_wrong_id_is_never_used(new_pool, symbols):
    wanted, other = c_program("alpha"), c_program("beta")
    gnu = wanted.ids.gnu
    for name in ("alpha", "alpha.debug", f".build-id/{gnu[:2]}/{gnu[2:]}.debug", f"{gnu}/debuginfo"):
        (symbols / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(other.full, symbols / name)
    async with new_pool() as pool:
        assert await name_in(pool, wanted) == Reason.NOT_FOUND
        assert pool.explain(wanted.ids).answers == {str(symbols): "not_found"}


@pytest.mark.parametrize("text", ["../../etc/passwd", "abc", "ab\n", "ab" * 500, "\udcff"])
async def test_text_that_is_no_id_reaches_no_source(new_pool, text):
    ids = ExecutableId(gnu=text, htlhash=text)
    async with new_pool() as pool:
        assert await name_in(pool, c_program("alpha"), ids) == Reason.NO_BUILD_ID
        assert not any(pool.statistics().source_requests.values())


async def test_a_stripped_file_leads_to_its_debug_file_in_an_earlier_source(new_pool, tmp_path):
    program = c_program("alpha")
    place(tmp_path / "debug", program.debug)
    place(tmp_path / "deployed", program.stripped)
    async with new_pool(DirectorySource(tmp_path / "debug"), DirectorySource(tmp_path / "deployed")) as pool:
        frame = await frame_in(pool, program, ExecutableId(htlhash=program.ids.htlhash))
        assert (frame.name, frame.line) == ("alpha", 5)


async def test_a_dwz_file_is_used_only_from_a_source_and_also_when_it_comes_late(new_pool, symbols):
    program, common = dwz_program("delta")
    assert bytes(common) in program.debug.read_bytes() and common.exists()
    place(symbols, program.debug)
    async with new_pool() as pool:
        assert "scale" not in await inlined_names(pool, program)
        assert "dwz" in pool.explain(program.ids).detail
        place(symbols / "elsewhere", common)
        await eventually(lambda: not pool.explain(program.ids).detail)
        assert await inlined_names(pool, program) == {"scale"}


async def test_a_dwo_file_is_used_only_from_a_source_and_also_when_it_comes_late(new_pool, symbols):
    program = c_program("split", "-gsplit-dwarf")
    (dwo,) = program.full.parent.glob("*.dwo")
    place(symbols, program.full)
    async with new_pool() as pool:
        assert await inlined_names(pool, program) == set()
        assert ".dwo" in pool.explain(program.ids).detail
        place(symbols, dwo)
        await eventually(lambda: not pool.explain(program.ids).detail)
        assert await inlined_names(pool, program) == {"scale"}
