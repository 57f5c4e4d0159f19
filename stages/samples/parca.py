"""Adapts a batch to Parca, without changing what it says to any other reader. Each function raises MalformedBatch."""

from typing import Any

from stages.errors import MalformedBatch
from stages.otlp.dictionary import Dictionary, Table
from stages.otlp.revisions import decode_fully, require_supported
from stages.otlp.schema import tag_of
from stages.wire.reader import Reader
from stages.wire.writer import Writer
from symbolizer.common.arrays import Numbers

_DICTIONARY = tag_of("ProfilesData.dictionary")
_LOCATIONS, _FUNCTIONS = tag_of("ProfilesDictionary.location_table"), tag_of("ProfilesDictionary.function_table")
_LINES, _FUNCTION_INDEX = tag_of("Location.lines"), tag_of("Line.function_index")
_RESOURCES = tag_of("ProfilesData.resource_profiles")
_SCOPES = tag_of("ResourceProfiles.scope_profiles")
_HEADER = tag_of("ResourceProfiles.resource")  # `ScopeProfiles.scope` has this tag too


def with_resources_and_scopes(message: bytes) -> bytes:
    """Parca crashes where either is absent, so an empty one is added. Returns `message` itself when none is."""
    whole, is_complete = Reader(message), True
    while is_complete and whole.find(_RESOURCES):
        is_complete = whole.inside().find(_HEADER)
        resource = whole.inside()
        while is_complete and resource.find(_SCOPES):
            is_complete = resource.inside().find(_HEADER)
    if is_complete:
        return message
    whole, writer = Reader(message), Writer(len(message))
    while whole.next():
        if whole.tag == _RESOURCES:
            _copy_with_header(whole, writer, True)
        else:
            writer.field(whole)
    return writer.take()


def _copy_with_header(field: Reader, writer: Writer, holds_scopes: bool) -> None:
    opened = writer.begin(field.tag)
    if not field.inside().find(_HEADER):
        writer.text(_HEADER, b"")
    inner = field.inside()
    while inner.next():
        if holds_scopes and inner.tag == _SCOPES:
            _copy_with_header(inner, writer, False)
        else:
            writer.field(inner)
    writer.end(opened)


def with_doubled_functions(message: bytes) -> bytes:
    """Parca reads the function before the one that a line points to, so lines point to the second of two copies.

    A pair that is there already stays one pair. This is the last step before sending: splitting would undo it.
    """
    require_supported(message)
    functions = Dictionary(message).functions
    if not functions.size:
        return message
    doubler, whole = _Doubler(functions, len(message)), Reader(message)
    while whole.next():
        if whole.tag == _DICTIONARY:
            doubler.copy_dictionary(whole.inside())
        else:
            doubler.writer.field(whole)
    return doubler.writer.take()


class _Doubler:
    def __init__(self, functions: Table, size: int) -> None:
        self.writer, self._functions_written = Writer(size + size // 4), 0
        self._places = Numbers()  # the new index of each function
        self._zero_is_empty = not functions.text(0)
        self._place_pairs(functions)

    def _place_pairs(self, functions: Table) -> None:
        self._places.append(0)
        single: bytes | None = None  # the last function, unless it completed a pair
        place = 0
        for index in range(1, functions.size):
            function = functions.text(index)
            if function == single:
                single = None
            else:
                single, place = function, place + 2
            self._places.append(place)

    def copy_dictionary(self, entries: Reader) -> None:
        writer = self.writer
        opened, copied = writer.begin(_DICTIONARY), entries.at
        while entries.next():
            if entries.tag != _LOCATIONS and entries.tag != _FUNCTIONS:
                continue
            writer.copy(entries.data, copied, entries.start)
            copied = entries.at
            if entries.tag == _LOCATIONS:
                self._copy_location(entries.inside())
            else:
                self._copy_function(entries)
        writer.copy(entries.data, copied, entries.end)
        writer.end(opened)

    def _copy_function(self, field: Reader) -> None:
        index = self._functions_written
        self._functions_written += 1
        if not index:
            self.writer.field(field)
        elif self._places.items[index] != self._places.items[index - 1]:
            self.writer.field(field)
            self.writer.field(field)

    def _copy_location(self, location: Reader) -> None:
        opened = self.writer.begin(_LOCATIONS)
        while location.next():
            if location.tag == _LINES:
                self._copy_line(location.inside())
            else:
                self.writer.field(location)
        self.writer.end(opened)

    def _copy_line(self, line: Reader) -> None:
        opened = self.writer.begin(_LINES)
        while line.next():
            if line.tag != _FUNCTION_INDEX:
                self.writer.field(line)
            elif line.index() < self._places.size:
                self.writer.varints(_FUNCTION_INDEX, self._places.items[line.index()])
            elif not self._zero_is_empty:  # a dangling index is left out, and so means function 0
                raise MalformedBatch("a line's function is missing, and no function stands for an unknown one")
        self.writer.end(opened)


def without_refusable_parts(message: bytes) -> bytes:
    """Parca refuses the whole batch for any of what is changed here."""
    batch = decode_fully(message)
    for link in batch.dictionary.link_table[:1]:
        link.Clear()  # entry 0 may be filled with zero bytes
    for resource in batch.resource_profiles:
        for scope in resource.scope_profiles:
            _complete_profiles(scope.profiles)
    return bytes(batch.SerializeToString())


def _complete_profiles(profiles: Any) -> None:
    with_samples = [profile for profile in profiles if profile.samples]
    if len(with_samples) < len(profiles):
        del profiles[:]
        profiles.extend(with_samples)
    for profile in profiles:
        if not profile.period_type.ByteSize():  # as in off-CPU profiles
            profile.period_type.CopyFrom(profile.sample_type)
        if not any(profile.profile_id):
            profile.ClearField("profile_id")
