"""The base of the sources that pull archives. It remembers what each holds and keeps the files, so it is pulled once.

The lists are small, and lie in the main cache. The files have a cache of their own, so that they evict no index.
"""

import dataclasses
import shutil
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from cachetools import LRUCache
from pydantic import TypeAdapter

from symbolizer.cache.disk import DiskCache, Kind, key_of, mark_used, sha256_of
from symbolizer.common.threads import FILES, TRANSFERS, in_thread
from symbolizer.executables import FileFacts
from symbolizer.packages.downloads import Blob, DownloadError, Unobtainable
from symbolizer.reasons import SourceUnavailable
from symbolizer.sources.archives.contents import Archive, Contents, ElfFile
from symbolizer.sources.archives.copies import StoreCopies
from symbolizer.sources.archives.notes import read_note, write_note
from symbolizer.sources.archives.pacing import SharedJobs
from symbolizer.sources.archives.pulling import Puller
from symbolizer.sources.base import NewFile, Offer, PartlyAnswered, Source, SourceContext
from symbolizer.store.origin import Origin

_STALLED_AFTER_SECONDS = 30.0
_MOST_FILES_IN_MEMORY = 50_000
_CONTENTS = TypeAdapter(Contents)
_FACTS = [field.name for field in dataclasses.fields(FileFacts)]


@dataclass(frozen=True, kw_only=True)
class PullSettings:
    max_archive_bytes: int
    max_disk_bytes: int  # half of it keeps files, and the pulls under way share the other half
    timeout: float
    copies: StoreCopies | None = None


@dataclass(frozen=True, kw_only=True)
class _ArchiveOffer(Offer):
    archive: Archive
    file: ElfFile


def passing_failure(why: object, offers: Iterable[Offer] = ()) -> PartlyAnswered:
    """One failing archive or server must not shut the source for the others, so a failure is a partial answer."""
    failure = SourceUnavailable(str(why), retry_at_once=False, is_refusal=isinstance(why, Unobtainable))
    return PartlyAnswered(failure, list(offers))


class ArchiveSource(Source):
    origin: ClassVar[Origin]
    folder: ClassVar[str]  # in the cache directory, for the files
    size_limit: ClassVar[str]  # what an operator calls `max_archive_bytes`

    def __init__(self, settings: PullSettings) -> None:
        self.settings, self.jobs = settings, SharedJobs()
        self._copies = settings.copies
        self._contents: LRUCache[str, Contents] = LRUCache(_MOST_FILES_IN_MEMORY, lambda held: len(held.files) + 1)

    async def start(self, context: SourceContext) -> None:
        await super().start(context)
        half = self.settings.max_disk_bytes // 2
        self._files = DiskCache(context.cache.directory / self.folder, half)
        self._puller = Puller(context, half, self.settings.timeout)
        await in_thread(FILES, self._files.open)
        if self._copies and self._copies.marks_use:
            self.jobs.start("marks", self._copies.marks.record_period)

    async def close(self) -> None:
        await self.jobs.cancel()
        if self._copies:
            await self._copies.marks.close()
        await in_thread(FILES, self._files.close)

    def mark_used(self, records: Collection[str]) -> None:
        if self._copies and self._copies.marks_use:
            self._copies.marks.soon(records)

    async def fetch(self, offer: Offer, new_file: NewFile) -> Path:
        """A file that has left the cache comes from the store, or else its archive is pulled again."""
        assert isinstance(offer, _ArchiveOffer)
        path, sha256 = new_file(), offer.sha256
        if await in_thread(TRANSFERS, self._copy_kept, sha256, path):
            return path
        is_downloaded = self._copies and await self._copies.download(offer.file, path)
        if is_downloaded and await in_thread(TRANSFERS, sha256_of, path) == sha256:
            return path
        pull = partial(self._pull_unless, offer.archive, partial(self._kept, sha256))
        try:
            await self.jobs.run((offer.archive, sha256), pull)
        except DownloadError as error:
            raise passing_failure(error) from None
        if not await in_thread(TRANSFERS, self._copy_kept, sha256, path):
            raise passing_failure("it left the cache before it was used: raise max_disk_bytes")
        await self._publish(offer.file)
        return path

    async def take(self, found: Iterable[tuple[Archive, ElfFile]]) -> list[Offer]:
        """The offers of files that may name an executable. `copy_to` publishes these under their ids."""
        offers: list[Offer] = []
        for archive, file in found:
            await self._publish(file)
            location, record = f"{archive.home}!{file.path}", file.sha256 if self._copies else ""
            fields = file.facts, location, file.size, file.sha256
            offers.append(_ArchiveOffer(*fields, record=record, origin=self.origin, archive=archive, file=file))
        return offers

    async def known_contents(self, archive: Blob) -> Contents | None:
        if contents := self._contents.get(archive.digest):
            return contents
        for is_whole in (True, False):
            if contents := await read_note(self.context.cache, _CONTENTS, self._key(archive, is_whole)):
                self._contents[archive.digest] = contents
                return contents
        return None

    async def contents(self, archive: Archive) -> Contents:
        """Raises DownloadError, or OSError for our own disk."""
        if (size := archive.blob.size) > (limit := self.settings.max_archive_bytes):
            return Contents(left_out=f"{archive.what} has {size:,} bytes, which is over {self.size_limit} ({limit:,})")
        return await self.jobs.run(archive, partial(self._learn, archive))

    async def _learn(self, archive: Archive) -> Contents:
        blob = archive.blob
        if self._copies and not await self.known_contents(blob) and (held := await self._copies.contents(blob)):
            await self._remember(blob, held)
        await self._pull_unless(archive, partial(self.known_contents, blob))
        return await self.known_contents(blob) or await self._learn(archive)

    async def _pull_unless(self, archive: Archive, is_done: Callable[[], Awaitable[object]]) -> None:
        """The lock is the digest's, so it also holds back pulls under other names and by other processes."""
        async with self._files.build_lock(key_of(archive.blob.digest), _STALLED_AFTER_SECONDS, lambda: None):
            if await is_done():
                return
            scratch = self._files.new_file()
            await in_thread(FILES, scratch.mkdir)
            try:
                async with self._puller.pull(archive, scratch) as (contents, paths):
                    if self._copies:
                        await self._copies.add(archive.blob, contents, paths, self.origin)
                    for file in contents.files:
                        await in_thread(TRANSFERS, self._files.publish, paths[file.sha256], Kind.FILES, file.sha256)
                await self._remember(archive.blob, contents)
            finally:
                await in_thread(FILES, partial(shutil.rmtree, scratch, ignore_errors=True))

    async def _publish(self, file: ElfFile) -> None:
        if self._copies:
            await self._copies.publish(file, await self._kept(file.sha256))

    async def _remember(self, archive: Blob, contents: Contents) -> None:
        await write_note(self.context.cache, self._key(archive, not contents.left_out), contents)
        self._contents[archive.digest] = contents

    def _key(self, archive: Blob, is_whole: bool) -> str:
        """An archive that was read only in part is read again once a limit has changed."""
        limits = () if is_whole else (self.settings.max_disk_bytes, self.context.max_file_bytes)
        return key_of("archive", archive.digest, _FACTS, *limits)

    async def _kept(self, sha256: str) -> Path | None:
        path = self._files.path(Kind.FILES, sha256)
        return path if await in_thread(FILES, path.exists) else None

    def _copy_kept(self, sha256: str, destination: Path) -> bool:
        mark_used(kept := self._files.path(Kind.FILES, sha256))
        with suppress(FileNotFoundError):
            if sha256_of(shutil.copyfile(kept, destination)) == sha256:
                return True
            self._files.remove(Kind.FILES, sha256)
        return False
