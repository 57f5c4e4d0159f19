"""A few seeds of the simulation, and proof that it fails on a stage with a flaw."""

import pytest

from pipeline.delivery import delivery
from pipeline.kafka import membership
from pipeline.kafka.offsets import OffsetWindow
from pipeline.kafka.relief import Relief
from tests.simulation.world import World

STEPS = 12


@pytest.mark.parametrize("seed", range(4))
def test_every_sample_arrives_once_and_in_time(seed):
    assert World(seed, STEPS).run() == []


async def _nothing(*_):
    pass


async def _no_cut(consumer, partition, position, epoch):
    return position


def _all_finished(member, positioned_windows=membership.Membership._positioned_windows):
    return [(partition, OffsetWindow(), position) for partition, _, position in positioned_windows(member)]


FLAWS = {
    "forgets its finished offsets": (OffsetWindow, "_finished", lambda *_: (), 0, "restart", "repeated"),
    "commits early": (membership.Membership, "_positioned_windows", _all_finished, 1, "crash", "lost"),
    "misses a cut": (membership, "offset_after_election", _no_cut, 1, "cut_log", "lost"),
    "never makes room": (Relief, "relieve", _nothing, 2, "throttle", "stuck"),
    "defers whole hosts": (delivery.Rewriter, "cut", _nothing, 0, "elect", "deadline"),
    "ignores max_delay": (delivery, "seconds_left", lambda *_: 99, 0, "elect", "deadline"),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_it_fails_on_a_stage_that(monkeypatch, flaw):
    """Every fourth seed makes the same kind of world, and the first that shows the harm ends the test."""
    owner, name, flawed, first_seed, event, harm = FLAWS[flaw]
    monkeypatch.setattr(owner, name, flawed)
    worlds = (World(seed, STEPS, [event]) for seed in range(first_seed, 40, 4))
    assert any(harm in problem for world in worlds for problem in world.run())
