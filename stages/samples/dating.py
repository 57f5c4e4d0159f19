"""Gives a time to the profiles that have none, which a backend would file under 1970."""

from stages.errors import UnsupportedRevision
from stages.otlp.messages import class_of
from stages.otlp.outline import Profile, put_together, take_apart
from stages.otlp.revisions import revision_of
from stages.otlp.schema import parse, tag_of
from stages.wire.reader import Reader
from stages.wire.writer import Writer

_RESOURCES = tag_of("ProfilesData.resource_profiles")


def with_time(message: bytes, unix_nano: int) -> bytes | None:
    """None when no profile lacks a time. One whose samples have timestamps has a time. Raises MalformedBatch."""
    try:
        revision = revision_of(message)
    except UnsupportedRevision:
        return None
    resources, is_changed = take_apart(message), False
    header_class, sample_class = class_of("Profile", revision), class_of("Sample", revision)
    time = header_class(time_unix_nano=unix_nano).SerializeToString()
    for profiles in (scope.profiles for resource in resources for scope in resource.scopes):
        for position, (header, samples) in enumerate(profiles):
            has_timestamps = samples and parse(sample_class, samples[0]).timestamps_unix_nano
            if not (has_timestamps or parse(header_class, header).time_unix_nano):
                profiles[position], is_changed = Profile(header + time, samples), True
    if not is_changed:
        return None
    fields, others = Reader(message), Writer()
    while fields.next():
        if fields.tag != _RESOURCES:
            others.field(fields)
    return put_together(resources) + others.written()
