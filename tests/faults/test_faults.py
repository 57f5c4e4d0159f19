"""The short form of `make faults`, and proof that its checker can fail."""

from collections import Counter

import pytest

from tests.faults import careless, faults
from tests.faults.checker import Seen, check
from tests.faults.load import RUBBISH_EVERY
from tests.faults.trial import Trial, three_brokers
from tests.support.kafka_fixtures import need_kafka


@pytest.fixture(scope="module")
def new_trial(tmp_path_factory, demo_symbols):
    need_kafka()
    directory = tmp_path_factory.mktemp("faults")
    with three_brokers() as cluster:

        def new(**options):
            trial = Trial(cluster, directory, demo_symbols, outage_seconds=0, max_delay=600, **options)
            trial.load.has_short_lived_ids = False  # they would wait for all of max_delay
            return trial

        yield new


def test_nothing_is_lost_under_mixed_faults(new_trial):
    with new_trial() as trial:
        mixed = [faults.output_refuses_records, faults.leader_killed, faults.sigkill]
        verdict = trial.run(mixed, records=500, at_once=3)
    assert verdict.problems == []
    assert verdict.split and verdict.dead_letters and verdict.deferred


def test_the_checker_fails_a_stage_that_commits_early(new_trial):
    with new_trial(command=careless.COMMITS_EARLY) as trial:
        verdict = trial.run([faults.sigkill], records=0)
    assert verdict.lost
    assert any("samples are lost" in problem for problem in verdict.problems)


RUBBISH = Seen((0, 2), RUBBISH_EVERY // 10, b"digest")
FIRST, SECOND = Seen((0, 0), 0, named=True), Seen((0, 1), 1)


@pytest.mark.parametrize(
    ("outputs", "dead_letters", "problem"),
    [
        ([FIRST, SECOND], [RUBBISH], None),
        ([FIRST], [RUBBISH], "are lost"),
        ([FIRST, SECOND._replace(part=Counter())], [RUBBISH], "are lost"),
        ([FIRST, SECOND, SECOND], [RUBBISH], "duplicates"),
        ([SECOND, FIRST], [RUBBISH], "order"),
        ([FIRST, SECOND._replace(intact=False)], [RUBBISH], "changed samples"),
        ([FIRST, SECOND._replace(tag=9)], [RUBBISH], "no input"),
        ([FIRST, SECOND], [RUBBISH._replace(digest=b"other")], "original bytes"),
        ([FIRST], [SECOND, RUBBISH], "sound records"),
        ([FIRST._replace(named=False), SECOND._replace(named=True)], [RUBBISH], "came in time"),
    ],
)
def test_the_checker_names_each_kind_of_harm(outputs, dead_letters, problem):
    assert [problem in found for found in problems(outputs, dead_letters)] == ([True] if problem else [])


def problems(outputs, dead_letters, **changes):
    rules = {
        "may_repeat": False,
        "in_order": lambda _: True,
        "may_refuse": False,
        "must_be_named": lambda tag: tag == FIRST.tag,
    } | changes
    return check([FIRST, SECOND, RUBBISH], outputs, dead_letters, **rules).problems


def test_deferred_records_may_leave_their_order():
    assert problems([SECOND, FIRST], [RUBBISH], in_order=lambda tag: tag != FIRST.tag) == []


def test_some_record_must_be_named_whenever_the_symbols_came():
    outputs = [FIRST._replace(named=False), SECOND]
    assert problems(outputs, [RUBBISH], must_be_named=lambda _: False) == ["no output gained a name"]
