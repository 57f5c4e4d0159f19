"""Loads a configuration file. Each mistake is named by file, line and key, and never by its value."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pipeline.config import yaml_text
from pipeline.config.base import Section
from pipeline.config.document import FRAGMENT, Document, KeyPath, item_of, section_of
from pipeline.config.root import Config
from pipeline.terminal import UsageError, printable

_MOST_BYTES = 4 << 20
_EXPECTED = {
    "model_type": "keys under it, each as `key: value`",
    "dict_type": "keys under it, each as `key: value`",
    "list_type": "a list, each item after `- `",
    "tuple_type": "a list, each item after `- `",
    "string_type": "one value; put quotes around it if it starts with [ or {",
    "path_type": "a path",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "int_parsing": "a whole number",
    "float_parsing": "a number",
}


def load_config(path: Path | str, *, must_run: bool = True) -> Config:
    """Raises `UsageError`. Only `run` needs a receiver and an exporter."""
    name, document = printable(str(path)), Document()
    try:
        values = _read(Path(path), document)
    except yaml_text.Mistake as mistake:
        raise UsageError(_locate(name, mistake.line, (), str(mistake))) from None
    problems = document.problems
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        problems += _explain_all(error.errors(), document)
    else:
        if must_run and not problems:
            problems += config.why_it_cannot_run()
        if not problems:
            return config
    located = sorted(((_line(key, document), key, text) for key, text in problems), key=lambda found: found[0] or 0)
    raise UsageError("\n       ".join(dict.fromkeys(_locate(name, *found) for found in located)))


def sections_in(value: Any, key: KeyPath = ()) -> Iterator[tuple[KeyPath, Section]]:
    if isinstance(value, Section):
        yield key, value
        for name, inner in value:
            yield from sections_in(inner, (*key, name))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from sections_in(item, (*key, at))


def changed_keys(old: Any, new: Any, key: KeyPath = ()) -> Iterator[KeyPath]:
    """A list or a mapping counts as one value, so no name of the user's own is given."""
    if isinstance(old, Section) and type(old) is type(new):
        for name, inner in old:
            yield from changed_keys(inner, getattr(new, name), (*key, name))
    elif old != new:
        yield key


def _read(path: Path, document: Document) -> Any:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise yaml_text.Mistake(None, f"cannot read it: {error.strerror}") from None
    if len(content) > _MOST_BYTES:
        raise yaml_text.Mistake(None, "it is too large to be a configuration")
    node = yaml_text.parse(content)
    try:
        values = document.read(node, Config) if node else {}
    except RecursionError:
        raise yaml_text.Mistake(None, "an alias refers to the value that holds it") from None
    if not isinstance(values, dict):
        raise yaml_text.Mistake(None, "expected a YAML mapping with keys such as receivers and exporters")
    return values


def _explain_all(errors: list[ErrorDetails], document: Document) -> list[tuple[KeyPath, str]]:
    """Leaves out what merely follows from another mistake: a key is missing because it was misspelt or unreadable."""
    unreadable = [key for key, _ in document.problems]
    misspelt = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    explained = []
    for error in errors:
        key = error["loc"]
        if any(other[: len(key)] == key for other in unreadable) or (
            error["type"] == "missing" and key[:-1] in misspelt
        ):
            continue
        if error["type"] == "extra_forbidden" and key[:-1] in document.sections:
            explained.append(_explain_unknown(key, document))
        elif error["type"] == "missing":
            explained.append((key, "this key is required"))
        else:
            explained.append((key, _explain_value(error)))
    return explained


def _explain_value(error: ErrorDetails) -> str:
    if error["type"] in _EXPECTED:
        return f"expected {_EXPECTED[error['type']]}"
    return re.sub(r"^(Input|String) should be", "expected", error["msg"].removeprefix("Value error, "))


def _explain_unknown(key: KeyPath, document: Document) -> tuple[KeyPath, str]:
    section, name = document.sections[key[:-1]], str(key[-1])
    if name in section.refused_keys:
        return key, f"this key is not supported: {section.refused_keys[name]}"
    known = list(section.model_fields)
    if key in document.fragments and not difflib.get_close_matches(name.partition(":")[0], known, cutoff=0.8):
        return key[:-1], FRAGMENT
    nearest = difflib.get_close_matches(_shown(name).lower().replace("-", "_"), known, n=1, cutoff=0)[0]
    text = f"unknown key; the nearest valid key is {nearest}"
    if re.search(r"[:=]", name):
        return key, f"{text} (write a colon and a space between a key and its value)"
    # A key at the wrong depth is as common as a misspelt one.
    homes = [home for home in _homes(name, Config, ()) if home[:1] == key[:1] or len(key) == 1 or not home]
    if homes:
        home = max(homes, key=lambda home: (sum(a == b for a, b in zip(home, key, strict=False)), -len(home)))
        text += f" ({name} belongs {f'under {dotted(home)}' if home else 'at the top level'})"
    return key, text


def _homes(name: str, section: type[Section], path: KeyPath) -> Iterator[KeyPath]:
    for key, field in section.model_fields.items():
        if key == name:
            yield path
        if inner := section_of(field.annotation) or section_of(item_of(field.annotation)):
            yield from _homes(name, inner, (*path, key))


def _line(key: KeyPath, document: Document) -> int | None:
    return next((document.lines[key[:end]] for end in range(len(key), 0, -1) if key[:end] in document.lines), None)


def _locate(file: str, line: int | None, key: KeyPath, problem: str) -> str:
    return ": ".join(filter(None, (f"{file}:{line}" if line else file, dotted(key), printable(problem))))


def dotted(key: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{_shown(part)}" for part in key).removeprefix(".")


def _shown(name: str) -> str:
    """Where the space after a colon was forgotten, the value is part of the key."""
    return printable(re.split(r"[:=]", name)[0][:60])
