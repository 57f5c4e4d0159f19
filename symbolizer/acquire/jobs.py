"""The jobs that a child does for us: inspecting files, and building an index."""

import asyncio
import os
import re
import signal
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from symbolizer.acquire.child import ChildEnded, for_a_child, start
from symbolizer.executables import Defect, FileFacts, Unusable
from symbolizer.reasons import LINES_LEFT_OUT, NoSymbols, Reason, out_of_memory

_FAILED_ALLOCATION = re.compile(
    r"memory allocation of (\d+) bytes failed|std::bad_alloc|MemoryError|Cannot allocate|failed to map segment"
)
_ABSURD_ALLOCATION = 1 << 40  # no real file asks for this, so a size in it is damaged
_INTERPRETER_MEMORY = 64 << 20
_MEMORY_FOR_A_BYTE = 8  # compressed DWARF; other files need less
_MEMORY = 4 << 30
_SECONDS_FOR_A_FILE = 120.0
_FACTS: TypeAdapter[FileFacts | Unusable] = TypeAdapter(FileFacts | Unusable)

Reserve = Callable[[int], AbstractAsyncContextManager[None]]  # so many bytes of disk


@dataclass(frozen=True)
class BuildLimits:
    timeout: float = 600.0  # seconds
    max_memory: int = 4 << 30  # bytes, apart from the mapped input files
    max_file_size: int = 16 << 30  # bytes, for each input file, the scratch file and the index

    def too_slow(self) -> NoSymbols:
        return NoSymbols(Reason.TOO_LARGE, f"Indexing takes longer than its limit of {self.timeout:g} s.")


class _DwarfFailed(Exception):
    """The build failed at DWARF or after it, so one without DWARF may succeed."""

    def __init__(self, error: NoSymbols, note: str, memory_for_lines: int | None = None) -> None:
        self.error, self.note, self.memory_for_lines = error, note, memory_for_lines


async def build_index(files: Sequence[Path], output: Path, limits: BuildLimits, reserve: Reserve | None = None) -> bool:
    """Writes the index of one executable from all of its files, in any order. Cancelling kills the child.

    Returns False if DWARF was left out because of `limits`. The file at `output` is written in place, so the caller
    publishes it. Nothing is left there after a failure. Scratch files lie beside it, and `reserve` gets their sizes.
    """
    try:
        try:
            await _attempt(files, output, limits, reserve)
        except _DwarfFailed as failure:
            is_too_large = failure.error.reason is Reason.TOO_LARGE
            try:
                await _attempt(files, output, limits, reserve, failure)
            except NoSymbols as error:
                raise failure.error if is_too_large and error.reason is Reason.MALFORMED else error from None
            return not is_too_large
    except BaseException as error:
        with suppress(OSError):
            os.unlink(output)
        if isinstance(error, OSError):
            raise NoSymbols(Reason.SOURCE_UNAVAILABLE, f"The indexing process could not start: {error}.") from error
        raise
    return True


def estimate_build_memory(files: Sequence[Path]) -> int:
    """Roughly the most that building will take, in bytes. It goes by size alone: this process parses no file."""
    size = 0
    for file in files:
        with suppress(OSError):
            size += os.stat(file).st_size
    return _INTERPRETER_MEMORY + _MEMORY_FOR_A_BYTE * size


async def _attempt(
    files: Sequence[Path],
    output: Path,
    limits: BuildLimits,
    reserve: Reserve | None,
    earlier: _DwarfFailed | None = None,
) -> None:
    *paths, index = map(for_a_child, (*files, output))
    request: dict[str, Any] = {"job": "build", "paths": paths, "output": index}
    request |= {"why_no_dwarf": earlier and earlier.note, "memory_for_lines": earlier and earlier.memory_for_lines}
    dwarf_memory = 0  # the child's estimate, once it has begun with DWARF
    try:
        async with (
            AsyncExitStack() as reserved,
            asyncio.timeout(limits.timeout),
            start(request, limits.max_memory, limits.timeout, limits.max_file_size) as child,
        ):
            while "reason" not in (answer := await child.answer()):
                dwarf_memory = answer.get("dwarf_memory", dwarf_memory)
                if reserve and "disk" in answer:
                    await reserved.enter_async_context(reserve(answer["disk"]))
        if not answer["reason"]:
            return
        error = NoSymbols(Reason(answer["reason"]), answer["sentence"])
    except TimeoutError:
        error = limits.too_slow()
    except ChildEnded as ended:
        error = _explain(ended, limits)
        if dwarf_memory and error.reason is Reason.MALFORMED:
            raise _DwarfFailed(error, f"DWARF is unusable: {ended}.") from None
    raise (
        _too_large_for_dwarf(error, limits, dwarf_memory)
        if dwarf_memory and error.reason is Reason.TOO_LARGE
        else error
    )


def _explain(ended: ChildEnded, limits: BuildLimits) -> NoSymbols:
    allocation = _FAILED_ALLOCATION.search(ended.errors)
    if allocation and int(allocation[1] or 0) < _ABSURD_ALLOCATION:
        return NoSymbols(Reason.TOO_LARGE, out_of_memory(limits.max_memory))
    if ended.status == -signal.SIGXCPU:
        return limits.too_slow()
    if not ended.crashed:
        return NoSymbols(Reason.SOURCE_UNAVAILABLE, f"Indexing was cut short: {ended}.")
    return NoSymbols(Reason.MALFORMED, f"The file is unusable: {ended}.")


def _too_large_for_dwarf(error: NoSymbols, limits: BuildLimits, estimate: int) -> _DwarfFailed:
    if error.message != out_of_memory(limits.max_memory):
        return _DwarfFailed(error, f"{LINES_LEFT_OUT}. {error}")
    needed = max(estimate, limits.max_memory * 3 // 2)
    note = (
        f"{LINES_LEFT_OUT}: they need about {needed >> 20:,} MiB of memory, "
        f"and a build may use {limits.max_memory >> 20:,} MiB."
    )
    return _DwarfFailed(error, note, needed)


async def inspect_files(paths: Iterable[Path]) -> list[FileFacts | Unusable]:
    """An answer for each path, in order. A file that kills or stalls its child costs only itself."""
    return await _ask("inspect", paths)


async def split_units_needed(path: Path) -> tuple[str, ...]:
    """The ids of the units that this file's DWARF has in `.dwo` or `.dwp` files. Empty if it cannot be read."""
    (answer,) = await _ask("split_units", [path])
    return () if isinstance(answer, Unusable) else tuple(answer["units"])


async def _ask(job: str, paths: Iterable[Path]) -> list[Any]:
    names = list(map(for_a_child, paths))
    answers: list[Any] = []
    while waiting := names[len(answers) :]:
        is_ready = False
        try:
            async with start({"job": job, "paths": waiting}, _MEMORY, _SECONDS_FOR_A_FILE * len(waiting)) as child:
                async with asyncio.timeout(_SECONDS_FOR_A_FILE):
                    is_ready = await child.answer()
                for _ in waiting:
                    async with asyncio.timeout(_SECONDS_FOR_A_FILE):
                        answer = await child.answer()
                    answers.append(answer if "units" in answer else _FACTS.validate_python(answer))
        except (ChildEnded, OSError) as error:  # a timeout is an OSError too
            detail = str(error) or f"it was not read within {_SECONDS_FOR_A_FILE:.0f} s"
            is_its_fault = is_ready and isinstance(error, ChildEnded) and error.crashed
            failure = Unusable(Defect.MALFORMED if is_its_fault else Defect.UNREADABLE, detail)
            answers += [failure] * (1 if is_ready else len(waiting))
    return answers


class Inspector:
    """Reads the ids of files that arrive one by one, with one child for all that are waiting."""

    def __init__(self) -> None:
        self._asking = asyncio.Lock()
        self._waiting: dict[Path, FileFacts | Unusable | None] = {}

    async def inspect(self, path: Path) -> FileFacts | Unusable:
        """`path` must be the caller's own: no two callers may give the same one."""
        self._waiting[path] = None
        try:
            async with self._asking:
                while (result := self._waiting[path]) is None:
                    paths = [path for path, known in self._waiting.items() if known is None]
                    results = zip(paths, await inspect_files(paths), strict=True)
                    self._waiting.update((path, facts) for path, facts in results if path in self._waiting)
            return result
        finally:
            del self._waiting[path]
