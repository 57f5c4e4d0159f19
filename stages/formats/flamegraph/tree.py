"""The call tree that the page draws, as flat lists. Nothing recurses, since a stack may hold 10,000 frames."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from stages.formats.comparison import Comparison
from stages.formats.merged import Location, Merged, Numbering, SampleType, Stack
from symbolizer.executables import ExecutableId
from symbolizer.reasons import Reason

Explanation = tuple[str, str]  # a reason, and what to do about it
Call = tuple[int, int | str]  # its caller's number, and a location's position or, under the root, a process
_OURS_TO_NAME = ("native", "go", "")


class Box(NamedTuple):
    """Calls that are equal in all of this share a box, whatever their lines. In a comparison the name is enough."""

    name: str
    kind: str = ""
    executable: str = ""
    inlined: str = ""
    reason: str = ""
    advice: str = ""


class _Node:
    __slots__ = ("base_weight", "box", "children", "places", "weight")

    def __init__(self, box: Box) -> None:
        self.box = box
        self.children: dict[Box | str, _Node] = {}
        self.places: dict[str, int] = {}  # the weight at each line, or at each address
        self.weight = self.base_weight = 0

    def count(self, box: Box, place: str, weight: int, is_base: bool) -> None:
        """The base is counted last, and describes only the nodes that nothing else has."""
        if not (is_base and self.weight):
            self.box = min(self.box, box)
            self.places[place] = self.places.get(place, 0) + weight
        if is_base:
            self.base_weight += weight
        else:
            self.weight += weight


class Trees:
    def __init__(self, profile: Merged | Comparison, explanations: Mapping[ExecutableId, Explanation]) -> None:
        self._profile, self._explanations, self._by_name = profile, explanations, isinstance(profile, Comparison)
        sides = (profile.new, profile.old) if isinstance(profile, Comparison) else (profile,)
        self._steps = {side: list(map(self._steps_of, side.locations)) for side in sides}
        self._boxes: Numbering[Box] = Numbering()
        self.strings = Numbering("")

    def nodes(self, kind: SampleType) -> list[int]:
        """In preorder, for each node: its depth, frame, weight, weight in the base, heaviest place and other places."""
        profile, root, flat = self._profile, _Node(Box("all", "root")), list[int]()
        if isinstance(profile, Comparison):
            self._grow(root, profile.new, profile.stacks(profile.new, kind))
            self._grow(root, profile.old, profile.stacks(profile.old, kind), is_base=True)
        else:
            self._grow(root, profile, profile.stacks(kind))
        pending = [(0, root)]
        while pending:
            depth, node = pending.pop()
            place = max(sorted(node.places), key=node.places.__getitem__, default="")
            flat += depth, self._boxes[node.box], node.weight, node.base_weight
            flat += self.strings[place], max(len(node.places) - 1, 0)
            children = sorted(node.children.values(), key=lambda child: child.box, reverse=True)
            pending += [(depth + 1, child) for child in children]
        return flat

    def frames(self) -> list[list[int]]:
        """The fields of each `Box` that `nodes` has referred to, as indices into `strings`."""
        return [[self.strings[text] for text in box] for box in self._boxes]

    def _grow(self, root: _Node, side: Merged, stacks: Iterable[tuple[str, Stack, int]], is_base: bool = False) -> None:
        calls, weights = _distinct_calls(stacks)
        nodes = [root]  # the innermost of each call
        root.count(root.box, "", weights[0], is_base)
        for (caller, callee), weight in zip(calls[1:], weights[1:], strict=True):
            node = nodes[caller]
            for box, place in _process_steps(callee) if isinstance(callee, str) else self._steps[side][callee]:
                key = box.name if self._by_name else box
                node = node.children.get(key) or node.children.setdefault(key, _Node(box))
                node.count(box, place, weight, is_base)
            nodes.append(node)

    def _steps_of(self, location: Location) -> list[tuple[Box, str]]:
        """Outermost first."""
        executable, frames = posixpath.basename(location.file.path), location.frames
        if location.is_unnamed:
            name = frames[0].name if frames and not self._by_name else location.stand_in
            box = Box(name, location.kind, executable, "", *self._why_unnamed(location))
            return [(box, f"{location.address:#x}")]
        return [
            (
                Box(frame.name, location.kind, executable, "inlined" if depth else ""),
                f"{frame.file}:{frame.line}" if frame.file and frame.line else frame.file,
            )
            for depth, frame in enumerate(reversed(frames))
        ]

    def _why_unnamed(self, location: Location) -> Explanation:
        if location.kind not in _OURS_TO_NAME:
            return "not a native frame", "Only the profiler can name it."
        ids = location.file.ids
        return self._explanations.get(ids, (Reason.OUTSIDE_ANY_FUNCTION if any(ids) else Reason.NO_BUILD_ID, ""))


def _distinct_calls(stacks: Iterable[tuple[str, Stack, int]]) -> tuple[list[Call], list[int]]:
    """Stacks share their outer calls, so each is added up first. Number 0 is the root, and callers come first."""
    numbers, own_weights = Numbering[Call]((0, -1)), Counter[int]()
    for process, stack, weight in stacks:
        call = numbers[0, process]
        for position in reversed(stack):
            call = numbers[call, position]
        own_weights[call] += weight
    calls, weights = list(numbers), [own_weights[number] for number in range(len(numbers))]
    for number in range(len(calls) - 1, 0, -1):
        weights[calls[number][0]] += weights[number]
    return calls, weights


def _process_steps(process: str) -> list[tuple[Box, str]]:
    return [(Box(process, "process"), "")] if process else []
