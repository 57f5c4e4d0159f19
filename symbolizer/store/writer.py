"""Adds files to a store and removes them, in an order that leaves no record without its file."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from symbolizer.executables import ExecutableId, FileFacts, Role
from symbolizer.reasons import Quality, SourceUnavailable
from symbolizer.store import journal, layout
from symbolizer.store.client import Store, for_each
from symbolizer.store.marks import Marks
from symbolizer.store.origin import Origin

log = logging.getLogger(__name__)


class Put(NamedTuple):
    record: layout.Record
    is_new: bool  # false if the store had the content already


class StoreWriter:
    """A file that is offered again is marked as in use, and repaired. Every coroutine may raise SourceUnavailable."""

    def __init__(
        self,
        store: Store,
        origin: Origin,
        split_units_needed: Callable[[Path], Awaitable[tuple[str, ...]]],
        warn: Callable[[str], object] = log.warning,
    ) -> None:
        self.store, self.marks = store, Marks(store, warn)
        self._origin, self._split_units_needed, self._warn = origin, split_units_needed, warn
        self._one_child = asyncio.Lock()  # reading the split units takes as much memory as the file's DWARF

    async def put(self, path: Path, name: str, sha256: str, size: int, facts: FileFacts) -> Put:
        """The content and its records. `name` is for people."""
        put = await self.put_content(path, name, sha256, size, facts)
        await self._write_records(sha256, put.record, is_news=put.is_new)
        return put

    async def put_content(self, path: Path, name: str, sha256: str, size: int, facts: FileFacts) -> Put:
        """The content alone, which no id leads to until `put_record`."""
        async with self._one_child:
            units = await self._split_units_needed(path) if facts.is_split else ()
        if is_new := not await self._holds(sha256, size):
            await self.store.write(layout.file_key(sha256), path)
        name = name.rpartition("!")[2].rpartition("/")[2].encode(errors="replace")[:255].decode(errors="ignore")
        return Put(layout.Record.of(name, size, facts, units), is_new)

    async def put_record(self, sha256: str, record: layout.Record) -> bool:
        """False, and nothing is written, if the content is gone."""
        if is_held := await self._holds(sha256, record.size):
            await self._write_records(sha256, record, is_news=False)
        return is_held

    async def _holds(self, sha256: str, size: int) -> bool:
        if await self.store.size(layout.file_key(sha256)) != size:
            return False
        await self.marks.confirm([sha256])
        return await self.store.size(layout.file_key(sha256)) == size

    async def _write_records(self, sha256: str, record: layout.Record, is_news: bool) -> None:
        """Each is looked for even when the content was there: an earlier upload may have died between the two."""
        facts = record.facts()
        texts = {key: await self.store.read(key) for key in (layout.record_keys(sha256, facts) if facts else ())}
        stored = {key: found for key, text in texts.items() if (found := layout.parse_record(text or b""))}
        name = next((found.name for found in stored.values() if found.name), record.name)
        origin = max([self._origin, *(found.supplied_by for found in stored.values())])
        record = record.with_origin(origin).model_copy(update={"name": name})
        text = record.model_dump_json().encode()
        if missing := [key for key in texts if key not in stored]:
            await for_each(_unit_keys(sha256, record), lambda key: self.store.write(key, b""))
        for key in missing:
            # The operator may be writing the same record at this moment, and its origin must not be lowered.
            write = self.store.create if texts[key] is None and origin < Origin.OPERATOR else self.store.write
            await write(key, text)
        updated = [await self._update(key, text) for key in stored if _lacks(stored[key], record)]
        if not (is_news or missing or any(updated)):
            return
        try:
            await journal.append(self.store, "added", sha256, _ids(record))
        except SourceUnavailable as error:
            log.warning("Running stages will notice the upload late, since the journal cannot be written: %s", error)

    async def _update(self, key: str, text: bytes) -> bool:
        """The old record still serves, and credentials that cannot overwrite must still upload."""
        try:
            await self.store.write(key, text)
        except SourceUnavailable as error:
            self._warn(f"The record {key} could not be brought up to date: {error}")
            return False
        return True


async def remove_file(store: Store, sha256: str, record: layout.Record) -> None:
    """Running stages stop using the file within seconds. Raises SourceUnavailable."""
    facts = record.facts() or FileFacts(
        ExecutableId(record.gnu, record.go, record.htlhash), Role.DEBUG, Quality.NOTHING
    )
    await for_each([*_unit_keys(sha256, record), *layout.record_keys(sha256, facts)], store.delete)
    await store.delete(layout.file_key(sha256))
    await journal.append(store, "removed", sha256, _ids(record))


def _ids(record: layout.Record) -> list[str]:
    return [record.gnu, record.go, record.htlhash, layout.spell_crc(record.crc), *record.holds_units]


def _lacks(stored: layout.Record, record: layout.Record) -> bool:
    """Whether it has a lower origin, or comes from an earlier release that did not know one of the facts."""
    known = stored.model_dump(exclude_defaults=True).keys() | {"name", "origin"}
    return stored.supplied_by < record.supplied_by or not record.model_dump(exclude_defaults=True).keys() <= known


def _unit_keys(sha256: str, record: layout.Record) -> list[str]:
    return [f"{prefix}/{sha256}" for prefix in layout.unit_prefixes(record.holds_units)]
