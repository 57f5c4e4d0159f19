import asyncio
import errno
import fcntl
import os
import subprocess
import sys
import time

import pytest

from symbolizer import DirectorySource, NoSymbols, Reason
from symbolizer.acquire import builder, jobs
from symbolizer.acquire.budget import BuildBudget, memory_limit
from symbolizer.cache import disk
from symbolizer.cache.disk import DiskCache, Kind, key_of, sha256_of
from tests.support.executables import c_program, htlhash, place
from tests.support.pools import NumberedSource, ask, built, eventually, name_in, until_named, until_numbered

pytestmark = pytest.mark.usefixtures("quick_sources")

WRITER = """
import sys, pathlib
from symbolizer.cache import disk
from symbolizer.cache.disk import DiskCache, Kind, key_of
cache = DiskCache(pathlib.Path(sys.argv[1]), 200_000)
cache.open()
for number in range(300):
    cache.write_json(Kind.INDEXES, key_of(number % 60), "x" * 8000)
    assert cache.read_json(Kind.INDEXES, key_of((number + 55) % 60)) in (None, "x" * 8000)
cache.close()
"""


def size_of(cache):
    return sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())


async def test_the_cache_is_bounded_and_keeps_what_is_in_use(new_pool, cache):
    source = NumberedSource(padding=20_000)
    async with new_pool(source, max_handles=1, cache_max_bytes=200_000) as pool:
        for number in range(1, 41):
            assert [await ask(pool, number), await ask(pool, 0)] == [f"f{number}", "f0"]
            assert size_of(cache) <= pool.statistics().cache_bytes <= 200_000
        assert source.finds == 41
    async with new_pool(cache_max_bytes=60_000):
        assert 0 < size_of(cache) <= 60_000


def test_several_processes_keep_one_bound_and_see_only_whole_files(cache):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, cache]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert 100_000 < size_of(cache) <= 200_000
    assert {path.stat().st_size for path in (cache / "indexes").iterdir()} == {8002}


def test_only_our_own_files_and_only_dead_downloads_are_deleted(cache):
    living, killed = DiskCache(cache, 5000), DiskCache(cache, 5000)
    kept = [living.new_file(), cache / "indexes/thesis.tex", cache / "scratch/notes.txt"]
    abandoned = killed.new_file()
    killed._release_scratch()
    for path in (*kept, abandoned):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(10_000))
        for old in (path, path.parent):
            os.utime(old, (0, 0))
    restarted = DiskCache(cache, 5000)
    restarted.open()
    assert all(path.exists() for path in kept)
    assert not abandoned.exists()
    living.close()
    restarted.close()


async def test_replicas_on_one_cache_build_once(new_pool, symbols):
    program = c_program("alpha")
    place(symbols, program.full)
    async with new_pool() as one, new_pool() as two:
        assert await asyncio.gather(name_in(one, program), name_in(two, program)) == ["alpha", "alpha"]
        assert built(one) + built(two) == 1


async def test_a_stopped_process_is_waited_for_only_until_a_deadline(new_pool, symbols, cache, monkeypatch):
    monkeypatch.setattr(builder, "WAIT_FOR_ANOTHER_PROCESS_SECONDS", 1)
    program = c_program("alpha")
    place(symbols, program.full)
    async with new_pool() as pool:
        with open(cache / "scratch" / f"{key_of(sha256_of(program.full))}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            began = time.monotonic()
            assert await name_in(pool, program) == "alpha"
            assert time.monotonic() - began >= 1


def flip_a_name(content):
    return content.replace(b"alpha", b"alphb")


@pytest.mark.parametrize(
    ("kind", "damage", "builds"),
    [
        (Kind.INDEXES, flip_a_name, 1),
        (Kind.INDEXES, lambda content: content[:-9], 1),
        (Kind.INDEXES, lambda content: content[:8] + bytes(4) + content[12:], 1),
        (Kind.POINTERS, lambda content: b'{"key": "../../x"}', 0),
        (Kind.CATALOGS, lambda content: content[:50], 0),
        (Kind.CATALOGS, lambda content: content.replace(b"role", b"rule"), 0),
    ],
    ids=["changed byte", "cut short", "older builder", "bad pointer", "cut catalog", "changed catalog"],
)
async def test_what_is_damaged_or_outdated_is_made_again(new_pool, symbols, cache, kind, damage, builds):
    program = c_program("alpha")
    place(symbols, program.full)
    async with new_pool() as pool:
        await name_in(pool, program)
    (file,) = (cache / kind).iterdir()
    file.write_bytes(damage(file.read_bytes()))
    async with new_pool() as pool:
        assert (await name_in(pool, program), built(pool)) == ("alpha", builds)


async def test_an_index_damaged_after_its_handle_was_evicted_is_not_mapped_again(new_pool, cache):
    async with new_pool(NumberedSource(), max_handles=1) as pool:
        await ask(pool, 1)
        (file,) = (cache / "indexes").iterdir()
        await ask(pool, 2)
        file.write_bytes(file.read_bytes().replace(b"f1f.c", b"f7f.c"))
        os.utime(file, (1, 1))
        assert await ask(pool, 1) == "f1"


async def test_an_answer_is_given_only_once_a_restart_would_find_it(new_pool, cache):
    async with new_pool(NumberedSource()) as pool:
        for number in range(1, 20):
            await ask(pool, number, max_wait=90)
            assert len(list(cache.glob("pointers/*"))) == number


async def test_the_cache_may_be_emptied_while_in_use(new_pool, cache):
    async with new_pool(NumberedSource(), max_handles=1) as pool:
        await ask(pool, 1)
        subprocess.run(["rm", "-r", cache], check=True)
        assert [await ask(pool, number) for number in (1, 2, 1)] == ["f1", "f2", "f1"]


async def test_a_full_disk_costs_names_until_there_is_room(new_pool, symbols, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    program = c_program("alpha")
    place(symbols, program.full)
    with monkeypatch.context() as patch:
        patch.setattr(DiskCache, "new_file", full)
        async with new_pool() as pool:
            assert await name_in(pool, program) == Reason.SOURCE_UNAVAILABLE
            assert "No space left on device" in pool.explain(program.ids).detail
            patch.undo()
            await until_named(pool, program)


async def test_a_disk_smaller_than_the_cache_is_relieved_of_unused_indexes(new_pool, cache):
    class OnASmallDisk(NumberedSource):
        async def fetch_index(self, key, destination):
            if len(list(cache.glob("indexes/*"))) == 2:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return await super().fetch_index(key, destination)

    async with new_pool(OnASmallDisk(), retry_failed=0.05) as pool:
        await ask(pool, 1)
        (first,) = cache.glob("indexes/*")
        assert [await ask(pool, 2), await ask(pool, 3)] == ["f2", Reason.SOURCE_UNAVAILABLE]
        assert len(list(cache.glob("indexes/*"))) == 2
        os.utime(first, (0, 0))
        await until_numbered(pool, 3)
        assert not first.exists()


async def test_a_killed_build_is_tried_again(new_pool, symbols, monkeypatch):
    program, build_index = c_program("alpha"), jobs.build_index
    place(symbols, program.full)

    async def killed(*_):
        monkeypatch.setattr(jobs, "build_index", build_index)
        raise NoSymbols(Reason.SOURCE_UNAVAILABLE, "Indexing was cut short.")

    monkeypatch.setattr(jobs, "build_index", killed)
    async with new_pool() as pool:
        assert await name_in(pool, program) == Reason.SOURCE_UNAVAILABLE
        await until_named(pool, program)
        assert pool.statistics().builds["failed"] == 1


@pytest.mark.parametrize("limit", [{"max_file_bytes": 1000}, {"build_timeout": 0.001}])
async def test_a_file_beyond_a_limit_is_too_large(new_pool, symbols, limit):
    program = c_program("alpha")
    place(symbols, program.full)
    async with new_pool(**limit) as pool:
        assert await name_in(pool, program) == Reason.TOO_LARGE
        assert "limit" in pool.explain(program.ids).detail


class Sharing(DirectorySource):
    holds_indexes = takes_indexes = True

    def __init__(self, path, kind):
        super().__init__(path)
        self.kind = kind

    async def fetch_index(self, key, destination):
        return key in self.kind and bool(destination.write_bytes(self.kind[key]))

    async def publish_index(self, key, index):
        self.kind[key] = index.read_bytes()


async def test_a_shared_index_saves_a_build_unless_it_is_damaged_or_another_programs(new_pool, symbols, cache):
    alpha, beta, kind = c_program("alpha"), c_program("beta"), {}
    place(symbols, alpha.full, beta.full)

    async def builds_of_a_fresh_replica(program):
        subprocess.run(["rm", "-rf", cache / "indexes", cache / "pointers"], check=True)
        async with new_pool(Sharing(symbols, kind)) as pool:
            assert await name_in(pool, program) == program.function
            return built(pool)

    assert [await builds_of_a_fresh_replica(program) for program in (alpha, beta, alpha)] == [1, 1, 0]
    alphas, betas = kind
    for wrong in (flip_a_name(kind[alphas]), kind[betas]):
        kind[alphas] = wrong
        assert [await builds_of_a_fresh_replica(alpha) for _ in range(2)] == [1, 0]


async def test_builds_share_the_memory_budget_in_order_of_arrival():
    budget, running, ends = BuildBudget(max_builds=3, memory_bytes=1000), [], {}

    async def build(estimate):
        ends[estimate] = asyncio.Event()
        async with budget.reserve(estimate):
            running.append(estimate)
            await ends[estimate].wait()
            running.remove(estimate)

    tasks = [asyncio.create_task(build(estimate)) for estimate in (600, 300, 5000, 1, 2, 3, 4)]
    for expected in ([600, 300], [5000], [1, 2, 3], [4]):
        await eventually(lambda: running == expected)  # noqa: B023
        for estimate in expected:
            ends[estimate].set()
    await asyncio.gather(*tasks)


async def test_the_pool_runs_no_more_builds_than_its_memory_allows(new_pool, symbols, monkeypatch):
    programs, build_index, running, seen = [c_program("alpha"), c_program("beta")], jobs.build_index, [], []
    place(symbols, *(program.full for program in programs))

    async def counting(files, output, limits, reserve):
        running.append(output)
        seen.append((len(running), limits.max_memory))
        is_complete = await build_index(files, output, limits, reserve)
        running.remove(output)
        return is_complete

    monkeypatch.setattr(jobs, "build_index", counting)
    monkeypatch.setattr(jobs, "estimate_build_memory", lambda files: 1 << 30)
    monkeypatch.setattr("symbolizer.acquire.budget.memory_limit", lambda: 2 << 30)
    async with new_pool(max_builds=4) as pool:
        assert await asyncio.gather(*(name_in(pool, program) for program in programs)) == ["alpha", "beta"]
    assert seen == [(1, (2048 - 384) << 20)] * 2


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "70000000\n"}),
        ("0::/pod/container", {"pod/container/memory.max": "max\n", "pod/memory.max": "70000000\n"}),
        ("5:cpu:/x\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "70000000\n"}),
    ],
)
def test_the_containers_memory_limit_is_found(tmp_path, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path) == 70_000_000


def filled(directory, count, max_bytes):
    cache = DiskCache(directory, max_bytes)
    cache.open()
    for number in range(count):
        cache.write_json(Kind.INDEXES, key_of(number), number)
    return cache


def test_a_start_does_not_list_the_cache(cache, monkeypatch):
    filled(cache, 20, 10**6).close()
    monkeypatch.setattr(DiskCache, "_files", lambda _: pytest.fail("its cost grows with the cache"))
    restarted = filled(cache, 0, 10**6)
    assert restarted.used_bytes == 20 * 4096
    restarted.close()


def test_the_oldest_go_first_when_there_are_more_than_one_listing_holds(cache, monkeypatch):
    monkeypatch.setattr(disk, "_MOST_LISTED", 3)
    filled(cache, 20, 10**6).close()
    filled(cache, 0, 5 * 4096).close()
    assert {path.name for path in cache.glob("indexes/*")} == set(map(key_of, range(16, 20)))


async def test_a_builds_scratch_counts_for_every_process_until_it_ends_or_is_killed(cache, monkeypatch):
    monkeypatch.setattr(disk, "_ABANDONED_AFTER_SECONDS", 0)
    building, other = filled(cache, 10, 10 * 4096), filled(cache, 0, 10 * 4096)
    async with building.reserving(6 * 4096):
        assert len(list(cache.glob("indexes/*"))) == 3
        for number in range(20, 30):
            other.write_json(Kind.INDEXES, key_of(number), number)
            assert len(list(cache.glob("indexes/*"))) <= 4
    assert building.used_bytes == len(list(cache.glob("indexes/*"))) * 4096

    async with building.reserving(4096):
        (half_written := building.new_file()).touch()
        building._release_scratch()
        other.sweep()
        assert not half_written.exists()
        assert other.used_bytes == len(list(cache.glob("indexes/*"))) * 4096
    other.close()


def test_the_files_that_were_kept_for_each_miss_are_cleared_away_in_steps(cache, monkeypatch):
    monkeypatch.setattr(disk, "_SWEPT_AT_ONCE", 3)
    (cache / "sightings").mkdir(parents=True)
    for number in range(5):
        (cache / "sightings" / key_of(number)).write_text("{}")
    opened = filled(cache, 0, 10**6)
    for left in (2, 0):
        opened.sweep()
        assert len(list(cache.glob("sightings/*"))) == left
    opened.close()


@pytest.mark.parametrize("kind", [Kind.INDEXES, Kind.POINTERS])
@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)], ids=["by build id", "by htlhash"])
async def test_what_the_cache_holds_for_another_program_names_nothing(new_pool, symbols, cache, kind, flags):
    programs = [c_program("alpha", *flags), c_program("beta", "-O0", *flags)]
    place(symbols, *(program.full for program in programs))

    async def names():
        async with new_pool() as pool:
            return [await name_in(pool, one, one.ids._replace(htlhash=htlhash(one.full))) for one in programs]

    await names()
    contents = {path: path.read_bytes() for path in (cache / kind).iterdir()}
    for path, content in zip(contents, reversed(contents.values()), strict=True):
        path.write_bytes(content)
    assert await names() == ["alpha", "beta"]
