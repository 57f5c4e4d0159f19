"""The build ids of one suite or rpm repository, kept in the cache and brought up to date with conditional requests."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import TypeAdapter

from symbolizer.cache.disk import DiskCache, Kind, key_of, mark_used
from symbolizer.common.threads import FILES, in_own_thread, in_thread
from symbolizer.packages.downloads import DownloadError, Unobtainable
from symbolizer.packages.mirror import Document, Mirror
from symbolizer.packages.repositories import PackageIndex, RepositoryFile, RepositoryFormat
from symbolizer.sources.archives.notes import read_note, write_note
from symbolizer.sources.archives.pacing import Pace, in_time
from symbolizer.sources.repository.table import LONGEST_INDEX, look_up, write_table

log = logging.getLogger(__name__)
T = TypeVar("T")
Choice = TypeVar("Choice")


@dataclass
class _State:
    document: Document | None = None
    tables: dict[str, str] = field(default_factory=dict)  # by an index's name, its table's key in the cache


_STATE = TypeAdapter(_State)


class Listing:
    """While an index's new version cannot be had, its old table serves."""

    def __init__(self, mirror: Mirror, form: RepositoryFormat, cache: DiskCache, pace: Pace, timeout: float) -> None:
        self.pace = pace
        self._mirror, self._form, self._cache, self._timeout = mirror, form, cache, timeout
        self._key = key_of("repository", mirror.url, repr(form))
        self._state: _State | None = None

    async def packages_with(self, gnu: str) -> list[RepositoryFile]:
        """It sends no request."""
        tables = (await self._loaded()).tables
        found: list[RepositoryFile] = []
        for name, key in list(tables.items()):
            if (packages := await in_thread(FILES, self._look_up, key, gnu)) is None:
                tables.pop(name, None)
                self.pace.start_over()
            found += packages or ()
        return found

    async def refresh(self) -> None:
        """Raises DownloadError, or OSError for our own disk."""
        state = await self._loaded()
        before, earlier = dict(state.tables), state.document
        paths = sorted(self._form.start_paths, key=lambda path: not (earlier and earlier.path == path))
        document = await self._download(paths, lambda path: self._mirror.read(path, earlier))
        try:
            indexes = await in_thread(FILES, self._form.indexes, document.text)
        except ValueError as error:
            raise Unobtainable(f"{document.path} cannot be used: {error}") from None
        failures = {}
        for index in indexes:
            try:
                state.tables[index.name] = await self._table_of(index)
            except DownloadError as error:
                failures[index] = error
        state.document = document
        state.tables = {index.name: state.tables[index.name] for index in indexes if index.name in state.tables}
        if (state.document, state.tables) != (earlier, before):
            await write_note(self._cache, self._key, state)
        for key in set(before.values()) - set(state.tables.values()):
            await in_thread(FILES, self._cache.remove, Kind.CATALOGS, key)
        carried = {index.optional_group for index in indexes if index.name in state.tables}
        for index, failure in failures.items():
            is_left_out = index.optional_group and carried and index.optional_group not in carried
            if not (is_left_out and isinstance(failure, Unobtainable)):
                raise type(failure)(f"{failure}; the mirror may be in the middle of an update")
        self.pace.note_look(has_changed=state.tables != before)

    async def _loaded(self) -> _State:
        if self._state is None:
            saved = await read_note(self._cache, _STATE, self._key)
            self._state = self._state or saved or _State()
        return self._state

    async def _table_of(self, index: PackageIndex) -> str:
        key, is_cancelled = key_of("build ids", index.forms[0].blob.digest), threading.Event()
        if await in_thread(FILES, self._look_up, key, "") is None:
            try:
                await self._download(
                    index.forms, lambda file: self._build(index.name, file, key, is_cancelled), index.name
                )
            finally:
                is_cancelled.set()
        return key

    async def _download(self, choices: Iterable[Choice], get: Callable[[Choice], T], what: str = "") -> T:
        """The first of `choices` that the mirror has."""

        def get_any() -> T:
            absences = []
            for choice in choices:
                try:
                    return get(choice)
                except Unobtainable as error:
                    absences.append(error)
            raise absences[-1]

        return await in_time(in_own_thread(get_any), self._timeout, what or self._form.start_paths[-1])

    def _build(self, name: str, file: RepositoryFile, key: str, is_cancelled: threading.Event) -> None:
        if file.blob.size > LONGEST_INDEX:
            raise DownloadError(f"{file.path} is larger than the limit of {LONGEST_INDEX:,} bytes")
        table, began = self._cache.new_file(), time.monotonic()
        try:
            with self._mirror.open(file.path, file.blob) as index:
                ids, left_out = write_table(table, index, self._form, is_cancelled)
            if not self._cache.publish(table, Kind.CATALOGS, key):
                raise ValueError("its table is larger than cache.max_bytes")
        except ValueError as error:
            raise DownloadError(f"{file.path} cannot be used: {error}") from None
        finally:
            table.unlink(missing_ok=True)
        said = name, self._mirror.name, file.blob.size, time.monotonic() - began, ids
        log.info("Read %s of %s: %d bytes in %.1f s, with %d build ids", *said)
        if left_out:
            log.warning("%s lists %d debug packages without a path, a size or a SHA checksum", name, left_out)

    def _look_up(self, key: str, gnu: str) -> list[RepositoryFile] | None:
        mark_used(path := self._cache.path(Kind.CATALOGS, key))
        if (packages := look_up(path, gnu)) is None:
            self._cache.remove(Kind.CATALOGS, key)
        return packages
