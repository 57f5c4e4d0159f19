"""Whether work is stuck in a way that a restart would mend."""

import time

from pipeline.telemetry.health import Health


class Progress:
    """Enter it for each record."""

    def __init__(self, health: Health, patience_seconds: float) -> None:
        self._health, self._patience_seconds = health, patience_seconds
        self._records = 0
        self._moved_at = time.monotonic()
        health.watch("delivery", self._why_stuck)

    def __enter__(self) -> None:
        if not self._records:
            self._moved_at = time.monotonic()
        self._records += 1

    def __exit__(self, *_: object) -> None:
        self._records -= 1
        self._moved_at = time.monotonic()

    def _why_stuck(self) -> str | None:
        if self._health.why_not_ready():  # waiting on something outside
            self._moved_at = time.monotonic()
        waited = time.monotonic() - self._moved_at
        if self._records and waited > self._patience_seconds:
            return f"{self._records} records are in flight, and none has finished for {waited:.0f} s"
        return None
