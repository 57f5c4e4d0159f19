from types import SimpleNamespace

import pytest

from symbolizer import ExecutableId
from symbolizer.pool import sightings
from symbolizer.pool.sightings import Sighting, Sightings
from symbolizer.pool.table import State, Table
from symbolizer.reasons import Quality
from symbolizer.sources.hints import Hints
from tests.support.pools import numbered
from tests.support.tables import end_search, end_searches, pointer_to

A, B, C = map(numbered, (1, 2, 3))
DELAY = 200


@pytest.fixture
def clock():
    return SimpleNamespace(now=1e9)


@pytest.fixture
def new_table(clock):
    def new_table(*snapshots, **options):
        table = Table(lambda: clock.now, **options)
        table.max_delay = DELAY
        for snapshot in snapshots:
            table.recall(snapshot)
        return table

    return new_table


@pytest.fixture
def table(new_table):
    return new_table()


def searched(table, ids, how):
    table.pending([ids])
    assert end_searches(table, how) == [ids]
    return table.rows[ids]


@pytest.mark.parametrize(
    ("how", "state", "at_first", "after_max_delay"),
    [
        ("named", State.NAMED, [], []),
        ("missing", State.MISSING, [A], []),
        ("refused", State.MISSING, [A], []),
        ("malformed", State.MISSING, [], []),
        ("failing", State.FAILING, [A], [A]),
    ],
)
def test_each_state_is_pending_as_documented(table, clock, how, state, at_first, after_max_delay):
    assert table.pending([A, ExecutableId("not hex"), ExecutableId()]) == [A]
    assert searched(table, A, how).state is state
    assert table.pending([A]) == at_first
    clock.now += DELAY
    assert table.pending([A]) == after_max_delay


def test_a_miss_is_searched_for_again_only_when_asked_for_and_due_or_when_announced(table, clock):
    searched(table, A, "missing")
    clock.now += 299
    table.pending([A])
    clock.now += 1000
    table.announce({B.gnu})
    assert not table.queue
    searched(table, A, "missing")
    table.announce({A.gnu})
    assert end_searches(table, "named") == [A]


def test_an_announcement_during_a_search_is_not_lost(table):
    table.pending([A, B])
    rows = list(iter(table.next_search, None))
    table.announce({A.gnu})
    for row in rows:
        end_search(table, row, "missing")
    assert list(table.queue) == [A]


def test_failures_back_off_up_to_their_limit(table, clock):
    pauses = []
    for _ in range(8):
        pauses.append(searched(table, A, "failing").retry_at - clock.now)
        clock.now += pauses[-1]
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]


def test_a_silent_source_is_asked_seven_more_times_while_a_record_waits(table, clock):
    began, times = clock.now, []
    while table.still_pending([A]) if times else table.pending([A]):
        times += [clock.now - began] * len(end_searches(table, "missing from debuginfod"))
        clock.now = table.next_check([A])
    assert (times, clock.now - began) == ([0, 6, 20, 50, 100, 150, 180, 198], DELAY)


def test_a_known_miss_stays_known_until_a_file_with_names_turns_up(table, clock):
    row = searched(table, A, "missing")
    clock.now += DELAY
    for how in ("missing", "failing", "failing", "missing"):
        table.search(row)
        assert table.pending([A]) == []
        end_searches(table, how)
        assert table.pending([A]) == []
    table.search(row)
    table.next_search().work.building = Quality.EXPORTED_NAMES
    assert table.pending([A]) == []
    row.work.building = Quality.NAMES
    assert table.pending([A]) == [A]


def test_a_symbol_table_holds_records_only_during_the_first_search(table):
    table.pending([A])
    table.point(row := table.next_search(), pointer_to(A, Quality.NAMES))
    assert table.pending([A]) == [A]
    end_search(table, row, "missing")
    table.search(row)
    assert table.pending([A]) == []


@pytest.mark.parametrize("hints", [Hints(is_kernel=True), Hints(("linux-vdso.1.so",)), Hints(("[vdso]",))])
def test_the_kernel_and_the_vdso_hold_records_only_while_their_files_are_indexed(table, clock, hints):
    row = table.ask(A, clock.now)
    row.hints = hints
    assert table.pending([A]) == []
    end_searches(table, "failing")
    assert table.pending([A]) == []
    table.search(row)
    table.next_search().work.building = Quality.LINES_AND_INLINES
    assert table.pending([A]) == [A]


def test_a_reload_searches_nothing_until_it_is_asked_for(table):
    searched(table, A, "missing"), searched(table, B, "missing"), searched(table, C, "named")
    table.mark_stale()
    assert not table.queue
    table.pending([A, C])
    assert list(table.queue) == [A]


def test_waiting_records_never_bring_back_a_row_that_was_forgotten(new_table):
    table = new_table(most_rows=2)
    searched(table, A, "missing"), searched(table, B, "missing"), searched(table, C, "missing")
    assert table.still_pending([A, B, C]) == [A, B, C]
    assert (list(table.rows), list(table.queue)) == ([B, C], [])


def test_a_flood_of_new_executables_neither_ends_a_build_nor_delays_the_next_batch(new_table):
    table = new_table(most_rows=10)
    table.pending([A])
    building = table.next_search()
    table.pending([*map(numbered, range(100, 200)), B])
    assert (len(table.rows), len(table.queue), table.rows[A]) == (10, 9, building)
    assert table.next_search().ids == B


def test_a_clock_that_is_set_back_makes_nothing_wait_longer(table, clock):
    searched(table, A, "missing")
    clock.now -= 10**6
    assert table.pending([A]) == [A]
    clock.now += DELAY
    assert table.pending([A]) == []
    clock.now += 100
    searched(table, A, "missing")


def test_a_new_process_goes_by_the_earliest_sighting(new_table, clock):
    searched(early := new_table(), A, "missing")
    clock.now += DELAY - 1
    searched(late := new_table(), A, "missing")
    clock.now += 1
    snapshots = [early.sightings.dump(), late.sightings.dump()]
    assert new_table(*snapshots).pending([A, B]) == new_table(*reversed(snapshots)).pending([A, B]) == [B]


def test_a_miss_that_has_since_been_named_is_waited_for_again_by_a_new_process(new_table, table, clock):
    searched(table, A, "missing")
    outdated = table.sightings.dump()
    clock.now += 300
    searched(table, A, "named")
    assert new_table(table.sightings.dump(), outdated).pending([A]) == [A]


def test_the_snapshot_keeps_those_seen_last_and_ignores_damage(monkeypatch):
    monkeypatch.setattr(sightings, "MOST_SIGHTINGS", 10)
    kept = Sightings()
    for number in range(100):
        kept.put(A, Sighting(number, True, 0))
        kept.put(numbered(100 + number), Sighting(number, True, number))
    read = Sightings([b"", b"{}", kept.dump()[:-1], kept.dump()])
    assert len(read) <= 10
    assert [bool(read.get(ids)) for ids in (A, numbered(100), numbered(199))] == [True, False, True]
