"""What became of each service's frames. Only samples tell a frame's service, so this looks at an occasional batch."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from heapq import nlargest
from typing import NamedTuple

from pipeline.telemetry.metrics import SAMPLED_FRAMES
from pipeline.telemetry.report.executable import ExecutableReport
from pipeline.telemetry.report.recent import Counts, is_recent, total_of
from stages.decode import Batch
from stages.outcomes import outcome
from stages.resolve import Answers
from stages.samples.services import frames_by_service
from symbolizer.executables import ExecutableId

MOST_LABELS = 200  # further services share one label, until another has been idle for long
OTHERS = "(others)"
_IDLE_SECONDS = 3600
_SHARE_OF_CPU, _LEAST_PAUSE_SECONDS = 0.002, 1
_MOST_PAIRS = 500  # of a service and an executable, that are kept of one batch
_MOST_GAPS = 3

Sample = dict[tuple[str, ExecutableId], Counts]


class ServiceSampler:
    def __init__(self) -> None:
        self._next_at = 0.0
        self._samples: deque[tuple[int, Sample]] = deque()  # each with its minute
        self._labelled_at: dict[str, float] = {}

    def is_due(self, now: float) -> bool:
        return now >= self._next_at

    def take(self, batch: Batch, answers: Answers, now: float) -> None:
        """The more a batch costs, the longer until the next."""
        started, minute = time.thread_time(), int(now // 60)
        executables = [ExecutableId(), *batch.executables]
        sample: Sample = {}
        for service, locations in frames_by_service(batch).items():
            counts: dict[int, list[int]] = defaultdict(lambda: [0] * len(Counts._fields))
            for location in locations:
                counts[batch.frames.executable(location) + 1][outcome(batch, answers, location)] += 1
            if counts:
                self._export(service, Counts(*map(sum, zip(*counts.values(), strict=True))), now)
            if len(sample) < _MOST_PAIRS:
                sample |= {(service, executables[position]): Counts(*found) for position, found in counts.items()}
        self._samples.append((minute, sample))
        while not is_recent(self._samples[0][0], minute):
            self._samples.popleft()
        self._next_at = now + max(_LEAST_PAUSE_SECONDS, (time.thread_time() - started) / _SHARE_OF_CPU)

    def by_executable(self, minute: int) -> dict[ExecutableId, dict[str, Counts]]:
        found: dict[ExecutableId, dict[str, Counts]] = defaultdict(dict)
        for sample in (sample for then, sample in self._samples if is_recent(then, minute)):
            for (service, executable), counts in sample.items():
                found[executable][service] = total_of([counts, found[executable].get(service, Counts())])
        return found

    def _export(self, service: str, counts: Counts, now: float) -> None:
        label = service if self._has_label(service, now) else OTHERS
        for name, count in counts._asdict().items():
            SAMPLED_FRAMES.labels(label, name).inc(count)

    def _has_label(self, service: str, now: float) -> bool:
        labelled_at = self._labelled_at  # the longest idle first
        if labelled_at.pop(service, None) is None and len(labelled_at) >= MOST_LABELS:
            idle = next(iter(labelled_at))
            if now - labelled_at[idle] < _IDLE_SECONDS:
                return False
            del labelled_at[idle]
            for name in Counts._fields:
                SAMPLED_FRAMES.remove(idle, name)
        labelled_at[service] = now
        return True


class ServiceReport(NamedTuple):
    name: str
    counts: Counts
    gaps: list[tuple[ExecutableReport, int]]  # the executables with most of its unnamed frames, and how many

    def to_json(self) -> dict[str, object]:
        gaps = [{"name": one.name, "reason": one.reason, "frames_unnamed": count} for one, count in self.gaps]
        return {"name": self.name, **self.counts.to_json(), "unnamed_share": self.counts.unnamed_share, "gaps": gaps}


def by_service(reports: Iterable[ExecutableReport]) -> list[ServiceReport]:
    """The largest share of unnamed frames comes first."""
    parts: dict[str, list[tuple[ExecutableReport, Counts]]] = defaultdict(list)
    for report in reports:
        for service, counts in report.services.items():
            parts[service].append((report, counts))
    services = [
        ServiceReport(
            service,
            total_of(counts for _, counts in found),
            nlargest(_MOST_GAPS, ((one, part.unnamed) for one, part in found if part.unnamed), key=lambda gap: gap[1]),
        )
        for service, found in parts.items()
    ]
    return sorted(services, key=lambda service: (-service.counts.unnamed_share, service.name))
