"""How far replay is, and what it has left out, on standard error."""

import sys
from types import TracebackType
from typing import Self

from pipeline.replay.worker import Result
from pipeline.terminal import printable

_MOST_PROBLEMS_SHOWN = 1000


def count_of(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


class Progress:
    """Draws a bar only on a terminal."""

    def __init__(self, total_bytes: int | None) -> None:
        self.batches = self.filtered_out = self.problems = 0
        self._bar = None
        if sys.stderr.isatty():
            from rich import console, progress

            columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeElapsedColumn()
            terminal = console.Console(stderr=True, soft_wrap=True)
            self._bar = progress.Progress(
                "{task.description}", *columns, console=terminal, transient=True, refresh_per_second=4
            )
            self._task = self._bar.add_task("Reading", total=total_bytes)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._bar:
            self._bar.stop()

    def read(self, size: int) -> None:
        if self._bar:
            self._bar.advance(self._task, size)

    def count(self, result: Result) -> None:
        self.batches += result.batches
        self.filtered_out += result.filtered_out
        for damage in result.damage:
            self.problems += 1
            if self.problems <= _MOST_PROBLEMS_SHOWN:
                say(f"error: {damage}")
        if self._bar:
            self._bar.update(self._task, description=count_of(self.batches, "batch", "batches"))
