"""What a real stage makes of changes to its store."""

import asyncio
import time

from examples import demo_capture
from tests.pipeline.commands.upload.in_process import command, upload
from tests.support.pools import eventually
from tests.support.running_stage import running
from tests.support.stores import age
from tests.support.uploads import digests, stored_files


async def test_a_removal_ends_the_names_and_a_new_upload_brings_them_back(store, tmp_path):
    async def until_named(is_named):
        async with asyncio.timeout(120):  # well below retry_after.missing, so only the journal can do it
            while await stage.is_named() != is_named:
                await asyncio.sleep(0.2)

    (file,) = demo_capture.unpack_symbols(tmp_path / "symbols").glob("thumbnailer*")
    await asyncio.to_thread(upload, file, store=store)
    async with running(tmp_path / "stage", [{"store": {"url": store}}]) as stage:
        await until_named(True)
        await asyncio.to_thread(command, "store", "remove", *digests(file), store=store)
        await until_named(False)
        await asyncio.to_thread(upload, file, store=store)
        await until_named(True)


async def test_prune_spares_what_a_stage_uses_even_from_its_cache(store, tmp_path, other_program):
    directory, prune = tmp_path / "store", ("store", "prune", "--older-than", "90d", "--yes")
    (file,) = demo_capture.unpack_symbols(tmp_path / "symbols").glob("thumbnailer*")
    await asyncio.to_thread(upload, file, other_program.full, store=store)
    marks = [directory / "seen" / name for name in (*digests(file), "latest", "since")]

    for is_first_start in True, False:
        age(100, directory)
        async with running(tmp_path / "stage", [{"store": {"url": store}}]) as stage:
            await eventually(stage.is_named)
            await eventually(lambda: all(mark.exists() for mark in marks))
            await eventually(lambda: all(time.time() - mark.stat().st_mtime < 600 for mark in marks[:2]))
        await asyncio.to_thread(command, *prune, store=store, status=int(is_first_start))

    assert stored_files(directory) == digests(file)
