"""A part's label tells its samples, however the batch came to be split that way."""

import pytest

from pipeline.delivery.parts import Part, evened
from tests.support.kafka_samples import host_batch, marks


def whole(samples):
    message = host_batch(dict.fromkeys(range(samples), ()))
    return Part(message, lambda: message)


@pytest.mark.parametrize("samples", [2, 3, 5, 6, 7, 11, 14, 23])
def test_equal_labels_mean_equal_samples(samples):
    seen, parts = {}, [whole(samples)]
    while parts:
        part = parts.pop()
        assert seen.setdefault(part.label, marks(part.value)) == marks(part.value) == marks(part.unnamed())
        parts += part.pieces(2) + part.pieces(4)
    assert len(seen) > samples


def test_uneven_parts_are_evened_out():
    first, second = whole(8).pieces()
    assert [part.label for part in evened([first, *second.pieces()])] == ["1/4", "2/4", "3/4", "4/4"]
