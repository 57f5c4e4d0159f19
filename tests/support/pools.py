"""Waiting, counting, and a source whose executables need no compiler."""

import asyncio
import hashlib
import inspect
import time

import numpy as np

from symbolizer import ExecutableId, Reason, resolve
from symbolizer.acquire.jobs import inspect_files, split_units_needed
from symbolizer.cache.disk import key_of, sha256_of
from symbolizer.executables import FileFacts, Role
from symbolizer.index.layout import Image, Segment
from symbolizer.indexer.writer import Tables, write_index
from symbolizer.reasons import Quality
from symbolizer.sources.base import Offer, Source
from symbolizer.store.origin import Origin
from symbolizer.store.writer import StoreWriter


async def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if await result if inspect.isawaitable(result) else result:
            return
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)


async def asking_until(pool, executables, condition):
    """As batches would: nothing is retried unless it is asked for."""

    async def holds():
        async with pool.lease(executables, 0):
            return condition()

    await eventually(holds)


async def frame_in(pool, program, ids=None, max_wait=None):
    ids = ids or program.ids
    async with pool.lease([ids], max_wait) as answers:
        return program.frame(answers[ids])


async def name_in(pool, program, ids=None, max_wait=None):
    frame = await frame_in(pool, program, ids, max_wait)
    return frame if isinstance(frame, Reason) else frame.name


async def until_named(pool, program, with_lines=False):
    async def is_named():
        frame = await frame_in(pool, program)
        return not isinstance(frame, Reason) and frame.name == program.function and (frame.line or not with_lines)

    await eventually(is_named)


async def put(store, path, origin=Origin.OPERATOR):
    """Uploads one file, and returns what `remove_file` needs."""
    (facts,), sha256, size = await inspect_files([path]), sha256_of(path), path.stat().st_size
    writer = StoreWriter(store, origin, split_units_needed)
    return sha256, (await writer.put(path, path.name, sha256, size, facts)).record


def built(pool):
    return pool.statistics().builds["built"]


def numbered(number):
    return ExecutableId(gnu=f"{number:040x}")


def only_name(answer):
    return answer if isinstance(answer, Reason) else resolve([answer], [0x1000]).frames()[0][0].name


async def ask(pool, number, max_wait=None):
    async with pool.lease([numbered(number)], max_wait) as answers:
        return only_name(answers[numbered(number)])


async def until_numbered(pool, number):
    async def is_named():
        return await ask(pool, number) == f"f{number}"

    await eventually(is_named)


async def until_idle(pool):
    await eventually(lambda: not pool.statistics().acquiring)


class NumberedSource(Source):
    """Shares a finished index for every `numbered` id, with one function that is named after the number."""

    name = "numbered"
    holds_indexes = True

    def __init__(self, padding=0):
        self.finds = 0
        self.gate = asyncio.Event()
        self.gate.set()
        self._padding, self._ids = padding, {}

    async def find(self, ids, downloads, hints):
        self.finds += 1
        await self.gate.wait()
        sha256 = hashlib.sha256(ids.gnu.encode()).hexdigest()
        self._ids[key_of(sha256)] = ids
        return [Offer(FileFacts(ids, Role.EXECUTABLE, Quality.LINES_AND_INLINES), ids.gnu, 1, sha256)]

    async def fetch(self, offer, new_file):
        raise AssertionError("its index is shared, so the file is not needed")

    async def fetch_index(self, key, destination):
        ids = self._ids[key]
        image = Image(ids, Quality.LINES_AND_INLINES, "EM_X86_64", True, 0x1000, (Segment(0x1000, 16, 0),))
        tables = ([0, 16], [[[0, 1, 0, 1], [0, 0, 0, 0]]], np.empty((0, 2)), [[0, 0, 1, 1]])
        strings = [b"f%d" % int(ids.gnu, 16), b"f.c", b"-" * self._padding]
        write_index(destination, image, Tables(*(np.array(table, np.uint32) for table in tables), strings))
        return True
