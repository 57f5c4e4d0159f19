"""What each file of a directory is, by path and by id. It is kept in the cache, so that no file is read twice.

A listing stays text until its file is asked for. As objects, 50,000 would take seconds to load and twice the memory.
"""

import dataclasses
import json
import zlib
from collections.abc import Iterable
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from symbolizer.cache.disk import DiskCache, Kind, key_of, mark_used
from symbolizer.executables import Defect, FileFacts, Unusable
from symbolizer.sources.tree import Signature
from symbolizer.store.layout import spell_crc

_CONTENT: TypeAdapter[FileFacts | Unusable] = TypeAdapter(FileFacts | Unusable)


class Listing(NamedTuple):
    signature: Signature
    text: str  # its content, as JSON
    ids: tuple[str, ...]  # what it is found by
    is_unreadable: bool = False

    @classmethod
    def of(cls, signature: Signature, content: FileFacts | Unusable) -> Self:
        text = json.dumps(_CONTENT.dump_python(content, exclude_defaults=True), separators=(",", ":"))
        others = (*content.split_units, spell_crc(content.crc)) if isinstance(content, FileFacts) else ()
        ids = tuple(value for value in (*(content.ids or ()), *others) if value)
        return cls(signature, text, ids, isinstance(content, Unusable) and content.defect is Defect.UNREADABLE)

    @property
    def content(self) -> FileFacts | Unusable:
        return _CONTENT.validate_python(json.loads(self.text))


class Catalog:
    def __init__(self, cache: DiskCache, root: str) -> None:
        self.listings: dict[str, Listing] = {}
        self._cache = cache
        self._key = key_of(root, [field.name for field in dataclasses.fields(FileFacts)])
        self._paths: dict[str, list[str]] = {}

    def under(self, ids: Iterable[str]) -> dict[str, Listing]:
        return {path: self.listings[path] for value in ids for path in self._paths.get(value, ())}

    def put(self, path: str, listing: Listing | None) -> tuple[str, ...]:
        """Replaces or removes a file's listing. Returns the ids that this touches."""
        before = self.listings.pop(path, None)
        old_ids, new_ids = before.ids if before else (), listing.ids if listing else ()
        for value in old_ids:
            self._paths[value].remove(path)
            if not self._paths[value]:
                del self._paths[value]
        if listing:
            self.listings[path] = listing
        for value in new_ids:
            self._paths.setdefault(value, []).append(path)
        return old_ids + new_ids

    def load(self) -> None:
        """Blocks. After any damage the files are all read again."""
        try:
            checksum, rows = self._cache.read_json(Kind.CATALOGS, self._key)
            if checksum != _checksum(rows):
                return
        except (TypeError, ValueError):
            return
        while rows:
            path, signature, text, *ids = rows.pop()
            self.put(path, Listing(signature, text, tuple(ids)))

    def save(self) -> None:
        """Blocks. Raises OSError."""
        readable = ((path, listing) for path, listing in self.listings.copy().items() if not listing.is_unreadable)
        rows = [(path, listing.signature, listing.text, *listing.ids) for path, listing in readable]
        self._cache.write_json(Kind.CATALOGS, self._key, [_checksum(rows), rows])

    def keep(self) -> None:
        """Blocks. Tells the cache that the saved catalog is still in use."""
        mark_used(self._cache.path(Kind.CATALOGS, self._key))


def _checksum(rows: Iterable[Iterable[str]]) -> int:
    checksum = 0
    for row in rows:
        checksum = zlib.crc32("\0".join(row).encode(errors="surrogatepass"), checksum)
    return checksum
