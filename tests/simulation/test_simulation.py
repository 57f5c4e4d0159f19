"""A few seeds of the simulation, and proof that it fails on a stage with a flaw."""

import pytest

from pipeline.delivery import delivery
from pipeline.kafka import membership
from pipeline.kafka.offsets import OffsetWindow
from pipeline.kafka.relief import Relief
from tests.simulation.world import World

STEPS = 25


@pytest.mark.parametrize("seed", range(8))
def test_every_sample_arrives_once_and_in_time(seed):
    assert World(seed, STEPS).run() == []


async def _nothing(*_):
    pass


async def _no_cut(consumer, partition, position, epoch):
    return position


@pytest.mark.parametrize(
    ("owner", "name", "flawed", "seeds", "harm"),
    [
        pytest.param(OffsetWindow, "_finished", lambda *_: (), [0, 2], "repeated", id="forgets its finished offsets"),
        pytest.param(OffsetWindow, "is_full", lambda *_: False, range(2, 99, 4), "repeated", id="outgrows its list"),
        pytest.param(OffsetWindow, "commit_point", lambda _, at: at, [1, 3], "lost", id="commits early"),
        pytest.param(membership, "offset_after_election", _no_cut, range(1, 99, 2), "lost", id="misses a cut"),
        pytest.param(Relief, "relieve", _nothing, range(2, 99, 4), "stuck", id="never makes room"),
        pytest.param(delivery.Rewriter, "cut", _nothing, [0, 2], "deadline", id="defers whole hosts"),
        pytest.param(delivery, "seconds_left", lambda *_: 500, [0, 2], "deadline", id="ignores max_delay"),
    ],
)
def test_it_fails_on_a_stage_that(monkeypatch, owner, name, flawed, seeds, harm):
    monkeypatch.setattr(owner, name, flawed)
    assert any(harm in problem for seed in seeds for problem in World(seed, STEPS).run())
