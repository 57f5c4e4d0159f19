"""What each file of a directory is, by path and by id. It is kept in the cache, so that no file is read twice."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from symbolizer.cache import DiskCache, Shelf, key_of, mark_used
from symbolizer.facts import Defect, FileFacts, Unusable
from symbolizer.identity import REDACTED
from symbolizer.sources.tree import Signature


class Listing(NamedTuple):
    signature: Signature
    content: FileFacts | Unusable

    @property
    def ids(self) -> list[str]:
        units = self.content.split_units if isinstance(self.content, FileFacts) else ()
        return [value for value in (*(self.content.ids or ()), *units) if value and value != REDACTED]

    @property
    def is_unreadable(self) -> bool:
        return isinstance(self.content, Unusable) and self.content.defect is Defect.UNREADABLE


_LISTING = TypeAdapter(Listing)


class Catalog:
    def __init__(self, cache: DiskCache, root: str) -> None:
        self.listings: dict[str, Listing] = {}
        self._cache = cache
        self._key = key_of(root, [field.name for field in dataclasses.fields(FileFacts)])
        self._paths: dict[str, list[str]] = {}

    def under(self, ids: Iterable[str]) -> dict[str, Listing]:
        return {path: self.listings[path] for value in ids for path in self._paths.get(value, ())}

    def put(self, path: str, listing: Listing | None) -> list[str]:
        """Replaces or removes a file's listing. Returns the ids that this touches."""
        before = self.listings.pop(path, None)
        touched = before.ids if before else []
        for value in touched:
            self._paths[value].remove(path)
            if not self._paths[value]:
                del self._paths[value]
        if listing:
            self.listings[path] = listing
            for value in listing.ids:
                self._paths.setdefault(value, []).append(path)
                touched.append(value)
        return touched

    def load(self) -> None:
        """Blocks. What is damaged is left out, and so read again."""
        saved = self._cache.read_json(Shelf.CATALOGS, self._key)
        while isinstance(saved, dict) and saved:
            path, listing = saved.popitem()
            try:
                self.put(path, _LISTING.validate_python(listing))
            except ValidationError:
                continue

    def save(self) -> None:
        """Blocks. Raises OSError."""
        listings = self.listings.copy()
        readable = {path: listing for path, listing in listings.items() if not listing.is_unreadable}
        self._cache.write_json(Shelf.CATALOGS, self._key, readable)

    def keep(self) -> None:
        """Blocks. Tells the cache that the saved catalog is still in use."""
        mark_used(self._cache.path(Shelf.CATALOGS, self._key))
