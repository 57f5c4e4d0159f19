"""Reads the ids of files that arrive one by one, with one child process for all that are waiting."""

import asyncio
from pathlib import Path

from symbolizer import child
from symbolizer.facts import FileFacts, Unusable


class Inspector:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting: dict[Path, FileFacts | Unusable | None] = {}

    async def inspect(self, path: Path) -> FileFacts | Unusable:
        """`path` must be the caller's own: no two callers may give the same one."""
        self._waiting[path] = None
        try:
            async with self._turn:
                while (result := self._waiting[path]) is None:
                    paths = [path for path, known in self._waiting.items() if known is None]
                    results = zip(paths, await child.inspect_files(paths), strict=True)
                    self._waiting.update((path, facts) for path, facts in results if path in self._waiting)
            return result
        finally:
            del self._waiting[path]
