"""An event loop whose time jumps to the next timer, so that minutes pass in a moment and in the same order."""

import asyncio
import selectors
from unittest.mock import patch


class Clock(selectors.SelectSelector):
    def __init__(self):
        super().__init__()
        self.now, self.unix_start = 0.0, 1.8e9

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and nothing will wake one"
        self.now += max(timeout, 1e-6)
        return []

    def run(self, work):
        with (
            patch("time.monotonic", lambda: self.now),
            patch("time.time", lambda: self.unix_start + self.now),
            asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(self)) as runner,
        ):
            return runner.run(work)
