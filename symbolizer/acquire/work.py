"""What the table and the search for one executable tell each other, while it runs and when it ends."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from math import inf

from symbolizer.reasons import Quality, Reason
from symbolizer.sources.hints import NO_HINTS, Hints

_AHEAD_OF_RETRIES = 1 << 50


@dataclass(slots=True)
class Work:
    hints: Hints = NO_HINTS
    batches: int = 1  # that have named it during this search
    is_retry: bool = False  # no lease waits for it, so it may probe a source that keeps failing
    announced_by: tuple[str, ...] = ()  # the sources whose change caused it, which are asked whatever is known
    is_outdated: bool = False  # its hints or the sources have changed meanwhile
    announced: list[tuple[str, Set[str]]] = field(default_factory=list)  # sources and ids, as announced meanwhile

    is_downloading: bool = False
    building: Quality = Quality.NOTHING  # what the better index promises that is being built, or queued for that
    slow_since: dict[str, float] = field(default_factory=dict)  # by source, on the monotonic clock

    def waiting_frames(self) -> float:
        return max(self.hints.frames, 1) * self.batches

    def lookup_priority(self) -> float:
        return self.waiting_frames() + (0 if self.is_retry else _AHEAD_OF_RETRIES)


@dataclass(frozen=True, slots=True)
class Outcome:
    reason: Reason  # why there is no index, if there is none
    detail: str = ""
    answers: Mapping[str, str] = field(default_factory=dict)
    watched: tuple[str, ...] = ()  # ids, beside its own, under which a new file would matter
    rivals: tuple[str, ...] = ()
    failed: bool = False  # for a passing cause, so it is tried again with backoff
    is_refused: bool = False  # it failed only because sources refused us, which counts as a miss
    retry_in: float = inf  # seconds; after a failure, the longest pause
    may_arrive: bool = False  # nothing but a file is lacking, or the rest of one
    may_arrive_unannounced: bool = False  # and a source that was asked would not report it
