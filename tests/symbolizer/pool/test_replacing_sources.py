"""The sources of a running pool are replaced."""

import asyncio

import pytest

from symbolizer import DebuginfodSource, DirectorySource, Reason
from tests.support.debuginfod import serving
from tests.support.executables import c_program, place
from tests.support.pools import NumberedSource, ask, eventually, name_in, numbered

pytestmark = pytest.mark.usefixtures("quick_sources")


class Empty(NumberedSource):
    name, holds_indexes, closed = "empty", False, 0

    async def find(self, ids, downloads, hints):
        await super().find(ids, downloads, hints)
        return []

    async def close(self):
        self.closed += 1


async def test_what_was_not_found_is_looked_for_in_a_new_source_when_it_is_next_asked_for(new_pool, symbols):
    alpha, kept = c_program("alpha"), Empty()
    place(symbols, alpha.full)
    async with new_pool(kept, retry_missing=3600) as pool:
        assert await name_in(pool, alpha) == Reason.NOT_FOUND
        await pool.finder.replace_sources([kept, DirectorySource(symbols)])
        assert (pool.statistics().acquiring, await name_in(pool, alpha)) == (0, "alpha")
        assert (kept.finds, kept.closed) == (1, 0)
    assert kept.closed == 1


async def test_a_download_from_a_removed_source_ends_and_serves(new_pool):
    alpha, may_answer = c_program("alpha"), asyncio.Event()

    async def waiting(request):
        await may_answer.wait()

    async with serving() as server, new_pool(removed := DebuginfodSource(server.url)) as pool:
        server.add(alpha.ids.gnu, debuginfo=alpha.full)
        server.behaviour = waiting
        naming = asyncio.create_task(name_in(pool, alpha))
        await eventually(lambda: server.requests)
        await pool.finder.replace_sources([])
        may_answer.set()
        assert await naming == "alpha"
        await eventually(lambda: removed._session.closed)
        assert await ask(pool, 1) == Reason.NOT_FOUND
        assert (server.kinds, pool.statistics().source_requests) == (["debuginfo"], {})


async def test_waiting_batches_get_the_new_sources_answer_and_queued_questions_are_not_sent(new_pool):
    removed = Empty()
    removed.gate.clear()
    async with new_pool(removed) as pool:
        asking = asyncio.gather(*(ask(pool, number) for number in range(20)))
        await eventually(lambda: removed.finds)
        await pool.finder.replace_sources([NumberedSource()])
        sent = removed.finds
        removed.gate.set()
        assert await asking == [f"f{number}" for number in range(20)]
        assert removed.finds == sent < 20
        await eventually(lambda: removed.closed)
    assert removed.closed == 1


async def test_a_pool_that_closes_does_not_wait_for_a_removed_source(new_pool):
    removed = Empty()
    removed.gate.clear()
    async with new_pool(removed) as pool:
        async with pool.lease([numbered(1)], max_wait=0):
            await eventually(lambda: removed.finds)
        await pool.finder.replace_sources([])
    assert removed.closed == 1


class Broken(Empty):
    async def start(self, context):
        raise OSError("it cannot start")


async def test_a_reload_that_fails_half_way_closes_what_it_opened_and_changes_nothing(new_pool):
    async with new_pool(NumberedSource()) as pool:
        with pytest.raises(OSError, match="cannot start"):
            await pool.finder.replace_sources([opened := Empty(), Broken()])
        assert (opened.closed, await ask(pool, 1)) == (1, "f1")


async def test_a_pool_that_fails_to_open_closes_what_it_opened(new_pool, cache):
    with pytest.raises(OSError, match="cannot start"):
        await new_pool(opened := Empty(), Broken()).__aenter__()
    assert (opened.closed, list(cache.glob("scratch/*"))) == (1, [])
