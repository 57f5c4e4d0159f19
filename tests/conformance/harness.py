"""Builds the index of some files, and grades its answers against an oracle's."""

import asyncio
import posixpath
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from symbolizer.acquire.jobs import BuildLimits, build_index
from symbolizer.index.reader import Index
from symbolizer.index.resolve import resolve
from tests.conformance.oracles import Truth, llvm_oracle, sample_addresses

__all__ = ["Case", "Result", "Subject", "Truth", "grade", "judge", "llvm_oracle", "run_case", "sample_addresses"]

FEWEST_ADDRESSES = 2000
LEAST_RIGHT = 0.995
# Either spelling names the function: with or without a compiler's suffix for a copy, or a symbol version.
_SUFFIXES = re.compile(r"(\.(cold|isra|part|constprop|lto_priv|llvm|localalias|abi0|cfi)(\.\d+)?|@@?[A-Z][\w.]*)+$")
_CUT = re.compile(r"…[0-9a-f]{8}$")


class Subject(NamedTuple):
    files: list  # all that the indexer is given
    expected: dict  # address -> Truth
    oracle: str


class Case(NamedTuple):
    name: str
    prepare: Callable[[Path], Subject]  # it gets an empty directory


@dataclass
class Result:
    """Partial means true names, but a frame, file or line that is missing or different."""

    oracle: str
    right: int
    partial: int
    unnamed: int
    wrong: int
    misses: list  # a description of each address that is not right, the wrong ones first

    @property
    def total(self):
        return self.right + self.partial + self.unnamed + self.wrong

    @property
    def passed(self):
        return self.total >= FEWEST_ADDRESSES and not self.wrong and self.right >= LEAST_RIGHT * self.total


def run_case(case, directory):
    subject, output = case.prepare(directory), directory / "index"
    asyncio.run(build_index(subject.files, output, BuildLimits()))
    with Index(output) as index:
        return grade(index, subject.expected, subject.oracle)


def grade(index, expected, oracle=""):
    counts, misses = Counter(), []
    for (address, truth), answer in zip(expected.items(), resolve([index], list(expected)).frames(), strict=True):
        frames = [(frame.system_name, frame.file, frame.line) for frame in answer]
        counts[verdict := judge(frames, truth)] += 1
        if verdict != "right":
            misses.append(f"{verdict} at {address:#x}\n  ours:   {frames}\n  oracle: {truth.frames}")
    misses.sort(key=lambda miss: not miss.startswith("wrong"))
    return Result(oracle, counts["right"], counts["partial"], counts["unnamed"], counts["wrong"], misses)


def judge(frames, truth):
    if any(judge(frames, Truth(other)) == "right" for other in truth.alternatives):
        return "right"
    if not frames:
        return "unnamed" if truth.frames else "right"
    *inlined, outermost = (name for name, _, _ in frames)
    names = *truth.aliases, *(frame[0] for frame in truth.frames[-1:])
    # Folded twins may differ only in their scopes. Their bare name is then all that is certain.
    is_of_several = sum(f"{len(outermost)}{outermost}" in alias for alias in truth.aliases if alias[:2] == "_Z") > 1
    if not is_of_several and not any(_same_name(outermost, name) for name in names):
        return "wrong"
    if not truth.frames:
        return "right"
    remaining = iter(truth.frames[:-1])  # ours must be among them, in order
    if not all(any(_same_name(name, frame[0]) for frame in remaining) for name in inlined):
        return "wrong"
    return "right" if len(frames) == len(truth.frames) and all(map(_same_place, frames, truth.frames)) else "partial"


def _same_name(ours, theirs):
    if cut := _CUT.search(ours):
        return theirs.startswith(ours[: cut.start()])
    # Go's symbol table spells the middle dot as a dot.
    return _SUFFIXES.sub("", ours).replace("·", ".") == _SUFFIXES.sub("", theirs).replace("·", ".")


def _same_place(ours, theirs):
    if not theirs[2]:
        return not ours[2]
    one, other = (f"/{posixpath.normpath(frame[1]).lstrip('./')}" for frame in (ours, theirs))
    return ours[2] == theirs[2] and (one.endswith(other) or other.endswith(one))
