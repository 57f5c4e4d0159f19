"""What the pool tells operators of one executable, and of itself."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Self

from symbolizer.pool.table import Row
from symbolizer.reasons import Quality, Reason


@dataclass(frozen=True)
class ExecutableStatus:
    source: str  # where its best file came from; empty without an index
    quality: Quality | None  # None without an index
    reason: Reason | None  # why there is no index
    detail: str  # what is missing or wrong, for an operator; it may quote file names
    answers: Mapping[str, str]  # each source that was asked, and its last answer
    next_try: float | None  # Unix time, after which a lease searches again; None if only a new file could help
    rivals: tuple[str, ...] = ()  # a sentence for each other file that claims its id and is not used
    line_share: float | None = None  # how much of its own code the index has lines for
    memory_for_lines: int | None = None  # bytes; set when its DWARF was left out for lack of memory

    @classmethod
    def of(cls, row: Row) -> Self:
        pointer, outcome, now = row.pointer, row.outcome, time.monotonic()
        slow_since = row.work.slow_since if row.work else {}
        slow = {name: f"slow: a transfer has taken {now - at:.0f} s so far" for name, at in slow_since.items()}
        detail = "; ".join(filter(None, [*(f"{name} is {said}" for name, said in slow.items()), outcome.detail]))
        next_try = max(row.retry_at, row.last_seen) if row.retry_at < inf else None
        told = detail, {**outcome.answers, **slow}, next_try, outcome.rivals
        if pointer and row.quality:
            return cls(pointer.source, row.quality, None, *told, pointer.line_share, pointer.memory_for_lines)
        return cls("", None, Reason.NOT_FOUND if pointer else outcome.reason, *told)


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
