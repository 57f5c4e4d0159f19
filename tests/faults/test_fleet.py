"""The rows of `tests.faults.fleet` that need little time and have none as their target."""

import pytest

from tests.faults import fleet


@pytest.mark.parametrize(
    "row", [fleet.clean_restarts, fleet.part_refused, fleet.request_repeated, fleet.all_profiles_rejected]
)
def test_each_sample_arrives_once(kafka, tmp_path, row):
    with fleet.Fleet(kafka, tmp_path) as running:
        measured, is_met = row(running)
    assert is_met, measured
