"""Writes frames as text or as JSON. Each function is formatted once, and lines are joined from those pieces."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from json.encoder import encode_basestring_ascii as quoted

import numpy as np

from pipeline.terminal import printable
from symbolizer.columns import Words, expand_ranges, starts_of
from symbolizer.index.resolve import Resolved
from symbolizer.reasons import Reason

_PIECES_A_WRITE = 2048  # about 100 KB, which stays in the processor's cache and needs no fresh pages


@dataclass(frozen=True)
class Style:
    """An address is written as `head`, then for each frame a prefix, the line number and a suffix."""

    head: str
    unnamed: str  # follows the head, and takes the reason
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


JSON = Style('{"address": "%#x", "frames": [', '], "reason": "%s"}\n', _json_frame, str)
TEXT = Style("%#x  ", "?? (%s)\n", _text_frame, lambda line: f":{line}" if line else "")


def format_unnamed(addresses: Words, reason: Reason, style: Style) -> str:
    return "".join([style.head % address + style.unnamed % reason for address in addresses.tolist()])


def format_resolved(addresses: Words, resolved: Resolved, style: Style) -> Iterator[str]:
    depth, strings = resolved.depth, resolved.functions.strings
    functions = zip(*(column.tolist() for column in resolved.functions[:4]), strict=True)
    around = [
        style.around_line(strings[name], strings[system], strings[file], start)
        for name, system, file, start in functions
    ]
    table = np.array(around, object).reshape(-1, 3)
    numbers, number_of = np.unique(resolved.line, return_inverse=True)

    counts = 1 + np.maximum(3 * depth, 1)
    heads = starts_of(counts)
    pieces = np.empty(counts.sum(), object)
    pieces[heads] = [style.head % address for address in addresses.tolist()]
    pieces[heads[depth == 0] + 1] = style.unnamed % Reason.OUTSIDE_ANY_FUNCTION
    prefixes = expand_ranges(heads + 1, 3 * depth)[::3]
    suffix = np.ones(len(prefixes), np.int64)
    suffix[depth.cumsum()[depth > 0] - 1] = 2
    pieces[prefixes] = table[resolved.function, 0]
    pieces[prefixes + 1] = np.array(list(map(style.line, numbers.tolist())), object)[number_of]
    pieces[prefixes + 2] = table[resolved.function, suffix]
    for start in range(0, len(pieces), _PIECES_A_WRITE):
        yield "".join(pieces[start : start + _PIECES_A_WRITE].tolist())
