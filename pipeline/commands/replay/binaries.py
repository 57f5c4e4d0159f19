"""`--binary`: files that the user vouches for, where a profile names a file but gives no build id."""

import os
from collections.abc import Sequence
from pathlib import Path

from pipeline.terminal import UsageError, printable
from symbolizer.acquire.jobs import inspect_files
from symbolizer.acquire.matching import is_redacted, well_formed
from symbolizer.executables import ExecutableId, Role, Unusable


def check_binaries(paths: Sequence[Path]) -> None:
    by_name: dict[str, Path] = {}
    for path in paths:
        if not os.path.isfile(path):
            raise _refusal(path, "no such file")
        if not (other := by_name.setdefault(path.name, path)).samefile(path):
            raise _refusal(path, f"{other} has the same base name, so a mapping could mean either")


async def identify_binaries(paths: Sequence[Path]) -> dict[bytes, ExecutableId]:
    """By base name, the ids under which the sources find each file and its debug file."""
    ids_by_name = {}
    for path, facts in zip(paths, await inspect_files(list(paths)) if paths else (), strict=True):
        if isinstance(facts, Unusable):
            raise _refusal(path, facts.detail)
        ids = well_formed(facts.ids)
        if facts.role not in (Role.EXECUTABLE, Role.DEBUG) or not any(ids):
            raise _refusal(path, "it only supplements another file. Give the program or library that ran")
        # The output keeps these ids. A hash would claim that this very copy ran, so it is given only as a last resort.
        needs_hash = is_redacted(ids) or not (ids.gnu or ids.go)
        ids_by_name[os.fsencode(path.name)] = ids if needs_hash else ids._replace(htlhash="")
    return ids_by_name


def _refusal(path: Path, problem: str) -> UsageError:
    return UsageError(printable(f"--binary {path}: {problem}"))
