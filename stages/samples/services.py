"""Finds which frames each service's samples pass through. It reads the samples, so it is for an occasional batch."""

from collections import defaultdict
from itertools import filterfalse

from stages.decode import Batch
from stages.samples.processes import Described
from stages.samples.reach import frames_by_resource


def frames_by_service(batch: Batch) -> dict[str, set[int]]:
    """The locations that are ours, outside the kernel."""
    found: dict[str, set[int]] = defaultdict(set)
    for pairs, locations in frames_by_resource(batch):
        found[_service_name(Described(batch, pairs))].update(filterfalse(batch.frames.is_kernel, locations))
    return found


def _service_name(resource: Described) -> str:
    """Without one, it is named after its executable, as OpenTelemetry's SDKs do."""
    program = resource.text(b"process.executable.name") or resource.text(b"process.executable.path").rpartition("/")[2]
    return resource.text(b"service.name") or (f"unknown_service:{program}" if program else "unknown_service")
