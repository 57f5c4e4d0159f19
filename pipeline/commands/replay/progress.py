"""How far replay is, and what it has left out, on standard error."""

import sys
from typing import TYPE_CHECKING, Self

from pipeline.commands.replay.processing import Result
from pipeline.terminal import count_of, say

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

_MOST_PROBLEMS_SHOWN = 1000


class Progress:
    """Draws a bar only on a terminal."""

    def __init__(self, total_bytes: int | None) -> None:
        self.batches = self.filtered_out = self.problems = 0
        self.used_binaries: set[str] = set()
        self._sources_by_note: dict[str, dict[str, None]] = {}
        self._bar = _new_bar(total_bytes) if sys.stderr.isatty() else None

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def read(self, size: int) -> None:
        if self._bar:
            self._bar.advance(self._bar.task_ids[0], size)

    def count(self, result: Result) -> None:
        self.batches += result.batches
        self.filtered_out += result.filtered_out
        self.used_binaries |= result.used_binaries
        for source, note in result.notes:
            self._sources_by_note.setdefault(note, {})[source] = None
        for damage in result.damage:
            self.problems += 1
            if self.problems <= _MOST_PROBLEMS_SHOWN:
                say(f"error: {damage}")
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=count_of(self.batches, "batch", "batches"))

    def notes(self) -> list[str]:
        """One sentence for all the files that it is true of."""
        found = []
        for note, (first, *others) in self._sources_by_note.items():
            found.append(f"{first}{f' (and {len(others):,} more)' * bool(others)}: {note}.")
        return found


def _new_bar(total_bytes: int | None) -> "Bar":
    """Loading rich takes a tenth of a short run."""
    from rich import progress
    from rich.console import Console

    columns = "{task.description}", progress.BarColumn(), progress.DownloadColumn(), progress.TimeElapsedColumn()
    bar = progress.Progress(*columns, console=Console(stderr=True, soft_wrap=True), transient=True)
    bar.add_task("Reading", total=total_bytes)
    return bar
