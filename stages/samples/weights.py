"""Weighs a batch's samples by the kinds of frames that they pass through, for the reports on what is unnamed."""

from typing import Any

from stages.decode import is_placeholder
from stages.otlp.dictionary import Dictionary
from stages.otlp.schema import tag_of
from stages.wire.reader import LEN, Reader
from stages.wire.writer import Writer
from symbolizer.common.arrays import Numbers

_STACK, _TIMESTAMPS = tag_of("Sample.stack_index"), tag_of("Sample.timestamps_unix_nano")
_LOCATIONS, _MAPPING = tag_of("Stack.location_indices"), tag_of("Location.mapping_index")
_LINES, _FUNCTION = tag_of("Location.lines"), tag_of("Line.function_index")
_NAME, _SYSTEM_NAME, _FILE = (tag_of(f"Function.{name}_strindex") for name in ("name", "system_name", "filename"))
_SIGN, _LONGEST_PLACEHOLDER = 1 << 63, 512
_NAMED, _UNNAMED = 1, 2


class Weigher:
    """The caller gives each location a small number, its mark. One more mark stands for an index that dangles."""

    def __init__(self, dictionary: Dictionary, sample: Any, marks: Numbers) -> None:
        """`sample` is the batch's class of that name, since its field numbers depend on the revision."""
        self._stacks, self._marks, self._key = dictionary.stacks, marks, Writer()
        self._values_tag = sample.DESCRIPTOR.fields_by_name["values"].number << 3 | LEN
        self._keys: list[bytes | None] = [None] * (dictionary.stacks.size + 1)
        self._last_stack = Numbers(max(marks.view(), default=0) + 1)  # that had each mark, plus 1

    def add_up(self, samples: list[bytes], totals: dict[bytes, int]) -> None:
        """Adds each sample's weight under the distinct marks of its stack, as varints with the leaf's first."""
        for data in samples:
            sample, stack, events, weight = Reader(data), 0, 0, None
            while sample.next():
                if sample.tag == _STACK:
                    stack = min(sample.index(), self._stacks.size)
                elif sample.holds_numbers(self._values_tag):
                    values = sample.inside()
                    while values.next_number():  # a difference has values below 0, which weigh nothing here
                        weight = (weight or 0) + (values.value if values.value < _SIGN else 0)
                elif sample.tag == _TIMESTAMPS or sample.tag == _TIMESTAMPS - 1:  # packed or not
                    events += (sample.at - sample.value_at) // 8
            key = self._key_of(stack)
            totals[key] = totals.get(key, 0) + (events if weight is None else weight)

    def _key_of(self, index: int) -> bytes:
        if (key := self._keys[index]) is None:
            stack = self._stacks.entry(index)
            while stack.next():
                locations = stack.inside()
                while stack.holds_numbers(_LOCATIONS) and locations.next_number():
                    mark = self._marks.items[min(locations.index(), self._marks.size - 1)]
                    if self._last_stack.items[mark] != index + 1:
                        self._last_stack.items[mark] = index + 1
                        self._key.varint(mark)
            key = self._keys[index] = self._key.take()
        return key


def marks_by_file(dictionary: Dictionary, file_of: Numbers) -> Numbers:
    """Twice the number that `file_of` gives each location's mapping, plus 1 if the location has no name."""
    marks, functions = Numbers(dictionary.locations.size + 1), bytearray(dictionary.functions.size)
    for index in range(marks.size):
        location, mapping, is_named = dictionary.locations.entry(index), 0, False
        while location.next():
            if location.tag == _MAPPING:
                mapping = location.index() if location.index() < file_of.size else 0
            elif location.tag == _LINES and not is_named:
                function = location.inside().number(_FUNCTION)
                if function < dictionary.functions.size:
                    if not functions[function]:
                        functions[function] = _NAMED if _has_name(dictionary, function) else _UNNAMED
                    is_named = functions[function] == _NAMED
        marks.items[index] = 2 * file_of.items[mapping] + (not is_named)
    return marks


def _has_name(dictionary: Dictionary, index: int) -> bool:
    function = dictionary.functions.entry(index)
    if function.number(_FILE):
        return True
    name = function.number(_NAME) or function.number(_SYSTEM_NAME)
    text = dictionary.strings.entry(name).head(_LONGEST_PLACEHOLDER) if name else b""
    return bool(text) and not is_placeholder(text)
