"""Where a record goes next. No I/O: the caller gathers the facts, and acts on the decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import inf

from symbolizer.executables import ExecutableId


class Place(StrEnum):
    """Where a record was read."""

    INPUT = "input"
    DEFERRED = "deferred"
    OVERFLOW = "overflow"


@dataclass(slots=True)
class Facts:
    place: Place = Place.INPUT
    deadline: float = inf  # for waiting in that place
    is_woken: bool = False  # it was held there, and its turn or its deadline has come
    must_move: bool = False  # it keeps the records of another tenant from being read
    may_defer: bool = False
    may_overflow: bool = False
    pending: Sequence[ExecutableId] = ()
    is_throttled: bool = False  # its tenant may not send now


@dataclass(slots=True)
class Send:
    """Name it and export it. What it does not wait for in memory makes it throttled."""

    waits_out_pause: bool = True
    waits_out_rate: bool = True


@dataclass(slots=True)
class Defer:
    """The resources that touch these executables go to the deferred topic, and the rest onward."""

    executables: Sequence[ExecutableId]


@dataclass(slots=True)
class Hold:
    """It stays in its waiting topic."""

    until: float


@dataclass(slots=True)
class Overflow:
    """It goes to the end of the overflow topic."""


@dataclass(slots=True)
class Expire:
    """Retention is about to delete it from the overflow topic, so it becomes a dead letter."""


def route(facts: Facts, now: float) -> Send | Defer | Hold | Overflow | Expire:
    """Symbols come first: a record that overflowed with some pending would leave without their names."""
    is_due = now >= facts.deadline
    if facts.may_defer and facts.pending and not is_due:
        return Defer(facts.pending) if facts.place is Place.INPUT else Hold(facts.deadline)
    if facts.may_overflow and facts.place is Place.OVERFLOW:
        if is_due and (facts.is_throttled or facts.must_move):
            return Expire()
        if facts.must_move:
            return Overflow()
        may_try = facts.is_woken and not facts.is_throttled
        return Send(waits_out_pause=False, waits_out_rate=not is_due) if may_try else Hold(facts.deadline)
    if facts.may_overflow and facts.is_throttled:
        return Overflow()
    return Send(not facts.may_overflow, not facts.may_overflow)


def seconds_left(since: float, longest: float, unix_time: float) -> float:
    """Of a wait that began at `since`. A writer whose clock ran ahead of ours cannot make it longer."""
    return longest - max(unix_time - since, 0)
