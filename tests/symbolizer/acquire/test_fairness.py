"""Who goes first, and what slow transfers and slow builds may hold up."""

import asyncio
import hashlib

import pytest

from symbolizer import DebuginfodSource, Reason
from symbolizer.acquire import builder, guarded_source, jobs
from symbolizer.cache.locks import holding
from symbolizer.sources.hints import Hints
from tests.support.debuginfod import serving
from tests.support.executables import c_program
from tests.support.pools import NumberedSource, ask, eventually, name_in, numbered

pytestmark = pytest.mark.usefixtures("quick_sources")


@pytest.fixture
def soon_slow(monkeypatch):
    monkeypatch.setattr(guarded_source, "SLOW_AFTER_SECONDS", 0.05)
    monkeypatch.setattr(guarded_source, "REPORT_AFTER_SECONDS", 0.1)


def start(pool, numbers):
    pool.finder.hint({numbered(number): Hints() for number in numbers})


async def test_the_most_waiting_frames_go_first(new_pool, monkeypatch):
    monkeypatch.setattr(guarded_source, "LOOKUPS_AT_ONCE", 1)
    monkeypatch.setattr("symbolizer.acquire.slots._SORT_EVERY_SECONDS", 0)
    order = []

    class Recording(NumberedSource):
        async def find(self, ids, downloads, hints):
            order.append(int(ids.gnu, 16))
            return await super().find(ids, downloads, hints)

    source = Recording()
    source.gate.clear()
    async with new_pool(source) as pool:
        start(pool, [1])
        await eventually(lambda: order)
        for number, frames in ((2, 20), (3, 50), (4, 5)):
            pool.finder.hint({numbered(number): Hints(frames=frames)})
        await eventually(lambda: len(pool.finder.services.sources[0]._lookups._waiting) == 3)
        for _ in range(100):  # few frames, but in many batches
            pool.finder.needs_hints([numbered(4)])
        source.gate.set()
        await eventually(lambda: len(order) == 4)
    assert order == [1, 4, 3, 2]


@pytest.mark.parametrize("trickling", [8, 50])
async def test_slow_downloads_are_reported_and_hold_up_no_small_file(new_pool, soon_slow, caplog, trickling):
    program, under_way = c_program("alpha"), set()

    async def trickle(request):
        if program.ids.gnu not in request.path:
            under_way.add(request.path)
            await asyncio.Event().wait()

    def is_slow(number):
        return pool.explain(numbered(number)).answers.get(server.url, "").startswith("slow: ")

    async with serving() as server, new_pool(DebuginfodSource(server.url, timeout=500)) as pool:
        server.behaviour = trickle
        server.add(program.ids.gnu, debuginfo=program.full)
        start(pool, range(1, trickling + 1))
        await eventually(lambda: len(under_way) >= min(trickling, guarded_source.LOOKUPS_AT_ONCE))
        await eventually(lambda: "is slow" in caplog.text)
        await eventually(lambda: all(map(is_slow, range(1, trickling + 1))))
        assert pool.finder.pending([numbered(1)])
        guarded_source.SLOW_AFTER_SECONDS = 500  # or a busy machine makes the small file slow too
        assert await name_in(pool, program, max_wait=90) == "alpha"


async def test_slow_fetches_leave_room_for_others_and_all_end(new_pool, soon_slow):
    class Trickling(NumberedSource):
        done, begun, fetching, most = asyncio.Event(), set(), 0, 0

        async def fetch_index(self, key, destination):
            if self._ids[key] != numbered(99):
                self.begun.add(key)
                self.fetching += 1
                self.most = max(self.most, self.fetching)
                try:
                    await self.done.wait()
                finally:
                    self.fetching -= 1
            return await super().fetch_index(key, destination)

    async with new_pool(source := Trickling(), max_builds=1) as pool:
        start(pool, range(1, 41))
        await eventually(lambda: len(source.begun) == 40)
        guarded_source.SLOW_AFTER_SECONDS = 500
        assert await ask(pool, 99, max_wait=90) == "f99"
        assert source.most <= guarded_source.SLOW_AT_ONCE + 1 + builder.FETCHED_AHEAD
        source.done.set()
        assert [await ask(pool, number) for number in range(1, 41)] == [f"f{number}" for number in range(1, 41)]


async def test_downloads_wait_for_the_builds(new_pool, monkeypatch):
    building = asyncio.Event()

    async def build_for_ever(*_):
        building.set()
        await asyncio.Event().wait()

    class Downloading(NumberedSource):
        downloads_to_find, holds_indexes = True, False

        async def find(self, ids, downloads, hints):
            (offer,) = await super().find(ids, downloads, hints)
            (path := downloads.new_file()).write_text(ids.gnu)
            await asyncio.sleep(0.02)
            return [
                type(offer)(offer.facts, ids.gnu, 40, hashlib.sha256(ids.gnu.encode()).hexdigest(), downloaded=path)
            ]

    monkeypatch.setattr(jobs, "build_index", build_for_ever)
    monkeypatch.setattr(guarded_source, "LOOKUPS_AT_ONCE", 2)
    async with new_pool(source := Downloading(), max_builds=1) as pool:
        start(pool, range(1, 101))
        await building.wait()
        await eventually(lambda: not pool.finder.services.builder.keeps_up.is_set())
        await asyncio.sleep(0.5)
        assert source.finds < 50


async def test_a_cold_start_finds_every_program_among_many_misses(new_pool):
    class Sparse(NumberedSource):
        async def find(self, ids, downloads, hints):
            await asyncio.sleep(0.002)
            return await super().find(ids, downloads, hints) if int(ids.gnu, 16) % 11 == 0 else []

    async with new_pool(Sparse()) as pool:
        start(pool, numbers := range(1, 331))
        answers = [await ask(pool, number) for number in numbers]
    assert answers == [Reason.NOT_FOUND if number % 11 else f"f{number}" for number in numbers]


async def test_a_lock_is_waited_for_as_long_as_its_holder_lives(tmp_path):
    events = []

    async def second():
        async with holding(tmp_path / "lock", 1, on_wait=lambda: events.append("waiting")):
            events.append("second")

    async with holding(tmp_path / "lock", 1, on_wait=pytest.fail):
        waiter = asyncio.create_task(second())
        await eventually(lambda: len(events) > 15 or "second" in events)  # it looks ten times a second
        assert "second" not in events
    await waiter
    assert events[-1] == "second"
