"""The one walk over a batch's samples. It takes resources apart down to each sample's bytes, and puts them together."""

from typing import NamedTuple

from stages.otlp.schema import tag_of
from stages.wire.reader import Reader
from stages.wire.writer import Writer

_RESOURCES = tag_of("ProfilesData.resource_profiles")
_CHILDREN = tag_of("Profile.samples")  # a resource's scopes and a scope's profiles have this tag too


class Profile(NamedTuple):
    header: bytes  # here and below, the message without its list
    samples: list[bytes]


class Scope(NamedTuple):
    header: bytes
    profiles: list[Profile]


class Resource(NamedTuple):
    header: bytes
    scopes: list[Scope]

    def profiles(self) -> list[Profile]:
        return [profile for scope in self.scopes for profile in scope.profiles]


def take_apart(message: bytes) -> list[Resource]:
    """Raises MalformedBatch."""
    whole, resources = Reader(message), []
    while whole.find(_RESOURCES):
        header, scopes = _split(whole.inside())
        resources.append(Resource(header, [_scope(scope) for scope in scopes]))
    return resources


def measure_resources(message: bytes) -> tuple[list[bytes], list[int]]:
    """Each resource as a batch without a dictionary, and how many samples it has. Raises MalformedBatch."""
    whole, resources, counts = Reader(message), [], []
    while whole.find(_RESOURCES):
        resources.append(message[whole.start : whole.at])
        counts.append(_count_below(whole.inside(), 2))
    return resources, counts


def put_together(resources: list[Resource]) -> bytes:
    """A batch without its dictionary."""
    writer = Writer()
    for resource in resources:
        in_resource = _begin(writer, _RESOURCES, resource.header)
        for scope in resource.scopes:
            in_scope = _begin(writer, _CHILDREN, scope.header)
            for profile in scope.profiles:
                in_profile = _begin(writer, _CHILDREN, profile.header)
                for sample in profile.samples:
                    writer.text(_CHILDREN, sample)
                writer.end(in_profile)
            writer.end(in_scope)
        writer.end(in_resource)
    return writer.take()


def _count_below(message: Reader, levels: int) -> int:
    count = 0
    while message.find(_CHILDREN):
        count += _count_below(message.inside(), levels - 1) if levels else 1
    return count


def _scope(scope: bytes) -> Scope:
    header, profiles = _split(Reader(scope))
    return Scope(header, [Profile(*_split(Reader(profile))) for profile in profiles])


def _split(message: Reader) -> tuple[bytes, list[bytes]]:
    header, children = Writer(), []
    while message.next():
        if message.tag == _CHILDREN:
            children.append(message.text())
        else:
            header.field(message)
    return header.take(), children


def _begin(writer: Writer, tag: int, header: bytes) -> int:
    opened = writer.begin(tag)
    writer.copy(header, 0, len(header))
    return opened
