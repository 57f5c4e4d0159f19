"""Rewrites two profiles' locations so that one function reads the same in both, though it was built twice."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from stages.formats.merged import Frame, Location, Merged
from stages.formats.stable_names import stable_name
from stages.wire.fields import numbers
from symbolizer.executables import ExecutableId

Function = tuple[str, str]  # its file's name and its own


class Alignment(NamedTuple):
    new: list[Location]  # in the order of the profile's own
    old: list[Location]
    only_process: str | None  # one program on each side is the same program, even if it was renamed or has no name
    flattened: list[str]  # the files whose inlined calls only one side has, so that they now count for their callers


def align(new: Merged, old: Merged) -> Alignment:
    stable = cache(stable_name)
    ours, theirs = _Side(new, stable), _Side(old, stable)
    only_process = None
    if len(ours.files_of) == len(theirs.files_of) == 1:
        [only_process] = ours.files_of
    theirs.rename_files(_renamed_files(ours, theirs, is_one_program=only_process is not None))
    flattened = set[str]()
    sides = [one.aligned_with(other, flattened) for one, other in ((ours, theirs), (theirs, ours))]
    return Alignment(sides[0], sides[1], only_process, sorted(flattened))


class _Side:
    def __init__(self, merged: Merged, stable: Callable[[str], str]) -> None:
        # A placeholder may hold an address, which means something else in another build.
        self._locations = [one._replace(frames=()) if one.is_unnamed else one for one in merged.locations]
        self._stable = stable
        positions: dict[str, set[int]] = defaultdict(set)
        for kind in merged.periods:
            for process, stack, _ in merged.stacks(kind):
                positions[process].update(numbers(stack))
        names = [location.file.name for location in self._locations]
        self.files_of = {process: {names[at] for at in found} - {""} for process, found in positions.items()}
        self._survey()

    def _survey(self) -> None:
        self.functions: dict[str, set[str]] = defaultdict(set)  # of each file, without those that were only inlined
        self._builds: dict[str, set[ExecutableId]] = defaultdict(set)
        self._with_debug_info: set[Function] = set()
        self._with_inlines: set[str] = set()
        for location in self._locations:
            file = location.file.name
            self._builds[file].add(location.file.ids)
            if location.frames:
                *inlined, outermost = location.frames
                self.functions[file].add(name := self._stable(outermost.name))
                # The profiler gives a Go frame a line by itself, but no start line and no inlined calls.
                if inlined or (outermost.line and (outermost.start_line or location.kind != "go")):
                    self._with_debug_info.add((file, name))
                if inlined:
                    self._with_inlines.add(file)

    def rename_files(self, names: Mapping[str, str]) -> None:
        for at, location in enumerate(self._locations):
            if name := names.get(location.file.name):
                self._locations[at] = location._replace(file=location.file._replace(path=name))
        self._survey()

    def aligned_with(self, other: "_Side", flattened: set[str]) -> list[Location]:
        """Adds to `flattened`. Where both sides ran the same build, its names need no change."""
        unchanged = {
            file for file, ids in self._builds.items() if ids == other._builds.get(file) and _is_one_build(ids)
        }
        # With debug information for the same build, a side that shows no inlined call just never sampled one.
        alike = unchanged & {file for file, _ in other._with_debug_info}
        aligned = []
        for location in self._locations:
            file, frames = location.file.name, location.frames
            is_known = file in alike or file in other._with_inlines
            frames = (*(one for one in frames[:-1] if other._could_show(file, one, frames[-1], is_known)), *frames[-1:])
            if len(frames) < len(location.frames):
                flattened.add(file)
            if file not in unchanged:
                frames = tuple(map(self._with_stable_name, frames))
            aligned.append(location if frames == location.frames else location._replace(frames=frames))
        return aligned

    def _with_stable_name(self, frame: Frame) -> Frame:
        name = self._stable(frame.name)
        return frame if name == frame.name else frame._replace(name=name)

    def _could_show(self, file: str, inlined: Frame, outermost: Frame, knows_inlines: bool) -> bool:
        """Whether this side would have a frame for the other's inlined call."""
        functions, caller = self.functions.get(file), self._stable(outermost.name)
        if not functions:
            return True  # nothing lines up either way
        if caller in functions and (file, caller) not in self._with_debug_info:
            return False
        return knows_inlines or (file, self._stable(inlined.name)) in self._with_debug_info


def _is_one_build(builds: set[ExecutableId]) -> bool:
    return len(builds) == 1 and all(any(ids.identifying()) for ids in builds)


def _renamed_files(new: _Side, old: _Side, is_one_program: bool) -> dict[str, str]:
    """The new name of each file that a process now runs under another, such as libshop.so.1.2 and libshop.so.1.3."""
    new_files, old_files = (set[str]().union(*side.files_of.values()) for side in (new, old))
    renamed: dict[str, str] = {}
    for process in sorted(old.files_of):
        successor = next(iter(new.files_of)) if is_one_program else process
        added = sorted(new.files_of.get(successor, set()) - old_files)
        for file in sorted(old.files_of[process] - new_files) if added else ():
            likeness = {one: _likeness(old.functions.get(file), new.functions.get(one)) for one in added}
            best = max(added, key=likeness.__getitem__)
            if file == process and successor in added:
                renamed[file] = successor
            elif likeness[best] >= 0.5:
                renamed[file] = best
    return renamed


def _likeness(one: set[str] | None, other: set[str] | None) -> float:
    return len(one & other) / min(len(one), len(other)) if one and other else 0
