"""When `store prune` refuses, and what it spares while uploads go on."""

import asyncio

import pytest

from pipeline.commands.store.pruning import Plan
from symbolizer.acquire.jobs import inspect_files, split_units_needed
from symbolizer.store import marks
from symbolizer.store.client import Store
from symbolizer.store.inventory import list_files, read_records
from symbolizer.store.origin import Origin
from symbolizer.store.writer import StoreWriter
from tests.pipeline.commands.upload.in_process import command, upload
from tests.support.stores import DAY, age, records_of
from tests.support.uploads import digests, stored_files

PRUNE = "store", "prune", "--older-than", "90d", "--yes"


@pytest.fixture
def old(program, other_program, store, tmp_path):
    upload(program.stripped, program.debug, other_program.full, store=store)
    age(100, tmp_path / "store")
    return tmp_path / "store"


def mark(directory, name, days_ago):
    (directory / "seen").mkdir(exist_ok=True)
    (directory / "seen" / name).touch()
    age(days_ago, directory / "seen" / name)


@pytest.mark.parametrize("given", ["6m", "23h59m", "0.9d", "0"])
def test_an_age_under_a_day_is_refused(store, given):
    done = command("store", "prune", "--older-than", given, "--without-marks", store=store, status=2)

    assert "at least 1d" in done.stderr


def test_it_refuses_until_stages_have_marked_for_the_whole_age(old, program, store):
    assert "no stage has marked" in command(*PRUNE, store=store, status=1).stderr
    mark(old, *digests(program.debug), days_ago=1)
    for since, latest, why in (89, 0, "only since"), (95, 3, "Check that one may write"):
        mark(old, "since", since)
        mark(old, "latest", latest)
        assert why in command(*PRUNE, store=store, status=1).stderr
    assert len(stored_files(old)) == 3

    mark(old, "latest", 0.5)
    command(*PRUNE, store=store)

    assert stored_files(old) == digests(program.stripped, program.debug)


def test_without_marks_still_keeps_marked_files(old, other_program, store):
    mark(old, *digests(other_program.full), days_ago=89)

    command(*PRUNE, "--without-marks", store=store)

    assert stored_files(old) == digests(other_program.full)
    assert not list(old.glob("removing/*"))


async def plan_for(store):
    files = await list_files(store)
    await read_records(store, files)
    return Plan(files, max(file.last_seen for file in files) + DAY)


async def test_a_file_that_is_confirmed_after_the_listing_stays_with_its_partner(old, program, other_program, store):
    plan = await plan_for(Store(store))
    assert len(plan.unused()) == 3

    await asyncio.to_thread(upload, program.stripped, store=store)
    removed = await plan.carry_out(Store(store))

    assert {file.sha256 for file in removed} == digests(other_program.full)
    assert stored_files(old) == digests(program.stripped, program.debug)


async def test_an_upload_at_any_point_of_a_prune_leaves_the_whole_file(other_program, store, tmp_path):
    file, directory = other_program.full, tmp_path / "store"
    (facts,), (sha256,) = await inspect_files([file]), digests(file)

    async def put():
        writer = StoreWriter(Store(store), Origin.OPERATOR, split_units_needed)
        await writer.put(file, "app", sha256, file.stat().st_size, facts)

    class Interrupted(Store):
        """Before its request number `at`, it lets an upload go as far as it can."""

        requests, uploading = 0, None

        def __init__(self, at):
            super().__init__(store)
            for name in "head", "write", "delete":
                setattr(self, name, self._counted(getattr(self, name), at))

        def _counted(self, request, at):
            async def counted(*arguments):
                self.requests += 1
                if self.requests == at:
                    self.uploading = asyncio.create_task(put())
                    await asyncio.wait([self.uploading], timeout=0.1)
                return await request(*arguments)

            return counted

    directory.mkdir()
    await put()
    for at in range(1, 100):
        age(100, directory)
        await (await plan_for(Store(store))).carry_out(pruner := Interrupted(at))
        if not pruner.uploading:
            break
        await pruner.uploading
        assert (stored_files(directory), len(records_of(directory, sha256))) == ({sha256}, 2), at
    assert at > 8


def test_the_notice_of_a_killed_prune_holds_an_upload_only_briefly(old, program, store, monkeypatch):
    monkeypatch.setattr(marks, "_SILENT_NOTICE_SECONDS", 0.1)
    (old / "removing").mkdir()
    (notice := old / "removing" / f"0-{digests(program.debug).pop()}").touch()

    assert "1 already there" in upload(program.debug, store=store).stderr

    age(1, notice)
    command(*PRUNE, "--without-marks", store=store)
    assert not notice.exists()
