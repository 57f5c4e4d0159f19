"""Reads a batch's samples and stacks by value, so that those of many batches can be added up."""

from collections.abc import Callable
from typing import Any

from stages.formats import pprof_header
from stages.otlp.dictionary import Dictionary
from stages.otlp.mappings import Attributes
from stages.otlp.schema import tag_of
from stages.samples.attributes import Texts
from stages.wire.fields import numbers
from stages.wire.reader import LEN, Reader
from stages.wire.writer import Writer
from symbolizer.common.arrays import Numbers
from symbolizer.executables import ExecutableId

Stack = bytes  # its locations' positions as varints, leaf first. A tuple of numbers would be twenty times the size
Totals = dict[bytes, int]  # the weight of each stack

_STACK, _TIMESTAMPS = tag_of("Sample.stack_index"), tag_of("Sample.timestamps_unix_nano")
_LOCATIONS, _MAPPING = tag_of("Stack.location_indices"), tag_of("Location.mapping_index")
_ADDRESS, _LINES, _ATTRIBUTES = (tag_of(f"Location.{name}") for name in ("address", "lines", "attribute_indices"))
_FUNCTION, _LINE, _COLUMN = (tag_of(f"Line.{name}") for name in ("function_index", "line", "column"))
_PATH = tag_of("Mapping.filename_strindex")
_RANGE = [tag_of(f"Mapping.{name}") for name in ("memory_start", "memory_limit", "file_offset")]
_NO_FILE = "", ExecutableId(), 0, 0, 0
_SIGN, _LOW_32_BITS = 1 << 63, 2**32 - 1
_LONGEST_IN_KEY = 256


class Seen:
    """What the batches so far have had. A short key finds each entry much faster than its value would."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}  # for a file, a function, traits or a long string: its position in `values`
        self.values: list[Any] = []
        self.locations: dict[bytes, int] = {}  # to what `position_of` gave

    def number(self, key: Any, value: Any) -> int:
        if key not in self.numbers:
            self.numbers[key] = len(self.values)
            self.values.append(value)
        return self.numbers[key]


class Stacks:
    """Index 0 means unknown, and so does one that dangles."""

    def __init__(self, dictionary: Dictionary, sample: Any, seen: Seen, position_of: Callable[..., int]) -> None:
        """`sample` is the batch's class of that name. `position_of` numbers a location, given its fields."""
        self.texts, self._dictionary, self._seen, self._position_of = Texts(dictionary), dictionary, seen, position_of
        self._locations, self._numbers = seen.locations, seen.numbers
        fields = sample.DESCRIPTOR.fields_by_name  # whose numbers depend on the revision
        self._values_tag, self._link_tag = fields["values"].number << 3 | LEN, fields["link_index"].number << 3
        self._attributes_tag = fields["attribute_indices"].number << 3 | LEN
        attributes = Attributes(dictionary)
        self.files = [_NO_FILE, *[self._file(index, attributes) for index in range(1, dictionary.mappings.size)]]
        self._file_numbers = [seen.number(file, file) for file in self.files]
        # By index, with a last entry for all that dangle. Each holds a number plus 1, or 0 until it is read.
        self._functions, self._positions = (
            Numbers(dictionary.functions.size + 1),
            Numbers(dictionary.locations.size + 1),
        )
        self._depths = Numbers(dictionary.stacks.size + 1)
        self._stacks: list[bytes | None] = [None] * self._depths.size
        self._traits: dict[bytes, int] = {}
        self._stack_key, self._location_key, self._function_key = Writer(), Writer(), Writer()
        self._labels_key, self._indices = Writer(), Writer()

    def frames_in(self, samples: list[bytes]) -> int:
        frames = 0
        for sample in samples:
            frames += self._depth(min(Reader(sample).number(_STACK) & _LOW_32_BITS, self._dictionary.stacks.size))
        return frames

    def add_up(self, samples: list[bytes], totals_for: Callable[[list[int], int], Totals]) -> None:
        """`totals_for` is given a sample's attribute indices and its link index, and says where its weight goes."""
        by_labels: dict[bytes, Totals] = {}
        for sample in samples:
            index, weight = self._read_sample(Reader(sample))
            if (totals := by_labels.get(labels := self._labels_key.take())) is None:
                *attributes, link = numbers(labels)
                totals = by_labels[labels] = totals_for(attributes, link)
            stack = self._stack(index)
            totals[stack] = totals.get(stack, 0) + weight

    def _read_sample(self, sample: Reader) -> tuple[int, int]:
        """Its stack's index and its weight. Its attribute indices and then its link index go to `_labels_key`."""
        stack, link, events, weight = 0, 0, 0, None
        while sample.next():
            if sample.tag == _STACK:
                stack = min(sample.index(), self._dictionary.stacks.size)
            elif sample.tag == self._link_tag:
                link = sample.index()
            elif sample.holds_numbers(self._attributes_tag):
                attributes = sample.inside()
                while attributes.next_number():
                    self._labels_key.varint(attributes.index())
            elif sample.holds_numbers(self._values_tag):
                values = sample.inside()
                while values.next_number():
                    weight = (weight or 0) + _signed(values.value)
            elif sample.tag == _TIMESTAMPS or sample.tag == _TIMESTAMPS - 1:  # packed or not
                events += (sample.at - sample.value_at) // 8
        self._labels_key.varint(link)
        return stack, events if weight is None else weight

    def _depth(self, index: int) -> int:
        if not self._depths.items[index]:
            stack, self._depths.items[index] = self._dictionary.stacks.entry(index), 1
            while stack.next():
                locations = stack.inside()
                while stack.holds_numbers(_LOCATIONS) and locations.next_number():
                    self._depths.items[index] += 1
        return self._depths.items[index] - 1

    def _stack(self, index: int) -> bytes:
        if (found := self._stacks[index]) is None:
            stack = self._dictionary.stacks.entry(index)
            while stack.next():
                if stack.holds_numbers(_LOCATIONS):
                    locations = stack.inside()
                    while locations.next_number():
                        self._stack_key.varint(self._position(min(locations.index(), self._positions.size - 1)))
            found = self._stacks[index] = self._stack_key.take()
        return found

    def _position(self, index: int) -> int:
        if not self._positions.items[index]:
            key = self._key_of(self._dictionary.locations.entry(index))
            if (position := self._locations.get(key)) is None:
                position = self._locations[key] = self._add_location(list(numbers(key)))
            self._positions.items[index] = position + 1
        return self._positions.items[index] - 1

    def _key_of(self, location: Reader) -> bytes:
        """Varints: the function, line and column of each frame, and then the file, the address and the traits."""
        key, mapping, address = self._location_key, 0, 0
        while location.next():
            if location.tag == _ADDRESS:
                address = location.value
            elif location.tag == _MAPPING:
                mapping = location.index() if location.index() < len(self.files) else 0
            elif location.holds_numbers(_ATTRIBUTES):
                self._indices.copy(location.data, location.value_at, location.at)
            elif location.tag == _LINES:
                self._add_line_to_key(location.inside())
        key.varints(self._file_numbers[mapping], address)
        key.varint(self._traits_of(self._indices.take()))
        return key.take()

    def _add_line_to_key(self, line: Reader) -> None:
        function = number = column = 0
        while line.next():
            if line.tag == _FUNCTION:
                function = min(line.value, self._functions.size - 1)
            elif line.tag == _LINE:
                number = line.value
            elif line.tag == _COLUMN:
                column = line.value
        self._location_key.varint(self._function(function))
        self._location_key.varints(number, column)

    def _add_location(self, key: list[int]) -> int:
        *lines, file, address, traits = key
        values, frames = self._seen.values, []
        for function, line, column in zip(lines[::3], lines[1::3], lines[2::3], strict=True):
            if values[function][0]:
                frames.append((*values[function], _signed(line), _signed(column)))
        return self._position_of(values[file], address, frames, *values[traits])

    def _traits_of(self, indices: bytes) -> int:
        if (number := self._traits.get(indices)) is None:
            attributes = self.texts.indexed(numbers(indices))
            traits = str(attributes.get("profile.frame.type", "")), attributes.get(pprof_header.IS_FOLDED) == "true"
            number = self._traits[indices] = self._seen.number(traits, traits)
        return number

    def _function(self, index: int) -> int:
        if not self._functions.items[index]:
            self._functions.items[index] = self._number_of(index) + 1
        return self._functions.items[index] - 1

    def _number_of(self, index: int) -> int:
        name, system_name, file, start_line = self._dictionary.function_fields(index)
        self._add_to_key(name)
        self._add_to_key(system_name)
        self._add_to_key(file)
        self._function_key.varint(start_line)
        if (number := self._numbers.get(key := self._function_key.take())) is None:
            shown = self.texts.string(name) or self.texts.string(system_name) or self.texts.string(file)
            value = shown, self.texts.string(system_name), self.texts.string(file), _signed(start_line)
            number = self._seen.number(key, value)
        return number

    def _add_to_key(self, index: int) -> None:
        text = self._dictionary.strings.entry(index or self._dictionary.strings.size)
        if text.end - text.at > _LONGEST_IN_KEY:  # many functions may share one huge string
            self._function_key.number(2, self._seen.number(self.texts.string(index), None) + 1)
        else:
            self._function_key.part(1, text.data, text.at, text.end)

    def _file(self, index: int, attributes: Attributes) -> tuple[Any, ...]:
        mapping = self._dictionary.mappings.entry(index)
        path, extent = self.texts.string(mapping.number(_PATH)), [mapping.number(tag) for tag in _RANGE]
        return path, attributes.executable_of(mapping) or ExecutableId(), *extent


def respell(stack: bytes, spellings: list[bytes], outermost_first: bool) -> bytes:
    """Joins what `spellings` has at each of the stack's positions."""
    positions, parts = Reader(stack), []
    while positions.next_number():
        parts.append(spellings[positions.value])
    if outermost_first:
        parts.reverse()
    return b"".join(parts)


def _signed(number: int) -> int:
    value = number  # compiled, this one is a Python int
    return value if number < _SIGN else value - 2**64
