"""Asks children what files are."""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from symbolizer.child.jobs import for_a_child, start
from symbolizer.child.process import ChildEnded
from symbolizer.facts import Defect, FileFacts, Role, Unusable
from symbolizer.identity import ExecutableId
from symbolizer.reasons import Quality

_MEMORY = 4 << 30
_SECONDS_FOR_A_FILE = 120.0


async def inspect_files(paths: Iterable[Path]) -> list[FileFacts | Unusable]:
    """An answer for each path, in order. A file that kills or stalls its child costs only itself."""
    return [answer if isinstance(answer, Unusable) else _facts(answer) for answer in await _ask("inspect", paths)]


async def split_units_needed(path: Path) -> tuple[str, ...]:
    """The ids of the units that this file's DWARF has in `.dwo` or `.dwp` files. Empty if it cannot be read."""
    (answer,) = await _ask("split_units", [path])
    return () if isinstance(answer, Unusable) else tuple(answer["units"])


async def _ask(job: str, paths: Iterable[Path]) -> list[dict[str, Any] | Unusable]:
    names = list(map(for_a_child, paths))
    answers: list[dict[str, Any] | Unusable] = []
    while waiting := names[len(answers) :]:
        is_ready = False
        try:
            async with start({"job": job, "paths": waiting}, _MEMORY, _SECONDS_FOR_A_FILE * len(waiting)) as child:
                async with asyncio.timeout(_SECONDS_FOR_A_FILE):
                    is_ready = await child.answer()
                for _ in waiting:
                    async with asyncio.timeout(_SECONDS_FOR_A_FILE):
                        answer = await child.answer()
                    answers.append(_unusable(answer) if "defect" in answer else answer)
        except (ChildEnded, OSError) as error:  # a timeout is an OSError too
            detail = str(error) or f"it was not read within {_SECONDS_FOR_A_FILE:.0f} s"
            is_its_fault = is_ready and isinstance(error, ChildEnded) and error.crashed
            failure = Unusable(Defect.MALFORMED if is_its_fault else Defect.UNREADABLE, detail)
            answers += [failure] * (1 if is_ready else len(waiting))
    return answers


def _unusable(answer: dict[str, Any]) -> Unusable:
    return Unusable(Defect(answer["defect"]), answer["detail"], answer["ids"] and ExecutableId(*answer["ids"]))


def _facts(answer: dict[str, Any]) -> FileFacts:
    typed = {"ids": ExecutableId(*answer["ids"]), "role": Role(answer["role"]), "quality": Quality(answer["quality"])}
    tuples = {name: tuple(value) for name, value in answer.items() if isinstance(value, list)}
    fields: dict[str, Any] = answer | tuples | typed
    return FileFacts(**fields)
