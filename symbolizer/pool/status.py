"""What the pool tells of itself."""

from collections.abc import Mapping
from dataclasses import dataclass

from symbolizer.reasons import Quality, Reason


@dataclass(frozen=True, slots=True)
class ExecutableStatus:
    source: str  # where its best file came from; empty without an index
    quality: Quality | None  # None without an index
    reason: Reason | None  # why there is no index
    detail: str  # what is missing or wrong, for an operator; it may quote file names
    answers: Mapping[str, str]  # each source that was asked, and its last answer
    next_try: float | None  # Unix time; None when only a change in a directory could help, or nothing is lacking


@dataclass(frozen=True)
class PoolStatistics:
    open_handles: int
    leased_handles: int
    mapped_bytes: int
    max_handles: int
    max_mapped_bytes: int
    cache_bytes: int
    cache_max_bytes: int
    acquiring: int  # executables being searched for, downloaded or built
    builds: Mapping[str, int]  # by outcome: built, fetched, published, malformed, too_large, failed
    source_requests: Mapping[tuple[str, str], int]  # by source and found, not_found, malformed, too_large, unavailable
