"""From YAML nodes to plain values, guided by the sections' types.

Scalars stay text until their key's type reads them, so `0123`, `no` and `1.10` mean what was typed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml
from pydantic import SecretStr

from pipeline.config.base import Section
from pipeline.config.yaml_text import NULL_TAG, Mistake, is_one_reference, line_of, parse, substitute, text_of

KeyPath = tuple[str | int, ...]
_MERGE_TAG = "tag:yaml.org,2002:merge"
_MOST_VALUES = 100_000  # aliases of aliases multiply
_UNREADABLE, _EMPTY = object(), object()
FRAGMENT = "a key here has no value; put quotes around a value that holds a comma"
_NO_VALUE = "it has no value, or its variable is empty; give it one, or remove the key"


def alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, without None."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def section_of(annotation: Any) -> type[Section] | None:
    return next(
        (kind for kind in alternatives(annotation) if isinstance(kind, type) and issubclass(kind, Section)), None
    )


def item_of(annotation: Any) -> Any:
    """The type of a list's items or of a mapping's values."""
    for kind in alternatives(annotation):
        if get_origin(kind) in (list, tuple, dict):
            return get_args(kind)[1 if get_origin(kind) is dict else 0]
    return Any


@dataclass
class Document:
    """Reads nodes, and remembers where each key stood."""

    lines: dict[KeyPath, int] = field(default_factory=dict)
    sections: dict[KeyPath, type[Section]] = field(default_factory=dict)
    problems: list[tuple[KeyPath, str]] = field(default_factory=list)
    fragments: set[KeyPath] = field(default_factory=set)
    """Keys with no colon: in `{password: a,b}`, the rest of a secret."""
    _values_read: int = 0
    _line_of_reference: int | None = None

    def read(self, node: yaml.Node, annotation: Any, path: KeyPath = ()) -> Any:
        self._values_read += 1
        if self._values_read > _MOST_VALUES:
            raise Mistake(None, "its aliases expand to too many values")
        self.lines.setdefault(path, self._line(node))
        try:
            if not node.tag.startswith("tag:yaml.org,2002:"):
                raise ValueError("YAML tags are not read; put quotes around a value that starts with !")
            if isinstance(node, yaml.MappingNode):
                return self._mapping(node, annotation, path)
            if isinstance(node, yaml.SequenceNode):
                items = (self.read(item, item_of(annotation), (*path, at)) for at, item in enumerate(node.value))
                return [None if item is _UNREADABLE else item for item in items]
            value = self._scalar(node, annotation, path)
            return self._in_place_of_nothing(node, annotation, path) if value is _EMPTY else value
        except ValueError as error:
            self.problems.append((path, str(error)))
            return _UNREADABLE

    def _in_place_of_nothing(self, node: yaml.Node, annotation: Any, path: KeyPath) -> Any:
        """Never the default: a bare `tls:` or an empty variable must not turn a protection off."""
        section, owner, name = section_of(annotation), self.sections.get(path[:-1]), str(path[-1] if path else "")
        if section and not section.is_off_without_keys:
            self.sections[path] = section
            return {}
        if owner and node.tag != NULL_TAG:
            is_the_default_typed_out = not text_of(node) and owner.model_fields[name].default == ""
            if is_the_default_typed_out or name in owner.off_when_empty:
                return ""
        raise ValueError(_NO_VALUE)

    def _line(self, node: yaml.Node) -> int:
        return self._line_of_reference or line_of(node)

    def _mapping(self, node: yaml.MappingNode, annotation: Any, path: KeyPath) -> dict[str, Any]:
        section = section_of(annotation)
        if section:
            self.sections[path] = section
        values: dict[str, Any] = {}
        for name, (key, child) in self._entries(node, bool(section and section.holds_components), path).items():
            here = (*path, name)
            self.lines[here] = self._line(key)
            if node.flow_style and child.tag == NULL_TAG and not child.value:
                self.fragments.add(here)
                if not section:
                    raise ValueError(FRAGMENT)
            if section and name not in section.model_fields:
                values[name] = None  # refused by name, whatever is under it
                continue
            kind = section.model_fields[name].annotation if section else item_of(annotation)
            if (value := self.read(child, kind, here)) is not _UNREADABLE:
                values[name] = value
        return values

    def _entries(self, node: yaml.Node, named: bool, path: KeyPath) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, child in node.value:
            self._values_read += 1
            if not isinstance(key, yaml.ScalarNode) or self._values_read > _MOST_VALUES:
                raise ValueError("expected plain keys; a template's {{ }} may have been left unfilled")
            if key.tag == _MERGE_TAG:
                for source in _merged_mappings(child):
                    merged = self._entries(source, named, path) | merged
                continue
            name = text_of(key).partition("/")[0] if named else text_of(key)
            if name in own:
                self.problems.append(((*path, name), f"it is given twice, first on line {self._line(own[name][0])}"))
            own[name] = key, child
        return merged | own

    def _scalar(self, node: yaml.Node, annotation: Any, path: KeyPath) -> Any:
        kinds, written = alternatives(annotation), text_of(node)
        choices = {
            str(value).lower(): value for kind in kinds if get_origin(kind) is Literal for value in get_args(kind)
        }
        if node.tag == NULL_TAG:
            return _EMPTY
        if not getattr(node, "style", None) and written[:1] in tuple("\u201c\u201d\u201e\u2018\u2019"):
            raise ValueError('it starts with a curly quote; use a straight one, "')
        text = written if self._line_of_reference else substitute(written)
        if not text.strip():
            return _EMPTY
        if re.fullmatch(r":\d+", text) and written.startswith("${") and not is_one_reference(written):
            raise ValueError("the variable for its host is empty, which would mean every interface")
        if kinds and all(kind in (str, SecretStr, Any) for kind in kinds):
            return text
        is_structure = section_of(annotation) or item_of(annotation) is not Any
        if is_structure and is_one_reference(written) and text.lstrip()[0] in "[{" and not self._line_of_reference:
            return self._structure(text, annotation, path)
        return text if Path in kinds else choices.get(text.strip().lower(), text.strip())

    def _structure(self, text: str, annotation: Any, path: KeyPath) -> Any:
        """A variable that holds a whole list or mapping."""
        try:
            node = parse(text)
        except Mistake:
            return text  # such as [::1]:9092
        self._line_of_reference = self.lines[path]
        try:
            return self.read(node, annotation, path) if node else _EMPTY
        finally:
            self._line_of_reference = None


def _merged_mappings(node: yaml.Node) -> Iterator[yaml.Node]:
    for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if not isinstance(source, yaml.MappingNode):
            raise ValueError("only mappings can be merged with <<")
        yield source
