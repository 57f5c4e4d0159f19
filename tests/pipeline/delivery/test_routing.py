"""Each decision, from its facts."""

import pytest

from pipeline.delivery.routing import Defer, Expire, Facts, Hold, Overflow, Place, Send, route, seconds_left

NOW, SOON, LATE = 100, 101, ["app"]
IMPATIENT = Send(waits_out_pause=False, waits_out_rate=False)


def both_topics(place=Place.INPUT, **facts):
    return Facts(place, may_defer=place is not Place.OVERFLOW, may_overflow=True, **facts)


@pytest.mark.parametrize(
    ("facts", "decision"),
    [
        (Facts(pending=LATE, is_throttled=True), Send()),
        (both_topics(), IMPATIENT),
        (both_topics(pending=LATE, is_throttled=True), Defer(LATE)),
        (both_topics(is_throttled=True), Overflow()),
        (both_topics(Place.DEFERRED, deadline=SOON), IMPATIENT),
        (both_topics(Place.DEFERRED, deadline=SOON, pending=LATE, is_woken=True), Hold(SOON)),
        (both_topics(Place.DEFERRED, deadline=NOW, pending=LATE), IMPATIENT),
        (both_topics(Place.DEFERRED, deadline=NOW, pending=LATE, is_throttled=True), Overflow()),
        (both_topics(Place.OVERFLOW, deadline=SOON), Hold(SOON)),
        (both_topics(Place.OVERFLOW, deadline=SOON, is_woken=True, is_throttled=True), Hold(SOON)),
        (both_topics(Place.OVERFLOW, deadline=SOON, is_woken=True), Send(waits_out_pause=False)),
        (both_topics(Place.OVERFLOW, deadline=NOW, is_woken=True), IMPATIENT),
        (both_topics(Place.OVERFLOW, deadline=NOW, is_throttled=True), Expire()),
        (both_topics(Place.OVERFLOW, deadline=SOON, must_move=True), Overflow()),
        (both_topics(Place.OVERFLOW, deadline=NOW, must_move=True), Expire()),
        (Facts(Place.OVERFLOW, deadline=NOW, must_move=True), Send()),
    ],
)
def test_route(facts, decision):
    assert route(facts, NOW) == decision


@pytest.mark.parametrize(("since", "left"), [(NOW - 3, 5), (NOW - 9, -1), (NOW + 3600, 8)])
def test_a_wait_counts_from_its_start_and_a_clock_that_ran_ahead_cannot_lengthen_it(since, left):
    assert seconds_left(since, 8, NOW) == left
