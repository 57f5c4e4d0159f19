"""Remembers each image's layers and each layer's contents, and keeps the files, so that a layer is pulled once.

The lists are small, and lie in the main cache. The files have a cache of their own, so that they evict no index.
"""

import asyncio
import dataclasses
import shutil
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache
from pydantic import TypeAdapter, ValidationError

from symbolizer.cache.disk import DiskCache, Kind, key_of, mark_used, sha256_of
from symbolizer.common.backoff import backoff
from symbolizer.common.threads import FILES, TRANSFERS, in_own_thread, in_thread
from symbolizer.executables import FileFacts
from symbolizer.packages.downloads import Blob, DownloadError
from symbolizer.packages.images import Variant, read_variants
from symbolizer.packages.references import Reference
from symbolizer.packages.registry import Access, Repository
from symbolizer.sources.base import SourceContext
from symbolizer.sources.image.layers import Contents, Origin, StoreCopies, pull

T = TypeVar("T")

PULLS_AT_ONCE, _LOOKUPS_AT_ONCE = 2, 8
FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 60.0
_PAUSE_FOR_A_SECOND_LOST = 4  # so a layer that keeps failing late takes a fifth of a slot at most
_STALLED_AFTER_SECONDS = 30.0
_MOST_VARIANTS_OF_A_TAG = 16
_MOST_FILES_IN_MEMORY, _MOST_FAILURES = 50_000, 10_000
_VARIANTS, _CONTENTS = TypeAdapter(list[Variant]), TypeAdapter(Contents)
_FACTS = [field.name for field in dataclasses.fields(FileFacts)]


@dataclass(frozen=True, kw_only=True)
class PullSettings:
    platforms: Sequence[str]
    max_layer_bytes: int
    max_disk_bytes: int  # half of it keeps files, and the pulls under way share the other half
    timeout: float


class ImageCache:
    """Its coroutines raise DownloadError, or OSError for our own disk."""

    def __init__(self, access: Access, settings: PullSettings, copies: StoreCopies | None = None) -> None:
        self._access, self._settings, self._copies = access, settings, copies
        self._contents: LRUCache[str, Contents] = LRUCache(_MOST_FILES_IN_MEMORY, lambda held: len(held.files) + 1)
        self._jobs = _SharedJobs()
        self._pulls, self._lookups = asyncio.Semaphore(PULLS_AT_ONCE), asyncio.Semaphore(_LOOKUPS_AT_ONCE)

    async def open(self, context: SourceContext) -> None:
        self._context = context
        self._files = DiskCache(context.cache.directory / "images", self._settings.max_disk_bytes // 2)
        await in_thread(FILES, self._files.open)

    async def close(self) -> None:
        await self._jobs.cancel()
        await in_thread(FILES, self._files.close)

    async def known_variants(self, image: Reference) -> list[Variant]:
        """For a tag, also what it stood for before: containers outlive a tag's move."""
        return await in_thread(FILES, self._read, _VARIANTS, self._image_key(image)) or []

    async def resolve(self, image: Reference) -> list[Variant]:
        """Asks the registry what the image is now."""
        return await self._jobs.run(image, partial(self._resolve, image))

    async def known_contents(self, layer: Blob) -> Contents | None:
        if contents := self._contents.get(layer.digest):
            return contents
        for is_whole in (True, False):
            if contents := await in_thread(FILES, self._read, _CONTENTS, self._layer_key(layer, is_whole)):
                self._contents[layer.digest] = contents
                return contents
        return None

    async def contents(self, origin: Origin) -> Contents:
        if origin.layer.size > (limit := self._settings.max_layer_bytes):
            return Contents(left_out=f"a layer of {origin.layer.size:,} bytes is over max_layer_bytes ({limit:,})")
        return await self._jobs.run(origin, partial(self._learn, origin))

    async def copy_file(self, origin: Origin, sha256: str, size: int, destination: Path) -> None:
        """A file that has left the cache comes from the store, or else its layer is pulled again."""
        copy_kept = partial(in_thread, TRANSFERS, self._copy_kept, sha256, destination)
        if await copy_kept():
            return
        is_downloaded = self._copies and await self._copies.download(sha256, size, destination)
        if is_downloaded and await in_thread(TRANSFERS, sha256_of, destination) == sha256:
            return

        async def is_kept() -> bool:
            return await in_thread(FILES, self._files.path(Kind.FILES, sha256).exists)

        await self._jobs.run((origin, sha256), partial(self._pull_unless, origin, is_kept))
        if not await copy_kept():
            raise DownloadError("it left the cache before it was used: raise max_disk_bytes")

    async def _resolve(self, image: Reference) -> list[Variant]:
        platforms = self._settings.platforms
        async with self._lookups:
            reading = in_own_thread(lambda: read_variants(Repository(image, self._access), platforms, None))
            variants = await self._in_time(reading, "its manifest")
        variants.sort(key=lambda variant: [not variant.platform.startswith(wanted) for wanted in platforms])
        known = list(dict.fromkeys(variants + await self.known_variants(image)))
        kept = known[: max(len(variants), _MOST_VARIANTS_OF_A_TAG)]
        await in_thread(FILES, self._write, self._image_key(image), kept)
        return variants

    async def _learn(self, origin: Origin) -> Contents:
        layer = origin.layer
        if self._copies and not await self.known_contents(layer) and (held := await self._copies.contents(layer)):
            await self._remember(layer, held)
        await self._pull_unless(origin, partial(self.known_contents, layer))
        return await self.known_contents(layer) or await self._learn(origin)

    async def _pull_unless(self, origin: Origin, is_done: Callable[[], Awaitable[object]]) -> None:
        """The lock is the layer's, so it also holds back pulls for other images and by other processes."""
        key = origin.layer.digest.removeprefix("sha256:")
        async with self._files.build_lock(key, _STALLED_AFTER_SECONDS, lambda: None):
            if not await is_done():
                async with self._pulls:
                    await self._pull(origin)

    async def _pull(self, origin: Origin) -> None:
        scratch, room = self._files.new_file(), self._settings.max_disk_bytes // 2 // PULLS_AT_ONCE
        await in_thread(FILES, scratch.mkdir)
        try:
            pulling = pull(origin, self._access, self._context, scratch, room)
            contents, paths = await self._in_time(pulling, f"its layer {origin.layer.digest}")
            if self._copies:
                await self._copies.add(origin.layer, contents, paths)
            await in_thread(TRANSFERS, self._keep, contents, paths)
            await self._remember(origin.layer, contents)
        finally:
            await in_thread(FILES, partial(shutil.rmtree, scratch, ignore_errors=True))

    async def _in_time(self, work: Awaitable[T], what: str) -> T:
        try:
            return await asyncio.wait_for(work, self._settings.timeout)
        except TimeoutError:
            raise DownloadError(f"{what} did not arrive within the timeout of {self._settings.timeout:g} s") from None

    async def _remember(self, layer: Blob, contents: Contents) -> None:
        await in_thread(FILES, self._write, self._layer_key(layer, not contents.left_out), contents)
        self._contents[layer.digest] = contents

    def _image_key(self, image: Reference) -> str:
        return key_of("image", image, self._settings.platforms)

    def _layer_key(self, layer: Blob, is_whole: bool) -> str:
        """A layer that was read only in part is read again once a limit has changed."""
        limits = () if is_whole else (self._settings.max_disk_bytes, self._context.max_file_bytes)
        return key_of("layer", layer.digest, _FACTS, *limits)

    def _read(self, kind: TypeAdapter[T], key: str) -> T | None:
        with suppress(ValidationError):
            return kind.validate_python(self._context.cache.read_json(Kind.CATALOGS, key))
        return None

    def _write(self, key: str, value: object) -> None:
        with suppress(OSError):  # then it is learnt again
            self._context.cache.write_json(Kind.CATALOGS, key, value)

    def _keep(self, contents: Contents, paths: Mapping[str, Path]) -> None:
        for file in contents.files:
            self._files.publish(paths[file.sha256], Kind.FILES, file.sha256)

    def _copy_kept(self, sha256: str, destination: Path) -> bool:
        mark_used(kept := self._files.path(Kind.FILES, sha256))
        with suppress(FileNotFoundError):
            if sha256_of(shutil.copyfile(kept, destination)) == sha256:
                return True
            self._files.remove(Kind.FILES, sha256)
        return False


class _Failure(NamedTuple):
    error: DownloadError
    until: float
    pauses: Iterator[float]


class _SharedJobs:
    """All who want one thing share one job, which outlives them. Its failure is everyone's answer for a while."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        self._failures: LRUCache[Hashable, _Failure] = LRUCache(_MOST_FAILURES)

    async def run(self, key: Hashable, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if (failure := self._failures.get(key)) and time.monotonic() < failure.until:
            raise failure.error.with_traceback(None)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(job())
            self._tasks[key].add_done_callback(partial(self._note_end, key, time.monotonic()))
        result: T = await asyncio.shield(self._tasks[key])
        return result

    async def cancel(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _note_end(self, key: Hashable, began: float, task: asyncio.Task[Any]) -> None:
        del self._tasks[key]
        earlier, now = self._failures.pop(key, None), time.monotonic()
        if not task.cancelled() and isinstance(error := task.exception(), DownloadError):
            pauses = earlier.pauses if earlier else backoff(FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            for_time_lost = _PAUSE_FOR_A_SECOND_LOST * (now - began) if earlier else 0
            self._failures[key] = _Failure(error, now + max(next(pauses), for_time_lost), pauses)
