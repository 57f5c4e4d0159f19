"""Keeps the fuzz targets working, and what they found fixed, without atheris."""

import pytest

from tests.fuzz import targets


@pytest.mark.parametrize("name", targets.NAMES)
def test_a_target_survives_its_seeds_whole_and_cut_short_and_all_that_once_broke_it(name):
    target = targets.load(name)
    seeds = list(target.seeds())

    assert seeds
    for seed in seeds:
        target.run(seed)
        target.run(seed[: len(seed) // 2])
    for path in targets.findings(name):
        target.run(path.read_bytes())
