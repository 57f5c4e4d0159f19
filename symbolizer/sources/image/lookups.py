"""What each image's name stands for. Requests are few, since registries count them against the nodes' pulls."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from cachetools import LRUCache
from pydantic import TypeAdapter

from symbolizer.cache.disk import DiskCache, Kind, key_of
from symbolizer.common.threads import in_own_thread
from symbolizer.packages.downloads import DownloadError, Unobtainable
from symbolizer.packages.images import Manifests, Variant, read_variants
from symbolizer.packages.references import Reference
from symbolizer.packages.registry import Access, Refused, Repository
from symbolizer.sources.archives.notes import read_note, write_note
from symbolizer.sources.archives.pacing import Pace, SharedJobs, in_time
from symbolizer.sources.archives.source import PullSettings
from symbolizer.sources.base import SourceContext
from symbolizer.store.layers import StoredManifests

log = logging.getLogger(__name__)

_AT_ONCE_FROM_A_REGISTRY = 8
_MOST_VARIANTS_OF_A_TAG = 16
_MOST_IMAGES, _MOST_WAITING_IDS = 2_000, 1_000
_SHORTEST_PAUSE_SECONDS = 1.0
_VARIANTS = TypeAdapter(list[Variant])


@dataclass(eq=False)
class _Name:
    repository: Repository  # it keeps the token, so that another look is a single request
    pace: Pace
    answer: list[Variant] | Unobtainable | None = None
    waiting: set[str] = field(default_factory=set)  # the ids of executables that another answer might help


class ImageLookups:
    """An executable that got an old answer or a refusal is announced as changed once the answer is another."""

    def __init__(
        self, access: Access, platforms: Sequence[str], settings: PullSettings, context: SourceContext, jobs: SharedJobs
    ) -> None:
        self._access, self._platforms, self._settings = access, platforms, settings
        self._context, self._jobs = context, jobs
        self._names: LRUCache[Reference, _Name] = LRUCache(_MOST_IMAGES)
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_AT_ONCE_FROM_A_REGISTRY))

    async def known_variants(self, image: Reference) -> list[Variant]:
        """For a tag, also what it stood for before: containers outlive a tag's move."""
        return await read_note(self._context.cache, _VARIANTS, self._key(image)) or []

    async def current_variants(self, image: Reference, for_ids: Collection[str]) -> list[Variant]:
        """Raises DownloadError."""
        if not (name := self._names.get(image)):
            name = self._names[image] = _Name(Repository(image, self._access), Pace(self._context.retry_missing))
        if not (is_old := name.pace.seconds_left > 0):
            await self._look(name)
        if (is_old or isinstance(name.answer, Refused)) and len(name.waiting) < _MOST_WAITING_IDS:
            name.waiting.update(for_ids)
            self._jobs.start((name, "again"), partial(self._look_again, name))
        if isinstance(name.answer, Unobtainable):
            raise name.answer.with_traceback(None)
        return name.answer or []

    async def _look_again(self, name: _Name) -> None:
        while name.waiting:
            await asyncio.sleep(max(name.pace.seconds_left, _SHORTEST_PAUSE_SECONDS))
            if name.waiting and not name.pace.seconds_left:
                try:
                    await self._look(name)
                except DownloadError:
                    name.waiting.clear()  # they are asked for again when their miss expires

    async def _look(self, name: _Name) -> None:
        await self._jobs.run(name, partial(self._update, name))

    async def _update(self, name: _Name) -> None:
        before = name.answer
        try:
            name.answer = await self._read(name.repository)
        except Unobtainable as error:
            name.answer = error
        name.pace.note_look(has_changed := str(name.answer) != str(before))
        if has_changed and isinstance(name.answer, Refused):
            log.warning("The image %s cannot be pulled: %s", name.repository.reference, name.answer)
        if has_changed and name.waiting:
            self._context.changed(name.waiting.copy())
        if name.pace.is_slowest or not isinstance(name.answer, Refused):  # credentials may be renewed at any time
            name.waiting.clear()

    async def _read(self, repository: Repository) -> list[Variant]:
        image, platforms, copies = repository.reference, self._platforms, self._settings.copies
        loop, stored = asyncio.get_running_loop(), None
        if copies:
            stored = StoredManifests(copies.store, lambda work: asyncio.run_coroutine_threadsafe(work, loop).result())
        reading = partial(read_variants, repository, platforms, _CachedManifests(self._context.cache, stored))
        async with self._slots[image.host]:
            variants = await in_time(in_own_thread(reading), self._settings.timeout, "its manifest")
        variants.sort(key=lambda variant: [not variant.platform.startswith(wanted) for wanted in platforms])
        known = list(dict.fromkeys(variants + await self.known_variants(image)))
        await write_note(self._context.cache, self._key(image), known[: max(len(variants), _MOST_VARIANTS_OF_A_TAG)])
        return variants

    def _key(self, image: Reference) -> str:
        return key_of("image", image, self._platforms)


class _CachedManifests:
    """In the cache, and behind that in the store of `copy_to`."""

    def __init__(self, cache: DiskCache, stored: Manifests | None) -> None:
        self._cache, self._stored = cache, stored

    def get(self, digest: str) -> bytes:
        if isinstance(text := self._cache.read_json(Kind.CATALOGS, key_of("manifest", digest)), str):
            return text.encode()
        return self._stored.get(digest) if self._stored else b""

    def put(self, digest: str, text: bytes) -> None:
        with suppress(OSError):
            self._cache.write_json(Kind.CATALOGS, key_of("manifest", digest), text.decode())
        if self._stored:
            self._stored.put(digest, text)
