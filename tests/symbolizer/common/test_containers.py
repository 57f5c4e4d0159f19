"""The compiled loops' containers against Python's own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from symbolizer.common.arrays import Numbering
from symbolizer.common.columns import distinct_rows
from symbolizer.common.strings import LONGEST, Strings

numbers = st.integers(0, 200) | st.sampled_from([2**32 - 1, 2**63, 2**64 - 1])
texts = st.lists(st.sampled_from([b"12345678", b"abcdefgh", b"\0", b"\x01", b"y" * 96]), max_size=4).map(b"".join)


@given(st.lists(st.tuples(numbers, numbers)))
def test_pairs_are_numbered_as_a_dict_would(pairs):
    numbering, expected = Numbering(), {}
    for pair in pairs + [(number, 0) for number in range(100)] + pairs:  # enough to make it grow
        assert numbering.find(*pair) == expected.get(pair, -1) + 1
        assert numbering.number(*pair) == expected.setdefault(pair, len(expected))
    assert [(numbering.firsts[n], numbering.seconds[n]) for n in range(numbering.size)] == list(expected)


@given(st.lists(texts, max_size=20))
def test_strings_are_numbered_as_a_dict_would(some):
    strings, expected = Strings(0), {}
    for text in some:
        assert strings.find(b"<" + text + b">", 1, len(text)) == expected.get(text, -1) + 1
        assert strings.add(text) == expected.setdefault(text, len(expected))
    assert [strings.text(number) for number in range(strings.size)] == list(expected)


def test_strings_with_one_hash_stay_apart():
    """Among so many short strings, some sums collide under nearly any factors."""
    strings, some = (
        Strings(0),
        [bytes([a, b, c]) for a in range(0, 256, 8) for b in range(0, 256, 8) for c in range(16)],
    )
    assert [strings.add(text) for text in some * 2] == [*range(len(some))] * 2


@pytest.mark.parametrize(("start", "size"), [(0, LONGEST + 1), (LONGEST, 2), (2**64 - 1, 2)])
def test_a_string_outside_its_source_or_too_long_is_refused(start, size):
    with pytest.raises(IndexError):
        Strings(0).number(bytes(LONGEST + 1), start, size)


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2**30, 2**40, -1])] * 4)))
def test_distinct_rows(rows):
    chosen, inverse = distinct_rows(*np.array(rows, np.int64).reshape(-1, 4).T)
    assert len(chosen) == len(set(rows))
    assert [rows[at] for at in chosen[inverse]] == rows
