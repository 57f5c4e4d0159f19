"""What `/readyz` and `/healthz` answer. Each part of the pipeline reports on itself here."""

from collections.abc import Callable

Probe = Callable[[], str | None]


class Health:
    def __init__(self) -> None:
        self._not_ready: dict[str, str] = {}
        self._probes: dict[str, Probe] = {}

    def not_ready(self, part: str, why: str) -> None:
        """`part` is waiting on something outside, which a restart would not mend. `why` holds no secret."""
        self._not_ready[part] = why

    def ready(self, part: str) -> None:
        self._not_ready.pop(part, None)

    def watch(self, part: str, probe: Probe) -> None:
        """`probe` says why `part` is stuck in a way that calls for a restart, or returns None."""
        self._probes[part] = probe

    def why_not_ready(self) -> dict[str, str]:
        return dict(self._not_ready)

    def why_stuck(self) -> dict[str, str]:
        return {part: why for part, probe in self._probes.items() if (why := probe())}
