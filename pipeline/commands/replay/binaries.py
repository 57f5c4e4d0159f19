"""`--binary`: files that the user vouches for, where a profile names a file but gives no build id."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.terminal import UsageError, printable
from stages.errors import UnsupportedRevision
from stages.samples.completing import Completion
from symbolizer.acquire.jobs import inspect_files
from symbolizer.acquire.matching import well_formed
from symbolizer.executables import ExecutableId, FileFacts, Role, Unusable

_DIGITS_OF_PERF = 40


def check_binaries(paths: Sequence[Path]) -> None:
    by_name: dict[str, Path] = {}
    for path in paths:
        if not os.path.isfile(path):
            raise _refusal(path, "no such file")
        if not (other := by_name.setdefault(path.name, path)).samefile(path):
            raise _refusal(path, f"{other} has the same base name, so a mapping could mean either")


async def identify_binaries(paths: Sequence[Path]) -> dict[str, ExecutableId]:
    """By base name, the ids under which the sources find each file and its debug file."""
    ids_by_name = {}
    for path, facts in zip(paths, await inspect_files(list(paths)) if paths else (), strict=True):
        if isinstance(facts, Unusable):
            raise _refusal(path, facts.detail)
        if facts.role not in (Role.EXECUTABLE, Role.DEBUG) or not any(ids := ids_to_give(facts)):
            raise _refusal(path, "it only supplements another file. Give the program or library that ran")
        ids_by_name[path.name] = ids
    return ids_by_name


def ids_to_give(facts: FileFacts) -> ExecutableId:
    """The output keeps these ids. A hash would claim that this very copy ran, so it is given only as a last resort."""
    ids = well_formed(facts.ids)
    return ids._replace(htlhash="") if any(ids.identifying()._replace(htlhash="")) else ids


def is_same_id(recorded: str, own: str) -> bool:
    """perf keeps 20 bytes of a long GNU id, and an older perf pads a short one with zeros."""
    return recorded in (own, own[:_DIGITS_OF_PERF], own.ljust(len(recorded), "0"))


def is_another_build(recorded: ExecutableId, own: ExecutableId) -> bool:
    if recorded.gnu and recorded.gnu != own.htlhash:
        return not (own.gnu and is_same_id(recorded.gnu, own.gnu))
    return bool(recorded.go) and recorded.go != own.go


def needs_vouching(recorded: ExecutableId, given: ExecutableId) -> bool:
    """The mapping has no id, or only this file's Go id that was set by hand, or the GNU id derived from that."""
    return not any(recorded) or bool(given.htlhash and not recorded.htlhash and not is_another_build(recorded, given))


def with_binaries(message: bytes, ids_by_name: Mapping[str, ExecutableId]) -> tuple[bytes, set[str]]:
    """The batch, and the base names that some mapping without an id had. Raises MalformedBatch."""
    try:
        batch, used = Completion(message), set()
    except UnsupportedRevision:
        return message, set()
    for mapping in batch.mappings:
        name = posixpath.basename(mapping.path).removesuffix(" (deleted)")
        if name in ids_by_name and needs_vouching(mapping.ids, ids_by_name[name]):
            batch.give_ids(mapping, ids_by_name[name])
            used.add(name)
    return batch.message(), used


def _refusal(path: Path, problem: str) -> UsageError:
    return UsageError(printable(f"--binary {path}: {problem}"))
