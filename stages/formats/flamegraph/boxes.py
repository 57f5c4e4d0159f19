"""What the page shows of each location. The page builds the call tree itself, and only as far as it draws it."""

from collections.abc import Callable
from typing import NamedTuple

from stages.formats.merged import Location

Explanation = tuple[str, str]  # a reason, and what to do about it
Explain = Callable[[Location], Explanation]


class Box(NamedTuple):
    """Calls that are equal in all of this share a box, whatever their lines. In a comparison the name is enough."""

    name: str
    kind: str
    executable: str
    inlined: str = ""
    reason: str = ""
    advice: str = ""


Step = tuple[Box, str]  # with its line, or else its address


class Boxes:
    def __init__(self, explain: Explain) -> None:
        self._explain = explain
        self.distinct: dict[Box, Box] = {}

    def steps_of(self, location: Location) -> tuple[Step, ...]:
        """Outermost first."""
        if location.is_unnamed:
            box = Box(location.names[0], location.kind, location.file.name, "", *self._explain(location))
            return ((self._one_copy(box), f"{location.address:#x}"),)
        return tuple(
            (
                self._one_copy(Box(frame.name, location.kind, location.file.name, "inlined" if depth else "")),
                f"{frame.file}:{frame.line}" if frame.file and frame.line else frame.file,
            )
            for depth, frame in enumerate(reversed(location.frames))
        )

    def _one_copy(self, box: Box) -> Box:
        return self.distinct.setdefault(box, box)
