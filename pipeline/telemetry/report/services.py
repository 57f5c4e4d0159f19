"""The work list: which team must supply what, and how much CPU time that would name."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from pipeline.telemetry.report.executable import ExecutableReport
from pipeline.telemetry.report.recent import Counts, total_of
from pipeline.telemetry.report.sampling import Owner, Part, Usage
from symbolizer.executables import ExecutableId

_MOST_GAPS = 20


@dataclass(slots=True)
class Gap:
    executable: ExecutableReport
    frames: int = 0
    seconds: float = 0  # of the service's samples that have an unnamed frame in it, or that it holds
    share: float = 0  # of all services' samples

    def to_json(self) -> dict[str, object]:
        executable = self.executable
        return {
            "name": executable.name,
            "ids": executable.ids_to_json(),
            "reason": executable.reason,
            "advice": executable.advice or None,
            "detail": executable.detail or None,
            "holds": executable.holds_to_json(),
            "frames_unnamed": self.frames,
            "unnamed_cpu_seconds": self.seconds,
            "share_of_samples": self.share,
        }


@dataclass(slots=True)
class ServiceReport:
    owner: Owner
    counts: Counts = field(default_factory=Counts)
    seconds: float = 0
    unnamed_seconds: float = 0  # a sample counts once, however many gaps it passes through
    share: float = 0  # that those are of all services' samples
    gaps: list[Gap] = field(default_factory=list)  # the largest first

    def to_json(self) -> dict[str, object]:
        return {
            "tenant": self.owner.tenant or None,
            "namespace": self.owner.namespace or None,
            "name": self.owner.service,
            "share_of_samples": self.share,
            "cpu_seconds": self.seconds,
            "unnamed_cpu_seconds": self.unnamed_seconds,
            **self.counts.to_json(),
            "unnamed_share": self.counts.unnamed_share,
            "gaps": [gap.to_json() for gap in self.gaps],
        }


def by_service(usage: Usage, executables: Mapping[ExecutableId, ExecutableReport]) -> list[ServiceReport]:
    """`executables` are as of now. The largest share of samples comes first."""
    services: dict[Owner, ServiceReport] = {}
    gaps: dict[Owner, dict[ExecutableId, Gap]] = defaultdict(dict)

    def is_current(part: Part) -> bool:
        now = executables.get(part.ids)
        return now is not None and (now.quality == part.quality or now.held is not None)

    def gap_of(owner: Owner, part: Part) -> Gap | None:
        if not is_current(part) or not (executables[part.ids].reason or executables[part.ids].held):
            return None
        return gaps[owner].setdefault(part.ids, Gap(executables[part.ids]))

    for (owner, part), counts in usage.frames.items():
        service = services.setdefault(owner, ServiceReport(owner))
        if is_current(part):
            service.counts = total_of([service.counts, counts])
        if counts.unnamed and (gap := gap_of(owner, part)):
            gap.frames += counts.unnamed
    have_our_frames, whole = set(services), usage.nanoseconds.total() / 1e9 or 1
    for (owner, parts), nanoseconds in usage.nanoseconds.items():
        service, seconds = services.setdefault(owner, ServiceReport(owner)), nanoseconds / 1e9
        passed = [gap for part in parts if (gap := gap_of(owner, part))]
        service.seconds += seconds
        service.unnamed_seconds += seconds * bool(passed)
        for gap in passed:
            gap.seconds += seconds
            gap.share = gap.seconds / whole
    for owner, service in services.items():
        service.share = service.unnamed_seconds / whole
        service.gaps = sorted(gaps[owner].values(), key=lambda gap: (-gap.seconds, -gap.frames))[:_MOST_GAPS]
    listed = (service for owner, service in services.items() if service.gaps or owner in have_our_frames)
    return sorted(listed, key=lambda one: (-one.share, not one.gaps, -one.counts.unnamed_share, one.owner))
