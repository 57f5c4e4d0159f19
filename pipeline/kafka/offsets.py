"""Which offsets of a partition are finished, and how a commit says so. No I/O.

The commit point is the oldest unfinished record. The commit's note is `TOPIC_ID EPOCH BASE:LIST`, where the list has
the finished offsets above that point, for the next reader to skip. A wrong list loses records, so when in doubt we
repeat: a list is void unless its base and the topic's id are the commit's, and it ends where its leader epoch ends.

The list is `r` and the lengths of unfinished and finished runs in turn, as varints, or `b` and a bitmap, in base64.
"""

import base64
import bisect
import itertools
import re
from collections.abc import Iterator
from typing import Generic, Self, TypeVar

from stages.errors import MalformedBatch
from stages.wire.reader import Reader
from stages.wire.writer import Writer

T = TypeVar("T")

LIST_BYTES = 2940  # in base64 and with the rest of the note, below the 4,096 that brokers allow by default
_NOTE = re.compile(r"(?P<topic>\S*) (?P<epoch>[0-9]{0,10})(?: (?P<base>[0-9]{1,19}):(?P<form>[rb])(?P<list>\S*))?")


class OffsetWindow(Generic[T]):
    """Each offset below the reader's position is finished, unless it is in `unfinished`. Some do not exist at all."""

    def __init__(self) -> None:
        self.unfinished: dict[int, T] = {}  # Kafka delivers in order, so the oldest is first
        self.epoch: int | None = None  # of the leader that wrote the newest record read here, by anyone
        self._listed: list[range] = []  # what the last reader had finished

    @classmethod
    def from_note(cls, offset: int, note: str, topic_id: str) -> Self:
        window = cls()
        if (found := _NOTE.fullmatch(note)) and found["topic"] == topic_id:
            window.epoch = int(found["epoch"]) if found["epoch"] else None
            if found["base"] == str(offset):
                window._listed = _decode(offset, found["form"], found["list"])
        return window

    def next_wanted(self, offset: int) -> int:
        """The first from `offset` on that the last reader had not finished."""
        at = bisect.bisect_right(self._listed, offset, key=lambda run: run.stop)
        return self._listed[at].stop if at < len(self._listed) and offset in self._listed[at] else offset

    def reset(self, offset: int) -> list[T]:
        """Reading goes on from `offset`, where the log may now differ. Gives up the unfinished from there on."""
        self._listed = []
        return [self.unfinished.pop(each) for each in list(self.unfinished) if each >= offset]

    def commit_point(self, position: int) -> int:
        return next(iter(self.unfinished)) if self.unfinished else self.next_wanted(position)

    def note(self, position: int, topic_id: str, *, with_list: bool = True) -> str:
        """It lists as many as fit, the oldest first."""
        note, base = f"{topic_id} {'' if self.epoch is None else self.epoch}", self.commit_point(position)
        runs = list(self._finished(position)) if with_list else []
        return f"{note} {base}:{_encode(base, runs)}" if runs else note

    def is_full(self, position: int) -> bool:
        """Whether reading one more could make the list too long, if the records finish in the worst order."""
        position = self.next_wanted(position)
        if not self.unfinished or position < (self._listed[-1].stop if self._listed else 0):
            return False  # the last reader's list had room for these
        span = position + 1 - next(iter(self.unfinished))
        return span > 8 * LIST_BYTES and (len(self.unfinished) + 1) * (1 + _varint_bytes(span)) > LIST_BYTES

    def _finished(self, position: int) -> Iterator[range]:
        position = self.next_wanted(position)
        for before, after in itertools.pairwise([*self.unfinished, position]):
            if after > before + 1:
                yield range(before + 1, after)
        yield from (run for run in self._listed if run.start > position)


def _varint_bytes(number: int) -> int:
    return (number.bit_length() + 6) // 7


def _encode(base: int, runs: list[range]) -> str:
    lengths, end = Writer(), base
    for run in runs:
        if lengths.size + _varint_bytes(run.start - end) + _varint_bytes(len(run)) > LIST_BYTES:
            break
        lengths.varint(run.start - end)
        lengths.varint(len(run))
        end = run.stop
    form, data, bits = "r", lengths.take(), min(runs[-1].stop - base, 8 * LIST_BYTES)
    if base + bits > end or (base + bits == end and bits < 8 * len(data)):
        kept = (range(run.start - base, min(run.stop - base, bits)) for run in runs)
        form, data = "b", sum((1 << len(run)) - 1 << run.start for run in kept if run).to_bytes(-(-bits // 8), "little")
    return form + base64.b64encode(data).decode()


def _decode(base: int, form: str, text: str) -> list[range]:
    """Empty if it is damaged."""
    try:
        data = base64.b64decode(text, validate=True)
        if form == "b":
            bits = f"{int.from_bytes(data, 'little'):b}"[::-1]
            runs = [range(base + run.start(), base + run.end()) for run in re.finditer("1+", bits)]
        else:
            lengths, runs, end = Reader(data), [], base
            while lengths.next_number():
                start = end + lengths.value
                runs.append(range(start, end := start + lengths.varint()))
    except (ValueError, MalformedBatch):
        return []
    return runs if runs and runs[0].start > base and runs[-1].stop < 2**63 else []
