"""Which executables a deferred record waits for, and hints."""

import asyncio
import shutil
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web

from symbolizer import DebuginfodSource, DirectorySource, ExecutableId, Reason, StoreSource
from symbolizer.cache import disk
from symbolizer.pool import finder, snapshots
from symbolizer.pool import pool as pool_module
from symbolizer.pool.sightings import Sighting, Sightings
from symbolizer.reasons import SourceUnavailable
from symbolizer.sources.hints import Hints
from tests.support.debuginfod import serving
from tests.support.executables import c_program, place
from tests.support.pools import NumberedSource, ask, eventually, name_in, numbered, until_idle, until_numbered

pytestmark = pytest.mark.usefixtures("quick_sources")
ONE, DELAY = [numbered(1)], 1000


class Scripted(NumberedSource):
    reports_changes = True
    has_it = is_down = False

    async def find(self, ids, downloads, hints):
        found = await super().find(ids, downloads, hints)
        if self.is_down:
            raise SourceUnavailable("it is down", retry_at_once=False)
        return found if self.has_it else []


class ByImage(NumberedSource):
    name, uses_hints = "images", True

    async def find(self, ids, downloads, hints):
        found = await super().find(ids, downloads, hints)
        return found if "app:2" in hints.images else []


@pytest.fixture
def let_the_delay_pass(monkeypatch):
    ahead = []
    clock = SimpleNamespace(time=lambda: time.time() + sum(ahead), monotonic=time.monotonic)
    monkeypatch.setattr(finder, "time", clock)
    monkeypatch.setattr(pool_module, "time", clock)
    return lambda: ahead.append(DELAY + 1)


@pytest.fixture
def deferring(new_pool):
    @asynccontextmanager
    async def deferring(*sources, max_delay=DELAY, **settings):
        async with new_pool(*sources, **settings) as pool:
            await pool.finder.start_deferring(max_delay)
            yield pool

    return deferring


async def test_a_miss_is_pending_until_max_delay_and_a_restart_remembers(deferring, let_the_delay_pass, monkeypatch):
    async with deferring(Scripted()) as pool:
        assert pool.finder.pending([*ONE, ExecutableId("not hex"), ExecutableId()]) == ONE
        await until_idle(pool)
        assert pool.finder.pending(ONE) == ONE
    async with deferring(Scripted()) as pool:
        assert await ask(pool, 1) is Reason.NOT_FOUND
        assert pool.finder.pending(ONE) == ONE
        let_the_delay_pass()
        assert pool.finder.pending(ONE) == []

    monkeypatch.setattr(disk, "BUILDER_VERSION", "next")
    source = Scripted()
    source.gate.clear()
    async with deferring(source) as pool:
        assert pool.finder.pending([*ONE, numbered(2)]) == [numbered(2)]
        await eventually(lambda: source.finds == 2)
        assert pool.finder.pending(ONE) == []
        source.is_down = True
        source.gate.set()
        await until_idle(pool)
        assert pool.finder.pending([*ONE, numbered(2)]) == [numbered(2)]


async def test_a_slow_or_failing_source_keeps_it_pending_past_max_delay(deferring, let_the_delay_pass):
    source = Scripted()
    source.gate.clear()
    async with deferring(source, retry_failed=0.05) as pool:
        pool.finder.pending(ONE)
        let_the_delay_pass()
        assert pool.finder.pending(ONE) == ONE
        source.is_down = True
        source.gate.set()
        assert await ask(pool, 1) is Reason.SOURCE_UNAVAILABLE
        assert pool.finder.pending(ONE) == ONE
        source.is_down, source.has_it = False, True
        await pool.finder.wait_while_pending(ONE, 500)
        assert await ask(pool, 1, max_wait=0) == "f1"


async def test_waiting_ends_at_max_delay_or_after_its_own_seconds(deferring):
    async with deferring(Scripted()) as pool:
        assert await pool.finder.wait_while_pending(pool.finder.pending(ONE), 0.05) == ONE
    async with deferring(Scripted(), max_delay=0.3) as pool, asyncio.timeout(90):
        assert await pool.finder.wait_while_pending(pool.finder.pending([numbered(2)]), 500) == []


async def test_a_known_miss_is_pending_again_once_its_download_begins(deferring, let_the_delay_pass):
    class Downloading(Scripted):
        async def find(self, ids, downloads, hints):
            self.downloads = downloads
            return await super().find(ids, downloads, hints)

    async with deferring(source := Downloading()) as pool:
        await ask(pool, 1)
        let_the_delay_pass()
        source.gate.clear()
        source.context.changed([numbered(1).gnu])
        await eventually(lambda: source.finds == 2)
        source.downloads.new_file()
        assert pool.finder.pending(ONE) == []
        source.downloads.began()
        assert pool.finder.pending(ONE) == ONE


async def test_misses_cost_no_task_timer_or_file_and_few_are_searched_at_once(deferring, cache, monkeypatch):
    monkeypatch.setattr(finder, "SEARCHES_AT_ONCE", 8)
    async with deferring(source := Scripted()) as pool:
        tasks = len(asyncio.all_tasks())
        assert len(pool.finder.pending(map(numbered, range(300)))) == 300
        assert len(asyncio.all_tasks()) <= tasks + 8
        await until_idle(pool)
        assert source.finds == 300
        assert sum(not timer.cancelled() for timer in asyncio.get_running_loop()._scheduled) < 10
    assert sum(path.is_file() for path in cache.rglob("*")) == 2


async def test_a_new_pod_learns_the_known_misses_from_a_shared_store(deferring, tmp_path, cache, let_the_delay_pass):
    (folder := tmp_path / "store").mkdir()
    async with deferring(StoreSource(folder.as_uri(), share_indexes=True)) as pool:
        await ask(pool, 1)
        await eventually(lambda: any(folder.iterdir()))
    shutil.rmtree(cache)
    let_the_delay_pass()
    async with deferring(StoreSource(folder.as_uri())) as pool:
        assert pool.finder.pending([*ONE, numbered(2)]) == [numbered(2)]
    assert not (folder / "v1").exists()


async def test_a_slow_store_delays_no_start_and_its_snapshots_still_count(deferring, monkeypatch):
    class Slow(Scripted):
        async def read_sightings(self):
            await self.gate.wait()
            return [known.dump()]

    monkeypatch.setattr(snapshots, "WAIT_FOR_STORES_SECONDS", 0.01)
    (known := Sightings()).put(numbered(1), Sighting(1, True, 0.0))
    (source := Slow()).gate.clear()
    async with deferring(source) as pool:
        assert pool.finder.pending(ONE) == ONE
        source.gate.set()
        assert await pool.finder.wait_while_pending(ONE, 90) == []


async def test_a_stripped_file_waits_for_its_debug_file_even_while_that_is_half_copied(deferring, symbols):
    program = c_program("alpha", "-rdynamic")
    place(symbols, program.stripped)
    async with deferring() as pool:
        assert await name_in(pool, program) == "alpha"
        assert pool.finder.pending([program.ids])
        (symbols / "debug").write_bytes(program.debug.read_bytes()[:-200])
        await eventually(lambda: "debug" in pool.explain(program.ids).detail)
        assert pool.finder.pending([program.ids])
        (symbols / "debug").write_bytes(program.debug.read_bytes())
        await pool.finder.wait_while_pending([program.ids], 500)
        async with pool.lease([program.ids], 0) as answers:
            assert program.frame(answers[program.ids]).line


async def test_debuginfod_is_asked_again_before_max_delay_and_not_after(deferring):
    program, max_delay = c_program("alpha"), 3
    both = [program.ids, numbered(1)]
    async with serving() as server, deferring(DebuginfodSource(server.url), max_delay=max_delay) as pool:
        assert await name_in(pool, program) is Reason.NOT_FOUND
        server.add(program.ids.gnu, debuginfo=program.full)
        await pool.finder.wait_while_pending(pool.finder.pending(both), 500)
        assert await name_in(pool, program, max_wait=0) == "alpha"
        await eventually(lambda: (pool.explain(numbered(1)).next_try or 0) > time.time() + 200)
        assert sum(numbered(1).gnu in request.path for request in server.requests) <= 16


@pytest.mark.parametrize(("status", "holds_records"), [(403, False), (401, False), (503, True)])
async def test_a_servers_refusal_is_a_miss_and_its_outage_is_not(deferring, let_the_delay_pass, status, holds_records):
    async def answer(request):
        return web.Response(status=status)

    executables = [numbered(number) for number in range(8)]  # enough to open the breaker
    async with serving() as server, deferring(DebuginfodSource(server.url)) as pool:
        server.behaviour = answer
        assert {await ask(pool, number) for number in range(8)} == {Reason.SOURCE_UNAVAILABLE}
        assert pool.finder.pending(executables) == executables
        await until_idle(pool)
        let_the_delay_pass()
        assert pool.finder.pending(executables) == executables * holds_records


async def test_new_hints_reach_a_source_that_uses_them_and_no_other(deferring, let_the_delay_pass, monkeypatch):
    plain, images = Scripted(), ByImage()
    async with deferring(plain, images) as pool:
        assert pool.finder.needs_hints(ONE) == ONE
        pool.finder.hint({numbered(1): Hints(images=("app:1",))})
        assert pool.finder.needs_hints(ONE) == []
        assert await ask(pool, 1) is Reason.NOT_FOUND
        pool.finder.pending(ONE)
        let_the_delay_pass()
        pool.finder.hint({numbered(1): Hints(images=("app:1",), frames=7)})
        assert pool.finder.pending(ONE) == []

        monkeypatch.setattr(finder, "_LONGEST_HINT_PAUSE_SECONDS", 0)
        await eventually(lambda: pool.finder.needs_hints(ONE))
        pool.finder.hint({numbered(1): Hints(images=("app:2",))})
        await until_numbered(pool, 1)
        assert (plain.finds, images.finds) == (1, 2)
        assert pool.finder.needs_hints(ONE) == []


async def test_a_miss_that_runs_in_forty_images_stays_known(deferring, let_the_delay_pass):
    async with deferring(ByImage()) as pool:
        await ask(pool, 1)
        let_the_delay_pass()
        for number in [*range(40)] * 2:
            pool.finder.hint({numbered(1): Hints(images=(f"other:{number}",))})
            assert pool.finder.pending(ONE) == []
            await asyncio.sleep(0)


async def test_a_source_hears_only_of_what_it_may_be_asked(deferring):
    source = NumberedSource()
    source.may_ask = lambda hints: "libc.so.6" in hints.file_names
    async with deferring(source) as pool:
        pool.finder.hint({numbered(1): Hints(("private",)), numbered(2): Hints(("libc.so.6",))})
        assert [await ask(pool, number) for number in (1, 2, 3)] == [Reason.NOT_FOUND, "f2", Reason.NOT_FOUND]
        assert source.finds == 1
        assert pool.explain(numbered(1)).answers[source.name].startswith("not asked")


async def test_a_file_in_a_later_source_leads_on_to_a_better_one_in_an_earlier(deferring, symbols):
    program = c_program("alpha")
    place(symbols, program.stripped)
    async with serving() as server, deferring(DebuginfodSource(server.url), DirectorySource(symbols)) as pool:
        server.add(program.ids.gnu, debuginfo=program.debug)
        assert await name_in(pool, program, ExecutableId(htlhash=program.ids.htlhash)) == "alpha"
