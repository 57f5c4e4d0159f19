"""What a real stage makes of changes to its store."""

import asyncio

from examples import demo_capture
from tests.pipeline.commands.upload.in_process import command, upload
from tests.pipeline.test_reload import running
from tests.support.uploads import digests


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
