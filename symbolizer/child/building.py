"""Has a child build an index."""

import asyncio
import os
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from symbolizer.child.jobs import for_a_child, start
from symbolizer.child.process import ChildEnded
from symbolizer.reasons import Reason, out_of_memory

_FAILED_ALLOCATION = re.compile(
    r"memory allocation of (\d+) bytes failed|std::bad_alloc|MemoryError|Cannot allocate|failed to map segment"
)
_ABSURD_ALLOCATION = 1 << 40  # no real file asks for this, so a size in it is damaged
_INTERPRETER_MEMORY = 64 << 20
_MEMORY_FOR_A_BYTE = 8  # compressed DWARF; other files need less


@dataclass(frozen=True)
class BuildLimits:
    timeout: float = 600.0  # seconds
    max_memory: int = 4 << 30  # bytes, apart from the mapped input files
    max_file_size: int = 8 << 30  # bytes, for each input file and for the index


class BuildFailed(Exception):
    """No index was written. With SOURCE_UNAVAILABLE the files are not to blame, and another try may succeed."""

    def __init__(self, reason: Reason, sentence: str) -> None:
        super().__init__(reason, sentence)
        self.reason, self.sentence = reason, sentence

    def __str__(self) -> str:
        return self.sentence


class _DwarfCrashed(Exception):
    """It holds the note for the index that is built without DWARF."""


async def build_index(files: Sequence[Path], output: Path, limits: BuildLimits) -> None:
    """Writes the index of one executable from all of its files, in any order. Cancelling kills the child.

    The file at `output` is written in place, so the caller publishes it. Nothing is left there after a failure.
    """
    try:
        async with asyncio.timeout(limits.timeout):
            try:
                await _attempt(files, output, limits, dwarf_failure=None)
            except _DwarfCrashed as crash:
                await _attempt(files, output, limits, dwarf_failure=str(crash))
    except BaseException as error:
        with suppress(OSError):
            os.unlink(output)
        if isinstance(error, TimeoutError):
            raise _too_slow(limits) from None
        if isinstance(error, OSError):
            raise BuildFailed(Reason.SOURCE_UNAVAILABLE, f"The indexing process could not start: {error}.") from error
        raise


def estimate_build_memory(files: Sequence[Path]) -> int:
    """Roughly the most that building will take, in bytes. It goes by size alone: this process parses no file."""
    size = 0
    for file in files:
        with suppress(OSError):
            size += os.stat(file).st_size
    return _INTERPRETER_MEMORY + _MEMORY_FOR_A_BYTE * size


async def _attempt(files: Sequence[Path], output: Path, limits: BuildLimits, dwarf_failure: str | None) -> None:
    *paths, index = map(for_a_child, (*files, output))
    request = {"job": "build", "paths": paths, "output": index, "dwarf_failure": dwarf_failure}
    is_in_dwarf = False
    async with start(request, limits.max_memory, limits.timeout, limits.max_file_size) as child:
        try:
            while "reason" not in (answer := await child.answer()):
                is_in_dwarf = True
        except ChildEnded as ended:
            raise _explain(ended, limits, is_in_dwarf) from None
    if answer["reason"]:
        raise BuildFailed(Reason(answer["reason"]), answer["sentence"])


def _too_slow(limits: BuildLimits) -> BuildFailed:
    return BuildFailed(Reason.TOO_LARGE, f"Indexing takes longer than its limit of {limits.timeout:g} s.")


def _explain(ended: ChildEnded, limits: BuildLimits, is_in_dwarf: bool) -> Exception:
    allocation = _FAILED_ALLOCATION.search(ended.errors)
    if allocation and int(allocation[1] or 0) < _ABSURD_ALLOCATION:
        return BuildFailed(Reason.TOO_LARGE, out_of_memory(limits.max_memory))
    if ended.status == -signal.SIGXCPU:
        return _too_slow(limits)
    if not ended.crashed:
        return BuildFailed(Reason.SOURCE_UNAVAILABLE, f"Indexing was cut short: {ended}.")
    if is_in_dwarf:
        return _DwarfCrashed(f"DWARF is unusable: {ended}.")
    return BuildFailed(Reason.MALFORMED, f"The file is unusable: {ended}.")
