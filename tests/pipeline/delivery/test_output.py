"""What is left over when an exporter takes only some parts of a record."""

import pytest

from pipeline.delivery.headers import as_part, as_waiting, restored
from pipeline.delivery.interfaces import Ack, Origin, Record, Refused, Throttled, TooLarge
from pipeline.delivery.order import Ticket
from pipeline.delivery.output import Output, Turn
from stages.limits import DEFAULT_LIMITS
from tests.support.kafka_samples import host_batch, marks

RECORD = Record(host_batch(dict.fromkeys(range(8), ())), origin=Origin("in", 0, 7))


class Picky:
    """It takes two samples at a time, and raises `error` for a part with one of the `bad` ones."""

    def __init__(self, error, bad):
        self.error, self.bad, self.taken = error, set(bad), {}

    async def prepare(self, record):
        return lambda order: self.send(record, order)

    async def send(self, record, order=None):
        if len(found := marks(record.value)) > 2:
            raise TooLarge("413")
        if self.bad.intersection(found):
            raise self.error
        self.taken[dict(record.headers)["symbolizer.part"]] = found
        return Ack(1, "a warning")


async def send(exporter):
    named = RECORD.value + b"\x12\x07\x2a\x05named"
    return await Output(exporter, DEFAULT_LIMITS).send(RECORD, RECORD.value, named, Turn(Ticket({}, None), None))


@pytest.mark.parametrize(
    ("error", "taken", "left"),
    [
        (Refused("400"), {b"1/4": [0, 1], b"3/4": [4, 5], b"4/4": [6, 7]}, {"2/4": [2, 3]}),
        (Throttled(), {b"1/4": [0, 1]}, {"2/4": [2, 3], "2/2": [4, 5, 6, 7]}),
    ],
)
async def test_the_leftovers_hold_exactly_what_was_not_taken(error, taken, left):
    ack, leftovers = await send(exporter := Picky(error, [3]))
    assert (exporter.taken, ack) == (taken, Ack(len(taken), "a warning"))
    assert {part.part: marks(part.value) for part, why in leftovers if why is error} == left


@pytest.mark.parametrize("error", [Refused("400"), Throttled()])
async def test_a_record_of_which_no_part_was_taken_fails_whole(error):
    with pytest.raises(type(error)):
        await send(Picky(error, range(8)))


def test_a_turn_gives_up_only_for_a_wait_that_it_does_not_sit_out():
    lines = {}
    turn = Turn(Ticket(lines, "partition"), None, waits_out_pause=False)
    with pytest.raises(Throttled):
        turn.throttled(by_backend=True)
    assert lines
    turn.throttled(by_backend=False)
    assert not lines


def test_a_part_keeps_its_label_and_its_origin_while_it_waits():
    part = as_part(RECORD, b"some", "2/2@cut")
    back, since = restored(as_waiting(part, 12.345))
    assert (back.origin, since, as_part(back, b"less", "1/4").part) == (RECORD.origin, 12.345, "2/2@cut:1/4")
