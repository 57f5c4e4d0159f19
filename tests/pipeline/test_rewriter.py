"""Batches that take long: large enough for a thread, or waiting for symbols."""

import asyncio
import gc
from unittest.mock import Mock

import pytest

from pipeline import rewriter
from stages.decode import Batch
from stages.errors import MalformedBatch
from symbolizer import resolve
from tests.support.batches import Builder, frames_of, make_index
from tests.support.index_fixtures import MAIN
from tests.support.kafka_pipeline import OnePool


def decoded_batches():
    return sum(type(one) is Batch for one in gc.get_objects())


@pytest.fixture
def large():
    batch = Builder()
    batch.process([batch.location(batch.mapping(gnu="aa"), 0x1000)], {"padding": "x" * rewriter.THREAD_ABOVE_BYTES})
    return batch.bytes()


async def test_a_backlog_waits_as_bytes(indexes, demo_batches):
    pool, held = OnePool(indexes["aa"]), []
    pool.on_lease = lambda: held.append(decoded_batches())
    gc.collect()
    before = decoded_batches()
    await rewriter.Rewriter(pool, max_wait=None).rewrite(demo_batches[0])
    assert held[0] == before


@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
async def test_a_batch_that_need_not_wait_is_decoded_once(indexes, demo_batches, large, monkeypatch, is_large):
    monkeypatch.setattr(rewriter, "decode", decode := Mock(wraps=rewriter.decode))
    pool = OnePool(indexes["aa"])
    pool.has_answers = lambda _: True
    await rewriter.Rewriter(pool, max_wait=None).rewrite(large if is_large else demo_batches[0])
    assert decode.call_count == 1


async def test_a_large_batch_that_fails_lets_the_next_one_in(indexes, large):
    named = rewriter.Rewriter(OnePool(indexes["aa"]), max_wait=None)
    with pytest.raises(MalformedBatch):
        await named.rewrite(large + b"\x0f")
    assert await asyncio.wait_for(named.rewrite(large), 60) != large


async def test_a_large_batch_is_named_like_any_other(indexes, large):
    assert frames_of(await rewriter.Rewriter(OnePool(indexes["aa"]), max_wait=None).rewrite(large))[1] == MAIN


def test_a_view_outlives_its_index_and_a_closed_index_raises(tmp_path):
    with make_index(tmp_path / "app", {0x1000: MAIN}) as index:
        view = memoryview(index.tables.words)
        copy = view.tolist()
    gc.collect()
    assert view.tolist() == copy
    with pytest.raises(AttributeError):
        resolve([index], [0x1000])
