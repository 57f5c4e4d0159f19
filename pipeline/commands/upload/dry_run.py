"""`upload --dry-run`: a store whose writes stay in memory, so that files are judged exactly as in a real run."""

import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from symbolizer.store.client import Store, StoredObject


class DryRunStore(Store):
    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        super().__init__(url, options, patient=True)
        self._exists = self.directory is None or self.directory.exists()
        self._listings: dict[str, dict[str, StoredObject]] = {}
        self._contents: dict[str, bytes] = {}

    async def objects(self, prefix: str = "", after: str | None = None) -> AsyncIterator[StoredObject]:
        written = self._listings.get(prefix, {}).copy()
        for found in written.values():
            yield found
        if self._exists:
            async for found in super().objects(prefix, after):
                if found.key not in written:
                    yield found

    async def head(self, key: str) -> StoredObject | None:
        written = self._listings.get(key.rpartition("/")[0], {}).get(key)
        return written or (await super().head(key) if self._exists else None)

    async def read(self, key: str) -> bytes | None:
        return await super().read(key) if self._exists and key not in self._contents else self._contents.get(key)

    async def write(self, key: str, content: bytes | Path) -> None:
        if isinstance(content, bytes):
            self._contents[key] = content
        size = len(content) if isinstance(content, bytes) else content.stat().st_size  # noqa: ASYNC240
        self._listings.setdefault(key.rpartition("/")[0], {})[key] = StoredObject(key, size, time.time())

    create = write
