"""A directory of symbol files in any layout, known by their content and watched for changes."""

import asyncio
import logging
import os
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from symbolizer.common.backoff import backoff
from symbolizer.common.events import wait_for
from symbolizer.common.threads import FILES, in_thread
from symbolizer.executables import Defect, ExecutableId, FileFacts, Unusable
from symbolizer.reasons import Reason, SourceUnavailable
from symbolizer.sources.base import Downloads, Findings, Offer, Rejection, Source, SourceContext
from symbolizer.sources.catalog import Catalog, Listing
from symbolizer.sources.hints import NO_HINTS, Hints
from symbolizer.sources.tree import Signature, Tree, signature_of, size_of

log = logging.getLogger(__name__)

# Polls are spaced by what they cost: the timed ones take 0.5% of a core, and those that a search asks for 5%.
SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 2.0, 6.0
_TIMED_SPACING, _DEMANDED_SPACING = 200, 20
_SAVE_EVERY_SECONDS = 30.0
_LONGEST_REREAD_PAUSE_SECONDS = 600.0
_FILES_A_CHILD = 2000
_NOT_ELF = Unusable(Defect.NOT_ELF, "")


class DirectorySource(Source):
    """Finds executables, debug files, dwz files and split DWARF at any depth under `path`."""

    remote = False
    reports_changes = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = os.path.abspath(path)
        self.name = self._root.encode(errors="replace").decode()
        self._suspects: set[str] = set()
        self._unread: dict[str, Signature] = {}
        self._postponed: dict[str, Signature] = {}  # their reader was killed, say
        self._reread_at, self._reread_pauses = 0.0, backoff(SHORTEST_PAUSE_SECONDS, _LONGEST_REREAD_PAUSE_SECONDS)
        self._problem = ""
        self._polled_at = self._poll_cost = self._saved_at = 0.0
        self._unsaved = False

    async def start(self, context: SourceContext) -> None:
        await super().start(context)
        self._tree = Tree(self._root, str(context.cache.directory))
        self._catalog = Catalog(context.cache, self._root)
        self._demanded, self._up_to_date = asyncio.Event(), asyncio.Event()
        self._watcher = asyncio.create_task(self._watch())

    async def close(self) -> None:
        self._watcher.cancel()
        await asyncio.wait([self._watcher])
        await self._save()

    async def find(self, ids: ExecutableId, downloads: Downloads, hints: Hints = NO_HINTS) -> Findings:
        return await self._find(ids)

    async def find_split(self, units: Collection[str], owner: ExecutableId, hints: Hints) -> Findings:
        return await self._find(units)

    async def find_linked(self, crc: str, owner: ExecutableId, hints: Hints) -> Findings:
        return await self._find([crc])

    async def still_holds(self, offer: Offer) -> bool:
        if await in_thread(FILES, signature_of, offer.location) == offer.revision:
            return True
        self._suspects.add(offer.location)
        self._demand_a_poll()
        return False

    async def _find(self, ids: Iterable[str]) -> Findings:
        if self._up_to_date.is_set() and time.monotonic() - self._polled_at > _DEMANDED_SPACING * self._poll_cost:
            self._demand_a_poll()  # a file is often put there just before its program first runs
        await self._up_to_date.wait()
        found = self._catalog.under(ids)
        if self._problem and not found:
            raise SourceUnavailable(self._problem)
        return [self._finding(path, listing) for path, listing in found.items()]

    def _finding(self, path: str, listing: Listing) -> Offer | Rejection:
        content = listing.content
        if not isinstance(content, FileFacts):
            return Rejection(Reason.MALFORMED, f"{path}: {content.detail}", content.defect is Defect.TRUNCATED)
        return Offer(content, path, size_of(listing.signature), revision=listing.signature)

    def _demand_a_poll(self) -> None:
        self._up_to_date.clear()
        self._demanded.set()

    async def _watch(self) -> None:
        await in_thread(FILES, self._catalog.load)
        while True:
            self._demanded.clear()
            try:
                await self._catch_up()
                self._problem = self._tree.problem
            except Exception as error:  # searches wait for this task, so it must outlive any failure
                self._problem = f"cannot read the files in {self.name}: {error}"
            self._polled_at = time.monotonic()
            if self._demanded.is_set():
                continue
            self._up_to_date.set()
            await self._save_now_and_then()
            pause = min(max(SHORTEST_PAUSE_SECONDS, _TIMED_SPACING * self._poll_cost), LONGEST_PAUSE_SECONDS)
            await wait_for(self._demanded, pause)

    async def _catch_up(self) -> None:
        suspects, self._suspects = self._suspects, set()
        self._record(await in_thread(FILES, self._poll, suspects))
        if self._postponed and time.monotonic() >= self._reread_at:
            self._unread, self._postponed = self._postponed | self._unread, {}
            self._reread_at = time.monotonic() + next(self._reread_pauses)
        if len(self._unread) > _FILES_A_CHILD:
            log.info("Reading the ids of %d new files in %s", len(self._unread), self.name)
        while batch := list(self._unread.items())[:_FILES_A_CHILD]:
            contents = await self.context.inspect_all([Path(path) for path, _ in batch])
            self._record(
                (path, Listing.of(seen, content)) for (path, seen), content in zip(batch, contents, strict=True)
            )
            await self._save_now_and_then()

    def _poll(self, suspects: set[str]) -> list[tuple[str, Listing | None]]:
        """Notes the files that a child must read. Returns those that need none: they left, or are no ELF files."""
        began, listings = time.thread_time(), self._catalog.listings
        changes = self._tree.poll(suspects)
        if not self._polled_at:
            changes = dict.fromkeys(listings) | changes  # some may have left while we were not running
        settled: list[tuple[str, Listing | None]] = []
        for path, signature in changes.items():
            if signature is None:
                settled.append((path, None))
            elif path in listings and listings[path].signature == signature:
                continue
            elif _may_be_elf(path):
                self._unread[path] = signature
            else:
                settled.append((path, Listing.of(signature, _NOT_ELF)))
        self._poll_cost = time.thread_time() - began
        return settled

    def _record(self, listings: Iterable[tuple[str, Listing | None]]) -> None:
        touched: set[str] = set()
        for path, listing in listings:
            self._unread.pop(path, None)
            self._postponed.pop(path, None)
            self._unsaved = True
            touched.update(self._catalog.put(path, listing))
            if listing and listing.is_unreadable:
                if os.access(path, os.R_OK):
                    self._postponed[path] = listing.signature
                elif os.path.exists(path):
                    log.warning("Some files in %s cannot be read: check their permissions", self.name)
        if touched and self._polled_at:
            self.context.changed(touched)

    async def _save_now_and_then(self) -> None:
        if not self._saved_at or time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            await self._save()

    async def _save(self) -> None:
        with suppress(OSError):  # then the files are read again after a restart
            await in_thread(FILES, self._catalog.save if self._unsaved else self._catalog.keep)
            self._unsaved = False
        self._saved_at = time.monotonic()


def _may_be_elf(path: str) -> bool:
    """Or a log that grows beside the symbols would cost a child process at every poll."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return True  # the child says what is wrong
