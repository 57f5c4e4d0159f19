"""What each service's samples pass through. It reads the samples, so it is for an occasional batch."""

from collections import Counter, defaultdict
from contextlib import suppress
from itertools import filterfalse
from typing import Any, NamedTuple

from stages.decode import Batch
from stages.errors import MalformedBatch
from stages.otlp.messages import class_of
from stages.otlp.outline import Scope, take_apart
from stages.otlp.revisions import revision_of
from stages.otlp.schema import parse
from stages.samples.attributes import Texts
from stages.samples.processes import Described
from stages.samples.reach import frames_by_resource
from stages.samples.weights import Weigher
from stages.wire.fields import numbers
from symbolizer.common.arrays import Numbers

_USUAL_PERIOD = 50_000_000  # the eBPF profiler's 20 Hz, for a profile that gives none
_NANOSECONDS = {"nanoseconds": 1, "microseconds": 10**3, "milliseconds": 10**6, "seconds": 10**9}


class Service(NamedTuple):
    namespace: str
    name: str


def frames_by_service(batch: Batch) -> dict[Service, set[int]]:
    """The locations that are ours, outside the kernel."""
    found: dict[Service, set[int]] = defaultdict(set)
    for pairs, locations in frames_by_resource(batch):
        found[_service_of(Described(batch, pairs))].update(filterfalse(batch.frames.is_kernel, locations))
    return found


def cpu_time_by_service(batch: Batch, marks: Numbers) -> dict[Service, Counter[frozenset[int]]]:
    """Nanoseconds, by the marks that a sample's locations have. `marks` is as for `Weigher`, and 0 is no mark."""
    found: dict[Service, Counter[frozenset[int]]] = defaultdict(Counter)
    with suppress(MalformedBatch):  # naming never reads the samples, so they fail nothing
        revision, texts = revision_of(batch.message), Texts(batch.dictionary)
        weigher = Weigher(batch.dictionary, class_of("Sample", revision), marks)
        for resource in take_apart(batch.message):
            pairs = parse(class_of("ResourceProfiles"), resource.header).resource.attributes
            times = found[_service_of(Described(batch, pairs))]
            for scope in resource.scopes:
                for samples, nanoseconds in _cpu_profiles(scope, class_of("Profile", revision), texts):
                    weights: dict[bytes, int] = {}
                    weigher.add_up(samples, weights)
                    for key, weight in weights.items():
                        times[frozenset(numbers(key)) - {0}] += weight * nanoseconds
    return found


def _cpu_profiles(scope: Scope, profile_class: Any, texts: Texts) -> list[tuple[list[bytes], int]]:
    """Each one's samples, and the nanoseconds in a unit of weight. pprof's count and time say the same twice."""
    counted, timed = [], []
    for data, samples in scope.profiles:
        profile = parse(profile_class, data)
        name, unit = map(texts.string, (profile.sample_type.type_strindex, profile.sample_type.unit_strindex))
        if name == "cpu" and unit in _NANOSECONDS:
            timed.append((samples, _NANOSECONDS[unit]))
        elif name in ("samples", "cpu", "") and texts.string(profile.period_type.type_strindex) in ("cpu", ""):
            period = profile.period * _NANOSECONDS.get(texts.string(profile.period_type.unit_strindex), 0)
            counted.append((samples, period if period > 0 else _USUAL_PERIOD))
    return timed or counted


def _service_of(resource: Described) -> Service:
    """Without a name, it is named after its executable, as OpenTelemetry's SDKs do."""
    program = resource.text(b"process.executable.name") or resource.text(b"process.executable.path").rpartition("/")[2]
    return Service(
        resource.text(b"k8s.namespace.name") or resource.text(b"service.namespace"),
        resource.text(b"service.name") or (f"unknown_service:{program}" if program else "unknown_service"),
    )
