"""The merged profile as one page that needs no network."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from importlib.resources import files
from string import Template

from stages.formats.comparison import Comparison
from stages.formats.flamegraph.boxes import Boxes, Explain
from stages.formats.merged import Merged, Numbering, SampleType
from stages.formats.paths import Path, Paths

_SCRIPTS = ("profile", "sums", "wording", "colours", "canvas", "details", "search", "functions", "navigation", "main")


def to_html(profile: Merged | Comparison, explain: Explain) -> Iterator[bytes]:
    """`explain` says why a location is unnamed."""
    script = "\n".join(['"use strict";', *(_read(f"scripts/{name}.js") for name in _SCRIPTS)])
    style = _read("page.css")
    policy = f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; worker-src blob:"
    before, after = (
        Template(part).substitute(policy=policy, script=script, style=style)
        for part in _read("page.html").split("$data")
    )
    yield before.encode()
    yield from (part.encode() for part in _data_of(profile, Boxes(explain)))
    yield after.encode()


def _data_of(profile: Merged | Comparison, boxes: Boxes) -> Iterator[str]:
    """One JSON object, in parts. `scripts/profile.js` reads it."""
    if isinstance(profile, Comparison):
        sides, kinds = [profile.new, profile.old], profile.sample_types
        locations = [profile.alignment.new, profile.alignment.old]
        comparison = {"isNormalized": profile.is_normalized, "flattened": profile.alignment.flattened}
        stacks = {kind: [profile.stacks(side, kind) for side in sides] for kind in kinds}
    else:
        sides, kinds, locations, comparison = [profile], profile.sample_types(), [list(profile.locations)], None
        stacks = {kind: [profile.stacks(kind)] for kind in kinds}
    paths = Paths(*([[boxes.steps_of(location)] for location in side] for side in locations))
    strings = Numbering("")
    yield '{"stacks":['
    for at, kind in enumerate(kinds):
        yield ",[" if at else "["
        yield from _stack_numbers(paths.add_up(*stacks[kind]), strings)
        yield "]"
    frames = Numbering(*sorted(boxes.distinct))
    rest = {
        "graphs": [{"name": name, **_unit_of(sides[0], kind)} for kind, name in kinds.items()],
        "locations": [[n for box, place in steps for n in (frames[box], strings[place])] for steps in paths.words],
        "frames": [[strings[text] for text in box] for box in frames],
        "strings": list(strings),
        "sides": [{"times": list(map(_time_text, side.times)), "duration": side.duration} for side in sides],
        "comparison": comparison,
    }
    # Without a `<`, no name can end the element that holds it.
    yield "]," + json.dumps(rest, separators=(",", ":"))[1:].replace("<", r"\u003c")


def _stack_numbers(paths: Iterable[Path], strings: Numbering[str]) -> Iterator[str]:
    """For each: its process, how many locations it shares with the last, how many follow, those, and its weights."""
    last: tuple[int, ...] = ()
    separator = ""
    for process, ranks, weights in paths:
        shared, most = 0, min(len(last), len(ranks))
        while shared < most and last[shared] == ranks[shared]:
            shared += 1
        yield separator + ",".join(map(str, (strings[process], shared, len(ranks) - shared, *ranks[shared:], *weights)))
        last, separator = ranks, ","


def _unit_of(merged: Merged, kind: SampleType) -> dict[str, object]:
    """Samples that were taken at different rates are shown as the time that they stand for."""
    if merged.has_mixed_rates(kind):
        return {"unit": kind.period_unit, "factor": merged.period(kind)}
    return {"unit": kind.unit, "factor": 1}


def _time_text(nanoseconds: int) -> str:
    return datetime.fromtimestamp(nanoseconds // 10**9, UTC).strftime("%Y-%m-%d %H:%M:%S")


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
