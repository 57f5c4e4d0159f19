"""A commit's list of finished offsets: what the next reader skips, and when it must not."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.kafka.offsets import OffsetWindow

TOPIC = "c" * 22 + "/" + "f" * 32


def window_of(unfinished, epoch=3):
    window = OffsetWindow()
    window.unfinished, window.epoch = dict.fromkeys(sorted(unfinished)), epoch
    return window


def handed_over(window, position):
    note = window.note(position, TOPIC)
    assert len(note) <= 4096
    return OffsetWindow.from_note(window.commit_point(position), note, TOPIC)


def wanted(window, start, end):
    found = []
    while (start := window.next_wanted(start)) < end:
        found.append(start)
        start += 1
    return found


@given(st.sets(st.integers(0, 300)), st.sampled_from([1, 1000, 10**12]), st.integers(0, 5))
def test_the_next_reader_wants_exactly_the_unfinished(offsets, stride, beyond):
    unfinished, position = sorted(offset * stride for offset in offsets), 301 * stride
    window = window_of(unfinished)
    found = wanted(handed_over(window, position), window.commit_point(position), position + beyond)
    assert found == [*unfinished, *range(position, position + beyond)]


@given(st.sets(st.integers(0, 60), min_size=1), st.integers(0, 60), st.sets(st.integers(0, 60)))
def test_a_reader_that_stops_half_way_hands_on_the_rest_of_the_list(unfinished, position, finishing):
    second, position = handed_over(window_of(unfinished), 61), max(position, min(unfinished))
    done = {offset for offset in finishing if offset < position}
    second.unfinished = dict.fromkeys(offset for offset in sorted(unfinished - done) if offset < position)
    assert wanted(handed_over(second, position), second.commit_point(position), 62) == [*sorted(unfinished - done), 61]


def test_the_note_begins_as_the_last_release_wrote_it():
    assert window_of([5, 6]).note(7, TOPIC) == f"{TOPIC} 3"
    assert window_of([5]).note(26, TOPIC) == f"{TOPIC} 3 5:rARQ="
    assert window_of([5, 7, 9]).note(11, TOPIC) == f"{TOPIC} 3 5:bKg=="
    for note, epoch in ((f"{TOPIC} 3", 3), (f"{TOPIC} ", None), ("", None)):
        window = OffsetWindow.from_note(5, note, TOPIC)
        assert (window.epoch, wanted(window, 5, 8)) == (epoch, [5, 6, 7])


@pytest.mark.parametrize(
    ("offset", "note"),
    [
        (4, f"{TOPIC} 3 5:rARQ="),  # someone moved the offset, and kept the note
        (5, "another/topic 3 5:rARQ="),
        (5, f"{TOPIC} 3 5:rARQ"),
        (5, f"{TOPIC} 3 5:rAQ=="),
        (5, f"{TOPIC} 3 5:rABQ="),  # it claims the commit point itself
        (5, f"{TOPIC} 3 5:xARQ="),
        (5, f"{TOPIC} 3 5:rARQ= more"),
    ],
)
def test_a_list_in_doubt_is_void(offset, note):
    assert wanted(OffsetWindow.from_note(offset, note, TOPIC), 5, 30) == list(range(5, 30))


def test_a_reset_clears_the_list_and_gives_up_what_lies_beyond():
    window = handed_over(window_of([5, 8]), 30)
    window.unfinished = {5: "kept", 8: "lost"}
    assert window.reset(7) == ["lost"]
    assert wanted(handed_over(window, 7), 5, 10) == [5, 7, 8, 9]


@pytest.mark.parametrize("stride", [2, 50, 10**6])
def test_a_list_that_does_not_fit_keeps_its_start_and_claims_nothing_more(stride):
    unfinished = range(0, 20_000 * stride, stride)
    after = handed_over(window_of(unfinished), unfinished.stop)
    assert all(after.next_wanted(offset) == offset for offset in unfinished)
    assert after.next_wanted(700 * stride + 1) == 701 * stride
    assert after.next_wanted(unfinished[-1] + 1) == unfinished[-1] + 1


@pytest.mark.parametrize("share", [0.001, 0.02, 0.5, 1])
def test_until_the_window_is_full_the_list_fits_in_whatever_order_records_finish(share):
    chance, window, position = random.Random(1), window_of([0]), 1
    while not window.is_full(position):
        window.unfinished[position] = None
        position += 1 + int(chance.expovariate(share)) * (share < 1)
    assert position > 23_000
    everything = list(window.unfinished)
    for left in (everything, everything[::2], sorted(chance.sample(everything, len(everything) // 3))):
        assert wanted(handed_over(window_of(left), everything[-1] + 1), left[0], everything[-1] + 1) == left


def test_a_few_waiting_records_never_fill_the_window():
    assert not window_of(range(0, 10**9, 10**7)).is_full(10**9)
