"""Symbols from an object store that `upload` filled, and indexes shared through it."""

import asyncio
import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from symbolizer.common.backoff import backoff
from symbolizer.common.threads import FILES, in_thread
from symbolizer.executables import ExecutableId
from symbolizer.reasons import Reason, SourceUnavailable
from symbolizer.sources.base import Downloads, Findings, NewFile, Offer, Rejection, Source, SourceContext
from symbolizer.sources.hints import NO_HINTS, Hints
from symbolizer.store import layout
from symbolizer.store.client import REQUESTS_AT_A_TIME, Store, for_each
from symbolizer.store.journal import JournalReader, tag_of
from symbolizer.store.marks import Marks
from symbolizer.store.sightings import SharedSightings

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0
_LONGEST_POLL_PAUSE_SECONDS = 15.0
_REMOVAL_CHECK_SECONDS = 5.0  # batches wait for it after a restart, though their index is in the cache
_MOST_IDS_REMEMBERED = 120_000
# More files than this under one id are different programs, such as all that Bazel built. Reading on tells nothing new.
_MOST_FILES_FOR_AN_ID = 128
# When this many of an executable's units are all absent, its split files were not uploaded.
_UNITS_BEFORE_GIVING_UP = 64


def offers_in(findings: Findings) -> list[Offer]:
    return [finding for finding in findings if isinstance(finding, Offer)]


class StoreSource(Source):
    """Indexes that the store holds are always used. Those built here are added to it only with `share_indexes`."""

    holds_indexes = True

    def __init__(
        self,
        url: str,
        options: Mapping[str, str] | None = None,
        *,
        share_indexes: bool = False,
        patient: bool = False,
        marks_use: bool = False,
    ) -> None:
        """Raises ValueError for a bad URL or option. `patient` retries and waits longer, as a one-off job should.

        `marks_use` tells `store prune` which files are in use, as a service that runs for months should.
        """
        self.store = Store(url, options, patient=patient)
        self.name = self.store.url
        self.takes_indexes = share_indexes
        self._marks = Marks(self.store) if marks_use else None
        self._sightings = SharedSightings(self.store)
        self._asked: dict[str, str] = {}  # ids by their tags in the journal, the longest unasked first

    async def start(self, context: SourceContext) -> None:
        await super().start(context)
        self.reports_changes = True
        self._tasks = [asyncio.create_task(self._follow_journal())]
        if self._marks:
            self._tasks.append(asyncio.create_task(self._marks.record_period()))

    async def close(self) -> None:
        if self._marks:
            await self._marks.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    def understood(self, ids: ExecutableId) -> ExecutableId:
        return ids if layout.id_prefixes(ids) else ExecutableId()

    async def find(self, ids: ExecutableId, downloads: Downloads | None = None, hints: Hints = NO_HINTS) -> Findings:
        self._watch(ids)
        prefixes = layout.id_prefixes(ids)
        listings = dict(zip(prefixes, await for_each(prefixes, self._list), strict=True))
        found = await self._read_records({sha256: key for one in listings.values() for sha256, key in one.items()})
        vouched = listings.get(layout.ran_prefix(ids.htlhash), {})
        return [replace(one, is_vouched_for=one.sha256 in vouched) if isinstance(one, Offer) else one for one in found]

    async def find_split(self, units: Collection[str], owner: ExecutableId, hints: Hints = NO_HINTS) -> Findings:
        self._watch(units)
        wanted, asked = dict.fromkeys(units), 0
        found: list[Offer | Rejection] = []
        seen: set[str] = set()
        while wanted and (found or asked < _UNITS_BEFORE_GIVING_UP):
            # One unit first: if it is in a .dwp file, so are the others.
            wave = tuple(islice(wanted, REQUESTS_AT_A_TIME if asked else 1))
            asked += len(wave)
            listings = await for_each(layout.unit_prefixes(wave), self._list)
            digests = {sha256 for listing in listings for sha256 in listing} - seen
            seen |= digests
            findings = await self._read_records({sha256: layout.split_key(sha256) for sha256 in sorted(digests)})
            found += findings
            held = (unit for offer in findings if isinstance(offer, Offer) for unit in offer.facts.split_units)
            for unit in (*wave, *held):
                wanted.pop(unit, None)
        return found

    async def find_linked(self, crc: str, owner: ExecutableId | None = None, hints: Hints = NO_HINTS) -> Findings:
        self._watch([crc])
        return await self._read_records(await self._list(layout.crc_prefix(crc)))

    async def fetch(self, offer: Offer, new_file: NewFile) -> Path:
        path, key = new_file(), layout.file_key(offer.sha256)
        if not await self.store.download(key, path, offer.size):
            raise SourceUnavailable(f"{key} has a record but is gone: upload it again", retry_at_once=False)
        return path

    async def was_removed(self, record: str) -> bool:
        try:
            async with asyncio.timeout(_REMOVAL_CHECK_SECONDS):
                if await self.store.head(record):
                    return False
        except TimeoutError:
            raise SourceUnavailable("timed out", retry_at_once=False) from None
        directory = self.store.directory  # an empty one is a volume that is not mounted yet
        return directory is None or await in_thread(FILES, (directory / "v1").is_dir)

    def mark_used(self, records: Collection[str]) -> None:
        if self._marks:
            self._marks.soon(record.rpartition("/")[2] for record in records)

    async def fetch_index(self, key: str, destination: Path) -> bool:
        return await self.store.download(layout.index_key(key), destination, self.context.max_file_bytes)

    async def publish_index(self, key: str, index: Path) -> None:
        await self.store.write(layout.index_key(key), index)

    async def read_sightings(self) -> list[bytes]:
        return await self._sightings.read()

    async def write_sightings(self, snapshot: bytes) -> None:
        await self._sightings.write(snapshot)

    def _watch(self, ids: Iterable[str]) -> None:
        """A plain dict, since cachetools' LRUCache takes far more memory."""
        for id_ in filter(None, ids):
            self._asked.pop(tag := tag_of(id_), None)
            self._asked[tag] = id_
        if len(self._asked) > _MOST_IDS_REMEMBERED:
            self._asked = dict(islice(self._asked.items(), len(self._asked) - _MOST_IDS_REMEMBERED * 9 // 10, None))

    async def _follow_journal(self) -> None:
        reader, pauses = JournalReader(self.store), backoff(POLL_SECONDS, _LONGEST_POLL_PAUSE_SECONDS)
        while True:
            try:
                changes = await reader.poll()
            except SourceUnavailable as error:
                if self.reports_changes:
                    log.info("The journal of %s cannot be read, so uploads are noticed late: %s", self.name, error)
                self.reports_changes = False
                await asyncio.sleep(next(pauses))
                continue
            self.reports_changes, pauses = True, backoff(POLL_SECONDS, _LONGEST_POLL_PAUSE_SECONDS)
            if changes:
                ids = {self._asked[tag] for change in changes for tag in change.tags if tag in self._asked}
                self.context.changed(ids | {change.sha256 for change in changes})
            await asyncio.sleep(POLL_SECONDS)

    async def _list(self, prefix: str) -> dict[str, str]:
        """The keys just below a prefix, by the digest that each ends in."""
        keys = {}
        async for key, size in self.store.list(prefix):
            sha256 = key.removeprefix(f"{prefix}/")
            if layout.SHA256.fullmatch(sha256) and size <= layout.MAX_RECORD_BYTES:
                keys[sha256] = key
                if len(keys) == _MOST_FILES_FOR_AN_ID:
                    break
        return keys

    async def _read_records(self, keys: Mapping[str, str]) -> Findings:
        findings = await for_each(keys, lambda sha256: self._read_record(sha256, keys[sha256]))
        return [finding for finding in findings if finding]

    async def _read_record(self, sha256: str, key: str) -> Offer | Rejection | None:
        if (text := await self.store.read(key)) is None:
            return None
        if (record := layout.parse_record(text)) is None:
            return Rejection(Reason.MALFORMED, f"{key} is not a valid record: upload its file again")
        if (facts := record.facts()) is None:
            return None
        location = f"{layout.file_key(sha256)} ({record.name})" if record.name else layout.file_key(sha256)
        return Offer(
            facts, location, record.size, sha256, needs_split=record.needs_units, record=key, origin=record.supplied_by
        )
