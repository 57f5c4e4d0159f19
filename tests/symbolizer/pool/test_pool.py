import asyncio
import os
from dataclasses import replace
from pathlib import Path

import pytest

from symbolizer import ExecutableId, Reason
from symbolizer.pool import finder, table
from tests.support.executables import c_program, place
from tests.support.pools import (
    NumberedSource,
    ask,
    built,
    eventually,
    name_in,
    numbered,
    only_name,
    until_numbered,
)

pytestmark = pytest.mark.usefixtures("quick_sources")


def held_under(directory):
    """How many descriptors and mappings this process has on indexes there, as the kernel tells it."""
    links = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    indexes = str(directory / "indexes")
    return sum(indexes in link for link in links), Path("/proc/self/maps").read_text().count(indexes)


async def test_a_leased_handle_survives_eviction_from_the_pool_and_the_cache(new_pool, cache):
    async with new_pool(NumberedSource(), max_handles=1, cache_max_bytes=20_000) as pool:
        async with pool.lease([numbered(1)]) as answers:
            (first_file,) = (cache / "indexes").iterdir()
            for number in range(2, 12):
                assert await ask(pool, number) == f"f{number}"
            assert not first_file.exists()
            assert only_name(answers[numbered(1)]) == "f1"
        await ask(pool, 12)
        assert answers[numbered(1)].closed
        assert await ask(pool, 1) == "f1"


async def test_a_lease_outlasts_its_pool(new_pool):
    async with new_pool(NumberedSource()) as pool:
        lease = pool.lease([numbered(1)])
        index = (await lease.__aenter__())[numbered(1)]
    assert only_name(index) == "f1"
    await lease.__aexit__()
    assert index.closed


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 100), os.unlink], ids=["truncated", "deleted"])
async def test_an_executable_seen_once_is_named_after_its_file_is_lost(new_pool, symbols, damage):
    program = c_program("alpha")
    file = place(symbols, program.full)
    async with new_pool() as pool, pool.lease([program.ids]) as answers:
        damage(file)
        assert program.name(answers[program.ids]) == "alpha"
        assert await name_in(pool, program) == "alpha"
    async with new_pool() as restarted:
        assert await name_in(restarted, program) == "alpha"
        assert built(restarted) == 0


async def test_a_cancelled_caller_releases_its_lease_and_cancels_nobody(new_pool):
    source = NumberedSource()
    async with new_pool(source) as pool:
        await ask(pool, 1)
        source.gate.clear()

        async def lease_both():
            async with pool.lease([numbered(1), numbered(2)]):
                pass

        first, second = asyncio.create_task(lease_both()), asyncio.create_task(ask(pool, 2))
        await eventually(lambda: source.finds == 2)
        assert pool.statistics().leased_handles == 1
        first.cancel()
        await asyncio.wait([first])
        assert pool.statistics().leased_handles == 0
        source.gate.set()
        assert await second == "f2"
        assert (source.finds, pool.statistics().leased_handles) == (2, 0)


async def test_a_caller_cancelled_inside_its_block_releases_its_lease(new_pool):
    async with new_pool(NumberedSource()) as pool:
        with pytest.raises(TimeoutError):
            async with pool.lease([numbered(1)]), asyncio.timeout(0):
                await asyncio.Event().wait()
        assert (pool.statistics().open_handles, pool.statistics().leased_handles) == (1, 0)


async def test_a_hundred_concurrent_requests_cause_one_build(new_pool, symbols):
    program = c_program("alpha")
    place(symbols, program.full)
    spellings = [program.ids, ExecutableId(program.ids.gnu), ExecutableId(program.ids.gnu.upper())]
    async with new_pool() as pool:
        names = await asyncio.gather(*(name_in(pool, program, spellings[n % 3]) for n in range(100)))
        assert names == ["alpha"] * 100
        assert (built(pool), pool.statistics().open_handles) == (1, 1)


@pytest.mark.parametrize("limit", [{"max_handles": 8}, {"max_mapped_bytes": 8 * 101_000}], ids=["count", "bytes"])
async def test_descriptors_and_mappings_return_within_the_limits(new_pool, cache, limit):
    source, everything = NumberedSource(padding=100_000), [numbered(number) for number in range(80)]
    async with new_pool(source, **limit) as pool:
        for number in [*range(80)] * 2:
            assert await ask(pool, number) == f"f{number}"
        assert held_under(cache) == (8, 8)
        async with pool.lease(everything) as answers:
            assert [only_name(answers[ids]) for ids in everything] == [f"f{number}" for number in range(80)]
            assert held_under(cache) == (80, 80)
        assert held_under(cache) == (8, 8)
        assert source.finds == 80
    assert held_under(cache) == (0, 0)


async def test_a_batch_larger_than_both_pool_and_cache_is_named_whole(new_pool):
    everything = [numbered(number) for number in range(30)]
    async with new_pool(NumberedSource(), max_handles=1, cache_max_bytes=10_000) as pool:
        for _ in range(2):
            async with pool.lease(everything) as answers:
                assert [only_name(answers[ids]) for ids in everything] == [f"f{number}" for number in range(30)]


async def test_a_warm_lease_never_suspends(new_pool):
    async with new_pool(NumberedSource()) as pool:
        wanted = [numbered(1), ExecutableId()]

        async def lease():
            async with pool.lease(wanted, 30) as answers:
                return [only_name(answers[ids]) for ids in wanted]

        await lease()
        await eventually(lambda: pool.statistics().acquiring == 0)
        with pytest.raises(StopIteration) as finished:
            lease().send(None)
        assert finished.value.value == ["f1", Reason.NO_BUILD_ID]


async def test_max_wait_is_counted_once_for_an_executable(new_pool):
    source = NumberedSource()
    source.gate.clear()
    async with new_pool(source) as pool:
        assert await ask(pool, 1, max_wait=0.2) == Reason.STILL_INDEXING
        with pytest.raises(StopIteration) as finished:
            ask(pool, 1, max_wait=0.2).send(None)
        assert finished.value.value == Reason.STILL_INDEXING
        assert pool.explain(numbered(1)).reason == Reason.STILL_INDEXING
        assert pool.statistics().acquiring == 1
        source.gate.set()
        await eventually(lambda: pool.statistics().acquiring == 0)
        assert await ask(pool, 1, max_wait=0.2) == "f1"


async def test_closing_the_pool_wakes_those_who_wait(new_pool):
    source = NumberedSource()
    source.gate.clear()
    async with new_pool(source) as pool:
        waiter = asyncio.create_task(ask(pool, 1))
        await eventually(lambda: source.finds)
    assert await waiter == Reason.STILL_INDEXING
    with pytest.raises(RuntimeError, match="not open"):
        await ask(pool, 1)


async def test_a_source_that_raises_costs_only_names(new_pool):
    class Faulty(NumberedSource):
        async def find(self, ids, downloads, hints):
            found = await super().find(ids, downloads, hints)
            return found if self.finds > 1 else 1 / 0

    async with new_pool(Faulty(), retry_failed=0.05) as pool:
        assert await ask(pool, 1) == Reason.SOURCE_UNAVAILABLE
        await until_numbered(pool, 1)


async def test_an_executable_that_no_longer_runs_is_forgotten(new_pool, monkeypatch):
    monkeypatch.setattr(finder, "TIDY_EVERY_SECONDS", 0.05)
    async with new_pool(NumberedSource()) as pool:
        await ask(pool, 9)
        monkeypatch.setattr(table, "FORGET_AFTER_SECONDS", 0)
        await eventually(lambda: pool.explain(numbered(9)) is None)
        monkeypatch.undo()
        assert await ask(pool, 9) == "f9"


async def test_a_source_hears_which_of_its_files_are_in_use_also_after_a_restart(new_pool, monkeypatch):
    class Recording(NumberedSource):
        async def find(self, ids, downloads, hints):
            return [replace(offer, record=ids.gnu[-1]) for offer in await super().find(ids, downloads, hints)]

        def mark_used(self, records):
            marks.extend(records)

    monkeypatch.setattr(finder, "TIDY_EVERY_SECONDS", 0.05)
    marks = []
    for finds in (1, 0):
        marks.clear()
        async with new_pool(source := Recording()) as pool:
            await ask(pool, 1)
            assert (set(marks), source.finds) == ({"1"}, finds)
            marks.clear()
            await ask(pool, 1)
            await eventually(lambda: marks)
