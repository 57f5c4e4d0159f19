"""Batches that take long: large enough for a thread, or waiting for symbols."""

import asyncio
import gc
import threading
from contextlib import asynccontextmanager

import pytest

from pipeline import rewriter
from stages.decode import Batch
from tests.stages.conftest import MAIN
from tests.support.batches import Builder, frames_of


class OnePool:
    def __init__(self, index):
        self.index, self.is_leased = index, False

    def has_answers(self, executables):
        return False

    @asynccontextmanager
    async def lease(self, executables, max_wait):
        self.is_leased = True
        self.batches_held = sum(type(one) is Batch for one in gc.get_objects())
        try:
            yield dict.fromkeys(executables, self.index)
        finally:
            self.is_leased = False


@pytest.fixture
def large():
    batch = Builder()
    batch.process([batch.location(batch.mapping(gnu="aa"), 0x1000)], {"padding": "x" * rewriter.THREAD_ABOVE_BYTES})
    return batch.bytes()


async def test_a_batch_waits_as_bytes(indexes, demo_batches):
    pool = OnePool(indexes["aa"])
    gc.collect()
    async with pool.lease([], None):
        before = pool.batches_held
    await rewriter.Rewriter(pool, max_wait=None).rewrite(demo_batches[0])
    assert pool.batches_held == before


async def test_a_large_batch_is_named_like_any_other(indexes, large):
    assert frames_of(await rewriter.Rewriter(OnePool(indexes["aa"]), max_wait=None).rewrite(large))[1] == MAIN


async def test_its_lease_outlasts_a_cancellation_until_the_thread_is_done(indexes, large, monkeypatch):
    pool, began, may_end, resolve = OnePool(indexes["aa"]), threading.Event(), threading.Event(), rewriter.resolve

    def slow_resolve(*arguments):
        began.set()
        may_end.wait(60)
        return resolve(*arguments)

    monkeypatch.setattr(rewriter, "resolve", slow_resolve)
    task = asyncio.create_task(rewriter.Rewriter(pool, max_wait=None).rewrite(large))
    await asyncio.to_thread(began.wait, 60)
    for _ in range(5):
        task.cancel()
        await asyncio.sleep(0)
    was_leased = pool.is_leased
    may_end.set()
    await asyncio.wait([task])
    assert (was_leased, pool.is_leased, task.cancelled()) == (True, False, True)
