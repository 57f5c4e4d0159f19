"""Stops asking a source that keeps failing."""

import time
from collections.abc import Hashable

from symbolizer.common.backoff import backoff
from symbolizer.reasons import SourceUnavailable

FAILURES_THAT_OPEN_THE_BREAKER = 5


class Breaker:
    """Opens when several different requests fail in a row: one bad file must not shut a source.

    While it is open, only one request at a time may probe, after a growing pause.
    """

    def __init__(self, longest_pause: float) -> None:
        self._last_error, self._was_refusal = "", False
        self._longest_pause = longest_pause
        self._failures: set[Hashable] = set()
        self._pauses = backoff(1.0, longest_pause)
        self._pause = self._probe_at = 0.0

    @property
    def is_open(self) -> bool:
        return len(self._failures) >= FAILURES_THAT_OPEN_THE_BREAKER

    def admits(self, may_probe: bool) -> bool:
        if not self.is_open:
            return True
        if not may_probe or time.monotonic() < self._probe_at:
            return False
        self._pause = next(self._pauses)
        self._probe_at = time.monotonic() + self._pause
        return True

    def succeeded(self) -> None:
        self._failures.clear()

    def failed(self, subject: Hashable, error: SourceUnavailable) -> None:
        if not self.is_open:
            self._pauses = backoff(1.0, self._longest_pause)
            self._pause = next(self._pauses)
            self._failures.add(subject)
        self._last_error, self._was_refusal = str(error), error.is_refusal
        self._probe_at = time.monotonic() + self._pause

    def error(self) -> SourceUnavailable:
        """For a request that it does not admit."""
        return SourceUnavailable(f"not asked, since it keeps failing: {self._last_error}", is_refusal=self._was_refusal)
