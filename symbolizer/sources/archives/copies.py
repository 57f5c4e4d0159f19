"""`copy_to`: pulled archives, shared through a store. Their server has them too, so a failure only costs a pull."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from cachetools import TTLCache

from symbolizer.packages.downloads import Blob
from symbolizer.reasons import SourceUnavailable
from symbolizer.sources.archives.contents import Contents, ElfFile, shown
from symbolizer.store import layout
from symbolizer.store.client import for_each
from symbolizer.store.layers import held_files, record_layers
from symbolizer.store.origin import Origin
from symbolizer.store.writer import StoreWriter

log = logging.getLogger(__name__)

_MOST_REMEMBERED, _PUBLISHED_FOR_SECONDS = 50_000, 3600


class StoreCopies:
    def __init__(self, writer: StoreWriter, marks_use: bool) -> None:
        """`marks_use` is for a running stage, which tells `store prune` what it uses."""
        self.store, self.marks, self.marks_use = writer.store, writer.marks, marks_use
        self._writer = writer
        self._published: TTLCache[str, None] = TTLCache(_MOST_REMEMBERED, _PUBLISHED_FOR_SECONDS)

    async def contents(self, archive: Blob) -> Contents | None:
        with self._warning("cannot say which archives it holds"):
            if (held := await held_files(self.store, archive.digest)) is not None:
                return Contents(
                    tuple(
                        ElfFile(shown(file.path), file.sha256, file.record.size, facts, file.record.needs_units)
                        for file in held
                        if (facts := file.record.facts())
                    )
                )
        return None

    async def download(self, file: ElfFile, destination: Path) -> bool:
        with suppress(SourceUnavailable):
            return await self.store.download(layout.file_key(file.sha256), destination, file.size)
        return False

    async def add(self, archive: Blob, contents: Contents, paths: Mapping[str, Path], origin: Origin) -> None:
        """Anyone may put any file in an image, so no id leads to such a file until it is published."""
        write = self._writer.put if origin is Origin.OPERATOR else self._writer.put_content

        async def put(file: ElfFile) -> tuple[str, layout.Record]:
            return file.sha256, (await write(paths[file.sha256], file.path, file.sha256, file.size, file.facts)).record

        with self._warning("did not take the files of a pulled archive"):
            records = dict(await for_each(contents.files, put))
            if not contents.left_out:
                listed = [(file.path, file.sha256) for file in contents.files]
                await record_layers(self.store, {archive.digest: listed}, records)

    async def publish(self, file: ElfFile, kept: Path | None) -> None:
        """Lets the file be found by its ids. `kept` is our own copy, if we have one."""
        if file.sha256 in self._published:
            return
        with self._warning("did not take a file that is in use"), suppress(FileNotFoundError):
            if kept:
                await self._writer.put(kept, file.path, file.sha256, file.size, file.facts)
            elif file.needs_units or not file.facts.is_split:
                record = layout.Record.of(file.path.rpartition("/")[2], file.size, file.facts, file.needs_units)
                await self._writer.put_record(file.sha256, record)
            self._published[file.sha256] = None

    async def vouch(self, file: ElfFile, htlhash: str) -> None:
        """Notes that the file was taken from an image that holds the program with this htlhash."""
        key = f"{layout.ran_prefix(htlhash)}/{file.sha256}"
        if file.facts.ids.htlhash == htlhash or key in self._published or file.sha256 not in self._published:
            return
        with self._warning("did not take a file that is in use"):
            record = layout.Record.of(file.path.rpartition("/")[2], file.size, file.facts, file.needs_units)
            await self.store.create(key, record.with_origin(Origin.IMAGE).model_dump_json().encode())
            self._published[key] = None

    @contextmanager
    def _warning(self, what: str) -> Iterator[None]:
        try:
            yield
        except SourceUnavailable as error:
            log.warning("The store %s %s: %s", self.store.url, what, error)
