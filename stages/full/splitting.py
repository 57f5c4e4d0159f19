"""Cuts a batch into smaller ones that are each valid alone."""

import hashlib
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from stages.full.decoder import OlderRevision, decode_fully
from stages.full.pruning import give_dictionary


class _Place(NamedTuple):
    """Where a sample lies. A resource, scope or profile with nothing in it has None below it, and is kept too."""

    resource: int
    scope: int | None = None
    profile: int | None = None
    sample: int | None = None


def split(message: bytes, parts: int = 2) -> list[bytes]:
    """At most `parts` batches of the same revision, with about as many samples each, in order.

    Each sample is in exactly one, and each has only the dictionary entries that it uses. What cannot be split, a lone
    sample or OTLP from before 1.8, comes back as `[message]`. Raises MalformedBatch.
    """
    try:
        batch = decode_fully(message)
    except OlderRevision:
        return [message]
    places = list(_places(batch))
    samples = [position for position, place in enumerate(places) if place.sample is not None]
    parts = min(parts, len(samples))
    if parts < 2:
        return [message]
    cuts = [samples[len(samples) * part // parts] for part in range(1, parts)]
    return [_part(batch, places[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def _places(batch: Any) -> Iterator[_Place]:
    for r, resource in enumerate(batch.resource_profiles):
        if not resource.scope_profiles:
            yield _Place(r)
        for s, scope in enumerate(resource.scope_profiles):
            if not scope.profiles:
                yield _Place(r, s)
            for p, profile in enumerate(scope.profiles):
                yield from (_Place(r, s, p, sample) for sample in range(len(profile.samples)) or [None])


def _part(batch: Any, places: list[_Place]) -> bytes:
    part = type(batch)()
    for r, in_resource in groupby(places, lambda place: place.resource):
        resource = batch.resource_profiles[r]
        new_resource = _add_without(part.resource_profiles, resource, "scope_profiles")
        for s, in_scope in groupby(in_resource, lambda place: place.scope):
            if s is not None:
                _add_scope(new_resource, resource.scope_profiles[s], in_scope)
    give_dictionary(part, batch.dictionary)
    return bytes(part.SerializeToString())


def _add_scope(resource: Any, scope: Any, places: Iterator[_Place]) -> None:
    new_scope = _add_without(resource.scope_profiles, scope, "profiles")
    for p, in_profile in groupby(places, lambda place: place.profile):
        if p is not None:
            new_scope.profiles.append(scope.profiles[p])
            samples = [place.sample for place in in_profile if place.sample is not None]
            if len(samples) < len(scope.profiles[p].samples):
                _narrow(new_scope.profiles[-1], samples[0], samples[-1] + 1)


def _add_without(siblings: Any, original: Any, children: str) -> Any:
    """Copies the whole first, which keeps the fields that a later revision may add."""
    siblings.append(original)
    siblings[-1].ClearField(children)
    return siblings[-1]


def _narrow(profile: Any, start: int, end: int) -> None:
    del profile.samples[end:]
    del profile.samples[:start]
    if any(profile.profile_id):  # a backend may drop a profile whose id it has seen
        profile.profile_id = hashlib.sha256(b"%b %d %d" % (profile.profile_id, start, end)).digest()[:16]
    if start:  # the payload holds every sample, so only one part may carry it
        profile.original_payload = profile.original_payload_format = b""
