"""The part of a long list that a request asks for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import urlencode

T = TypeVar("T")
PAGE_ROWS, JSON_ROWS = 100, 1000


class BadQuery(Exception):
    pass


@dataclass(frozen=True)
class Listing(Generic[T]):
    entries: Sequence[T]
    total: int  # that pass the filters
    offset: int
    limit: int
    query: Mapping[str, str]

    @property
    def previous(self) -> str | None:
        return self.link(offset=max(self.offset - self.limit, 0)) if self.offset else None

    @property
    def next(self) -> str | None:
        return self.link(offset=self.offset + self.limit) if self.offset + self.limit < self.total else None

    def link(self, **changes: object) -> str:
        return f"?{urlencode({**self.query, **changes})}"


def listing_of(
    entries: Iterable[T], query: Mapping[str, str], texts_of: Callable[[T], Iterable[str]], default_limit: int
) -> Listing[T]:
    """`q` keeps the entries that have it in one of their texts. Raises BadQuery."""
    offset, limit = _number(query, "offset", 0, least=0), _number(query, "limit", default_limit, least=1)
    sought = query.get("q", "").strip().lower()
    kept = [entry for entry in entries if not sought or any(sought in text.lower() for text in texts_of(entry))]
    given = {name: value for name, value in query.items() if value}
    return Listing(kept[offset : offset + limit], len(kept), offset, limit, given)


def choice(query: Mapping[str, str], name: str, choices: Iterable[str]) -> str:
    """Its value, or nothing. Raises BadQuery."""
    if (value := query.get(name, "")) and value not in list(choices):
        raise BadQuery(f"{name} must be one of {', '.join(choices)}")
    return value


def _number(query: Mapping[str, str], name: str, default: int, least: int) -> int:
    try:
        if (number := int(query.get(name) or default)) >= least:
            return number
    except ValueError:
        pass
    raise BadQuery(f"{name} must be a whole number from {least} up")
