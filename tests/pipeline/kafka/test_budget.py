"""The in-flight budget is shared among the partitions."""

from hypothesis import given
from hypothesis import strategies as st

from pipeline.kafka.budget import MOST_WAITING_RECORDS, Budget
from tests.support.kafka_pipeline import Gate


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 50)), min_size=60, max_size=120))
def test_stalled_partitions_leave_room_for_another_and_the_total_is_bounded(records):
    budget = Budget(1000)
    budget.share_among(range(5))
    for partition, size in records:
        if budget.has_bytes_for(partition):
            budget.add(partition, size, size)
    assert budget.received < 1000 + 50
    assert budget.has_bytes_for(4)


def test_named_bytes_fill_their_own_partition_only():
    budget = Budget(1000)
    budget.share_among("ab")
    budget.add("a", 2000, 400)
    assert (budget.has_bytes_for("a"), budget.has_bytes_for("b")) == (False, True)


def test_too_many_waiting_records_stop_new_ones_but_not_themselves():
    budget = Budget(1000)
    budget.share_among("ab")
    budget.waiting["a"] = MOST_WAITING_RECORDS
    assert (budget.is_crowded("a"), budget.has_bytes_for("a"), budget.is_crowded("b")) == (True, True, False)


def test_a_stalled_partition_does_not_stop_another(topics):
    stalled, flowing = ([b"%d-%02d" % (partition, n) * 10_000 for n in range(30)] for partition in range(2))
    path, gate = topics(partitions=2), Gate(stalled[0])
    path.produce([{"value": value, "partition": 0} for value in stalled])
    with path.pipeline(gate, limits={"max_in_flight_bytes": 500_000}) as pipeline:
        pipeline.wait_for(lambda: len(gate.seen) >= 9, "three quarters of the budget to fill")
        path.produce([{"value": value, "partition": 1} for value in flowing])
        assert [record.value for record in path.outputs(30)] == flowing
        assert len(gate.seen) == 39
        gate.held.clear()
        assert [record.value for record in path.outputs(60)] == stalled + flowing
