"""Cuts a batch in two by resource, so that only the processes that run certain executables have to wait."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

from stages.decode import Batch
from stages.errors import MalformedBatch, UnsupportedRevision
from stages.otlp.revisions import revision_of
from stages.otlp.shapes import shape_of
from stages.samples.pruning import with_dictionary
from stages.samples.reach import TOUCHES, UNTOUCHED, resources_touching
from symbolizer.executables import ExecutableId


class Cut(NamedTuple):
    """Two batches, each with only the dictionary entries that it uses."""

    untouched: bytes
    touched: bytes  # empty if no sample passes through the executables
    digest: str  # tells this cut of the batch from any other


def cut(batch: Batch, executables: Collection[ExecutableId]) -> Cut | None:
    """None if every resource with samples passes through one of the executables, or if the samples are damaged."""
    wanted = set(executables)
    try:
        resources = resources_touching(batch, bytearray(ids in wanted for ids in batch.executables))
        if all(verdict != UNTOUCHED for _, verdict in resources):
            return None
        shape = shape_of(revision_of(batch.message))

        def side(touches: bool) -> bytes:
            chosen = b"".join(resource for resource, verdict in resources if (verdict == TOUCHES) == touches)
            return chosen and with_dictionary(chosen, batch.dictionary, shape)

        digest = hashlib.sha256(bytes(verdict == TOUCHES for _, verdict in resources)).hexdigest()[:16]
        return Cut(side(False), side(True), digest)
    except (MalformedBatch, UnsupportedRevision):  # naming never reads the samples, so the whole may still be named
        return None
