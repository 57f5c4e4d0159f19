"""Cuts a batch into smaller ones that are each valid alone."""

import hashlib
from bisect import bisect_left
from itertools import accumulate, pairwise
from typing import Any

from stages.errors import UnsupportedRevision
from stages.otlp.dictionary import Dictionary
from stages.otlp.messages import class_of
from stages.otlp.outline import Profile, Resource, measure_resources, put_together, take_apart
from stages.otlp.revisions import revision_of
from stages.otlp.schema import parse
from stages.otlp.shapes import shape_of
from stages.samples.pruning import with_dictionary


def split(message: bytes, parts: int = 2) -> list[bytes]:
    """At most `parts` batches of the same revision, with about as many samples each, in order.

    Each sample is in exactly one, and each has only the dictionary entries that it uses. What cannot be split, a lone
    sample or OTLP from before 1.8, comes back as `[message]`. Raises MalformedBatch.
    """
    try:
        revision = revision_of(message)
    except UnsupportedRevision:
        return [message]
    resources, counts = measure_resources(message)
    before = [0, *accumulate(counts)]  # how many samples come before each resource
    samples = before[-1]
    parts = min(parts, samples)
    if parts < 2:
        return [message]
    cuts, dictionary = [*(samples * part // parts for part in range(parts)), samples + 1], Dictionary(message)

    def share(first: int, end: int) -> bytes:
        """Only a resource that a cut runs through is taken apart."""
        low, high = (bisect_left(before, cut, hi=len(resources)) for cut in (first, end))
        low -= before[low] > first
        pieces = resources[low:high]
        for at in {low, high - 1}:
            if before[at] < first or before[at + 1] > end:
                last = end if before[at + 1] > end else samples + 1
                kept = _Share(first - before[at], last - before[at], revision).of(take_apart(resources[at]))
                pieces[at - low] = put_together(kept)
        return b"".join(pieces)

    return [with_dictionary(share(first, end), dictionary, shape_of(revision)) for first, end in pairwise(cuts)]


class _Share:
    """The samples from number `first` up to `end`. What has no samples goes with the sample after it."""

    def __init__(self, first: int, end: int, revision: Any) -> None:
        self._first, self._end, self._revision = first, end, revision
        self._passed = 0

    def of(self, resources: list[Resource]) -> list[Resource]:
        return [kept for kept in map(self._of_parent, resources) if kept]

    def _of_parent(self, parent: Any) -> Any:
        """A resource or a scope, with only those of its children that belong here."""
        header, children = parent
        if not children:
            return parent if self._first <= self._passed < self._end else None
        kept = list(filter(None, map(self._of_parent if isinstance(parent, Resource) else self._of_profile, children)))
        return type(parent)(header, kept) if kept else None

    def _of_profile(self, profile: Profile) -> Profile | None:
        if not profile.samples:
            return profile if self._first <= self._passed < self._end else None
        start, end = max(self._first - self._passed, 0), min(self._end - self._passed, len(profile.samples))
        self._passed += len(profile.samples)
        if start >= end:
            return None
        if end - start == len(profile.samples):
            return profile
        header = parse(class_of("Profile", self._revision), profile.header)
        if any(header.profile_id):  # a backend may drop a profile whose id it has seen
            header.profile_id = hashlib.sha256(b"%b %d %d" % (header.profile_id, start, end)).digest()[:16]
        if start:  # the payload holds every sample, so only one part may carry it
            header.original_payload = header.original_payload_format = b""
        return Profile(header.SerializeToString(), profile.samples[start:end])
