"""Finds which frames each resource's samples pass through."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from stages.decode import Batch
from stages.errors import MalformedBatch
from stages.otlp.messages import class_of
from stages.otlp.schema import parse, tag_of
from stages.wire.reader import Reader
from symbolizer.common.arrays import Numbers

_RESOURCES, _SCOPES = tag_of("ProfilesData.resource_profiles"), tag_of("ResourceProfiles.scope_profiles")
_RESOURCE, _PROFILES = tag_of("ResourceProfiles.resource"), tag_of("ScopeProfiles.profiles")
_SAMPLES, _STACK = tag_of("Profile.samples"), tag_of("Sample.stack_index")  # the same since OTLP 1.8
_LOCATIONS = tag_of("Stack.location_indices")
_MOST_RESOURCES, _MOST_STACK_BYTES = 5000, 4 << 20
NO_SAMPLES, UNTOUCHED, TOUCHES = _NO_SAMPLES, _UNTOUCHED, _TOUCHES = range(3)


def frames_by_resource(batch: Batch) -> Iterator[tuple[Any, list[int]]]:
    """Each resource's attributes, and the locations that its samples reach and that are ours, each once.

    It is for hints and reports, so a huge batch is cut short.
    """
    message, reach = Reader(batch.message), _Reach(batch)
    with suppress(MalformedBatch):  # naming never reads the samples, so they fail nothing
        while reach.resources < _MOST_RESOURCES and message.find(_RESOURCES):
            if found := reach.of_resource(message.inside()):
                header = message.inside()
                resource = header.data[header.start : header.at] if header.find(_RESOURCE) else b""
                yield parse(class_of("ResourceProfiles"), resource).resource.attributes, found


class _Reach:
    def __init__(self, batch: Batch) -> None:
        self.resources, self._bytes_left = 0, _MOST_STACK_BYTES
        self._stacks, self._frames = batch.dictionary.stacks, batch.frames
        # The last resource that came to each stack and to each location.
        self._stack_seen, self._location_seen = Numbers(self._stacks.size), Numbers(self._frames.size)

    def of_resource(self, resource: Reader) -> list[int]:
        self.resources += 1
        found: list[int] = []
        while resource.find(_SCOPES):
            scope = resource.inside()
            while scope.find(_PROFILES):
                profile = scope.inside()
                while profile.find(_SAMPLES):
                    self._add_stack(profile.inside().number(_STACK), found)
        return found

    def _add_stack(self, index: int, found: list[int]) -> None:
        stack = self._stacks.entry(index)
        if 0 < stack.end - stack.at <= self._bytes_left and self._stack_seen.items[index] != self.resources:
            self._stack_seen.items[index] = self.resources
            self._add_frames(stack, found)

    def _add_frames(self, stack: Reader, found: list[int]) -> None:
        self._bytes_left -= stack.end - stack.at
        while stack.next():
            locations = stack.inside()
            while stack.holds_numbers(_LOCATIONS) and locations.next_number():
                at = locations.index()
                if at < self._frames.size and self._location_seen.items[at] != self.resources:
                    self._location_seen.items[at] = self.resources
                    if self._frames.is_ours(at):
                        found.append(at)


def resources_touching(batch: Batch, wanted: bytearray) -> list[tuple[bytes, int]]:
    """Each resource as a field of the batch, and whether its samples pass through a wanted executable.

    `wanted` has a flag for each of `batch.executables`. Raises MalformedBatch.
    """
    message, touch, found = Reader(batch.message), _Touch(batch, wanted), []
    while message.find(_RESOURCES):
        found.append((batch.message[message.start : message.at], touch.of_resource(message.inside())))
    return found


class _Touch:
    def __init__(self, batch: Batch, wanted: bytearray) -> None:
        self._stacks, self._frames, self._wanted = batch.dictionary.stacks, batch.frames, wanted
        self._verdicts = Numbers(self._stacks.size)  # so that each stack is read once

    def of_resource(self, resource: Reader) -> int:
        verdict = _NO_SAMPLES
        while resource.find(_SCOPES):
            scope = resource.inside()
            while scope.find(_PROFILES):
                profile = scope.inside()
                while profile.find(_SAMPLES):
                    verdict, index = _UNTOUCHED, profile.inside().number(_STACK)
                    if index < self._stacks.size:
                        if not self._verdicts.items[index]:
                            self._verdicts.items[index] = self._of_stack(self._stacks.entry(index))
                        if self._verdicts.items[index] == _TOUCHES:
                            return _TOUCHES
        return verdict

    def _of_stack(self, stack: Reader) -> int:
        while stack.next():
            locations = stack.inside()
            while stack.holds_numbers(_LOCATIONS) and locations.next_number():
                at = locations.index()
                if at < self._frames.size and self._frames.is_ours(at):
                    position = self._frames.executable(at)
                    if position >= 0 and self._wanted[position]:
                        return _TOUCHES
        return _UNTOUCHED
