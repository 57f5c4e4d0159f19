"""How far replay is, and what it has left out, on standard error."""

import sys

from rich import progress
from rich.console import Console

from pipeline.commands.replay.processing import Result
from pipeline.terminal import count_of, say

_MOST_PROBLEMS_SHOWN = 1000


class Progress(progress.Progress):
    """Draws a bar only on a terminal."""

    def __init__(self, total_bytes: int | None) -> None:
        self.batches = self.filtered_out = self.problems = 0
        self.used_binaries: set[str] = set()
        self._sources_by_note: dict[str, dict[str, None]] = {}
        columns = "{task.description}", progress.BarColumn(), progress.DownloadColumn(), progress.TimeElapsedColumn()
        super().__init__(
            *columns, console=Console(stderr=True, soft_wrap=True), transient=True, disable=not sys.stderr.isatty()
        )
        self._task = self.add_task("Reading", total=total_bytes)

    def read(self, size: int) -> None:
        self.advance(self._task, size)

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
        self.update(self._task, description=count_of(self.batches, "batch", "batches"))

    def notes(self) -> list[str]:
        """One sentence for all the files that it is true of."""
        found = []
        for note, (first, *others) in self._sources_by_note.items():
            found.append(f"{first}{f' (and {len(others):,} more)' * bool(others)}: {note}.")
        return found
