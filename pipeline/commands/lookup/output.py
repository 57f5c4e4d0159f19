"""Writes frames as text or as JSON. Each function is formatted once, and lines are joined from those pieces."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from json.encoder import encode_basestring_ascii as quoted

import numpy as np

from pipeline.terminal import printable
from symbolizer.common.columns import Ints, Words, distinct, expand_ranges, starts_of
from symbolizer.index.resolve import Resolved
from symbolizer.reasons import Reason

_TRIPLES_A_WRITE = 700  # about 100 KB, which stays in the processor's cache and needs no fresh pages


@dataclass(frozen=True)
class Style:
    """An address is written, then for each frame a prefix, the line number and a suffix."""

    around_address: tuple[str, str]
    unnamed: str  # follows in place of frames, and takes the reason
    around_line: Callable[[bytes, bytes, bytes, int], tuple[str, str, str]]  # prefix; suffix; the last frame's suffix
    line: Callable[[int], str]


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


@lru_cache(maxsize=1 << 16)
def _json_frame(name: bytes, system_name: bytes, file: bytes, start_line: int) -> tuple[str, str, str]:
    names = f'"name": {quoted(_text(name))}, "system_name": {quoted(_text(system_name))}'
    suffix = f', "start_line": {start_line}}}'
    return f'{{{names}, "file": {quoted(_text(file))}, "line": ', f"{suffix}, ", f'{suffix}], "reason": null}}\n'


@lru_cache(maxsize=1 << 16)
def _text_frame(name: bytes, system_name: bytes, file: bytes, start_line: int) -> tuple[str, str, str]:
    place = f" at {printable(_text(file))}" if file else ""
    return f"{printable(_text(name))}{place}", "\n    inlined into ", "\n"


JSON = Style(('{"address": "', '", "frames": ['), '], "reason": "%s"}\n', _json_frame, str)
TEXT = Style(("", "  "), "?? (%s)\n", _text_frame, lambda line: f":{line}" if line else "")


def format_unnamed(addresses: Words, reason: Reason, style: Style) -> str:
    before, after = style.around_address
    return "".join([f"{before}{address:#x}{after}{style.unnamed % reason}" for address in addresses.tolist()])


def format_resolved(addresses: Words, resolved: Resolved, style: Style) -> Iterator[str]:
    """The output is laid out as numbers into a list of pieces, so that no Python code runs for each frame."""
    depth = resolved.depth
    before, after = style.around_address
    pieces = [before, after, after + style.unnamed % Reason.OUTSIDE_ANY_FUNCTION]
    first_function = len(pieces)
    for function in resolved.functions:
        pieces += style.around_line(*function)
    first_line, (lines, line) = len(pieces), _line_numbers(resolved.line)
    pieces += map(style.line, lines)
    first_address = len(pieces)
    pieces += map(hex, addresses.tolist())

    # Each address takes a triple, and so does each frame.
    heads = starts_of(depth + 1)
    order = np.empty((len(depth) + len(line), 3), np.int64)
    order[heads, 0], order[heads, 1], order[heads, 2] = 0, np.arange(first_address, len(pieces)), 1
    frames, prefix = expand_ranges(heads + 1, depth), first_function + 3 * resolved.function
    order[frames, 0], order[frames, 1], order[frames, 2] = prefix, first_line + line, prefix + 1
    order[(heads + depth)[depth > 0], 2] += 1
    order[heads[depth == 0], 2] = 2

    table = np.fromiter(pieces, object, len(pieces))
    for start in range(0, len(order), _TRIPLES_A_WRITE):
        yield "".join(table.take(order[start : start + _TRIPLES_A_WRITE].ravel()).tolist())


def _line_numbers(lines: Ints) -> tuple[list[int], Ints]:
    """The distinct ones, and the place of each among them."""
    if lines.max(initial=0) < len(lines):  # counting is then quicker than sorting
        is_present = np.bincount(lines) > 0
        return is_present.nonzero()[0].tolist(), (is_present.cumsum() - 1).take(lines)
    chosen, place = distinct(lines)
    return lines.take(chosen).tolist(), place
