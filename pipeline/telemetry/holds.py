"""What keeps records waiting. Delivery reports it here, and `/executables`, `/tenants` and `/readyz` show it."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from symbolizer.executables import ExecutableId

_LAPSE_SECONDS = 60.0


@dataclass(slots=True, eq=False)
class DeferredRecord:
    pending: Collection[ExecutableId]  # assign to it as executables get their answers
    until: float  # when it leaves whatever is pending, in Unix time


class Held(NamedTuple):
    """The records that wait for one executable, and when the last of them leaves at the latest."""

    records: int
    until: float


class Pause(NamedTuple):
    why: str  # holds no secret
    since: float  # Unix time, as is `until`
    until: float  # when the backend is tried again


class Holds:
    def __init__(self, deferred_topic: str | None = None, overflow_topic: str | None = None) -> None:
        """The topics' names let an alert tell their lag from that of the input."""
        names = {"deferred": deferred_topic, "overflow": overflow_topic}
        self.topics = {role: name for role, name in names.items() if name}
        self._paused: dict[str, Pause] = {}
        self._records: set[DeferredRecord] = set()

    @property
    def paused(self) -> dict[str, Pause]:
        """A tenant with a waiting record is tried when its pause ends, so one that was not has none any more."""
        lapsed = time.time() - _LAPSE_SECONDS
        return {tenant: pause for tenant, pause in self._paused.items() if pause.until > lapsed}

    @contextmanager
    def deferred(self, pending: Collection[ExecutableId], until: float) -> Iterator[DeferredRecord]:
        """Enter it while a record that was read from the deferred topic waits."""
        record = DeferredRecord(pending, until)
        self._records.add(record)
        try:
            yield record
        finally:
            self._records.remove(record)

    def pause(self, tenant: str, why: str, until: float) -> None:
        """Call it at each refusal. `tenant` is as the log names it, such as `X-Scope-OrgID=shop`."""
        now, earlier = time.time(), self._paused.get(tenant)
        since = earlier.since if earlier and earlier.until > now - _LAPSE_SECONDS else now
        self._paused[tenant] = Pause(why, since, until)

    def resume(self, tenant: str) -> None:
        self._paused.pop(tenant, None)

    def by_executable(self) -> dict[ExecutableId, Held]:
        records = sorted(self._records, key=lambda record: record.until)
        counts = Counter(executable for record in records for executable in record.pending)
        latest = {executable: record.until for record in records for executable in record.pending}
        return {executable: Held(count, latest[executable]) for executable, count in counts.items()}
