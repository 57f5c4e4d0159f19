"""Looks over a whole batch for what naming never reads: its count of entries, its nesting, and damage."""

from typing import Any

from stages.errors import MalformedBatch, OverLimit, UnsupportedRevision
from stages.limits import Limits
from stages.otlp.messages import Current
from stages.otlp.revisions import revision_of
from stages.otlp.shapes import MAX_DEPTH, Shape, shape_of
from stages.wire.reader import Reader

NUMBERS_PER_ENTRY = 4  # which take about as much memory
_MAX_DEPTH = MAX_DEPTH


class TooDeep(MalformedBatch):
    def __init__(self) -> None:
        super().__init__(f"its attributes are nested more than {MAX_DEPTH} messages deep")


def check_entries(message: bytes, limits: Limits, schema: Any = Current) -> None:
    """Raises OverLimit before any parser makes an object of each entry, and leaves damage to the decoder."""
    if len(message) > 2 * limits.max_entries:  # an entry takes two bytes at least
        _Counter(limits).count(Reader(message), shape_of(schema), 0)


def check_nesting(message: bytes) -> None:
    """Raises TooDeep, for the sake of whoever reads our output, and leaves damage to the decoder."""
    try:
        _walk(Reader(message), shape_of(Current), 0, True)
    except TooDeep:
        raise
    except MalformedBatch:
        return


def check_samples(message: bytes) -> None:
    """Raises MalformedBatch for damage anywhere. A batch from before OTLP 1.8 passes."""
    try:
        shape = shape_of(revision_of(message))
    except UnsupportedRevision:
        return
    _walk(Reader(message), shape, 0, False)


def _walk(message: Reader, shape: Shape, depth: int, only_values: bool) -> None:
    if depth > _MAX_DEPTH:
        raise TooDeep
    while message.next():
        if only_values and 2 * (depth + 1) + message.at - message.value_at <= 2 * _MAX_DEPTH:
            continue  # each level takes two bytes at least
        field = shape.field(message.tag)
        if field.inner is not None and (field.inner.holds_values or not only_values):
            _walk(message.inside(), field.inner, depth + 1, only_values)
        elif field.is_packed_varints:
            _count_numbers(message.inside())
        elif field.is_packed_words and (message.at - message.value_at) % 8:
            raise MalformedBatch("not OTLP protobuf: a field is cut off")


def _count_numbers(numbers: Reader) -> int:
    count = 0
    while numbers.next_number():
        count += 1
    return count


class _Counter:
    def __init__(self, limits: Limits) -> None:
        self._limits, self._entries, self._numbers = limits, 0, 0
        self._most_entries, self._most_numbers = limits.max_entries, limits.max_entries * NUMBERS_PER_ENTRY

    def count(self, message: Reader, shape: Shape, depth: int) -> None:
        try:
            while not self._rest_fits(len(message.data) - message.at) and message.next():
                self._count_field(message, shape, depth)
        except OverLimit:
            raise
        except MalformedBatch:
            pass  # the entries after a damaged one still count

    def _rest_fits(self, size: int) -> bool:
        """Whether so many more bytes are within the limits, whatever they hold."""
        return self._entries + size // 2 <= self._most_entries and self._numbers + size <= self._most_numbers

    def _count_field(self, message: Reader, shape: Shape, depth: int) -> None:
        field = shape.field(message.tag)
        if field.is_entry:
            self._entries += 1
        else:
            self._numbers += max(_count_numbers(message.inside()), 1) if field.is_packed_varints else 1
        if self._entries > self._most_entries:
            raise self._limits.exceeded("max_entries", "it has too many locations, samples or other entries")
        if self._numbers > self._most_numbers:
            raise self._limits.exceeded("max_entries", "it has too many stack frames, indices or other numbers")
        if field.inner is not None and depth < _MAX_DEPTH:
            self.count(message.inside(), field.inner, depth + 1)
