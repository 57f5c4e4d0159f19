"""One layer's way in: from a registry to its ELF files on disk, within limits, and from there to a store."""

import logging
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from symbolizer.common.threads import in_own_thread
from symbolizer.executables import Defect, FileFacts, Unusable
from symbolizer.packages.downloads import Blob, DownloadError, unpack_download
from symbolizer.packages.images import open_layer
from symbolizer.packages.references import Reference
from symbolizer.packages.registry import Access, Repository
from symbolizer.packages.streams import Metered, Stream, UnpacksTooFar
from symbolizer.packages.unpack import ELF_MAGIC, Copy, Problem, ScratchFull, Unpacker
from symbolizer.reasons import Reason, SourceUnavailable
from symbolizer.sources.base import SourceContext
from symbolizer.store import layout
from symbolizer.store.client import Store, for_each
from symbolizer.store.inventory import Renewals
from symbolizer.store.layers import held_files, record_layers
from symbolizer.store.writer import put_file

log = logging.getLogger(__name__)

MOST_FILES_IN_A_LAYER = 20_000
_LONGEST_TEXT = 300


class Origin(NamedTuple):
    image: Reference
    layer: Blob


@dataclass(frozen=True, slots=True)
class ElfFile:
    path: str  # inside the layer, for people only
    sha256: str
    size: int
    facts: FileFacts


@dataclass(frozen=True)
class Contents:
    files: tuple[ElfFile, ...] = ()
    left_out: str = ""  # why the layer may hold more than `files`
    reason: Reason = Reason.TOO_LARGE


async def pull(
    origin: Origin, access: Access, context: SourceContext, scratch: Path, room: int
) -> tuple[Contents, dict[str, Path]]:
    """What the layer holds, and by SHA-256 where each file lies in `scratch`. Raises DownloadError or OSError."""
    unpacker, is_cancelled = _BoundedUnpacker(scratch, context.max_file_bytes, room), threading.Event()

    def stop_if_cancelled(_: int) -> None:
        if is_cancelled.is_set():
            raise DownloadError("the pull was cancelled")

    repository, began = Repository(origin.image, access), time.monotonic()  # new each time, and so is its login

    def read() -> list[Copy | Problem]:
        with open_layer(repository, origin.layer) as download:
            return unpack_download(download, unpacker, "", stop_if_cancelled)

    try:
        found = await in_own_thread(read)
    except ScratchFull as error:
        raise error.__cause__ or error from None
    finally:
        is_cancelled.set()
    copies = list({item.sha256: item for item in found if isinstance(item, Copy)}.values())
    inspected = await context.inspect_all([copy.path for copy in copies])
    if failed := [facts for facts in inspected if isinstance(facts, Unusable) and facts.defect is Defect.UNREADABLE]:
        raise DownloadError(f"the files of its layer {origin.layer.digest} were not read: {failed[0].detail}")
    files = tuple(
        ElfFile(_shown(copy.label), copy.sha256, copy.size, facts)
        for copy, facts in zip(copies, inspected, strict=True)
        if isinstance(facts, FileFacts) and layout.record_keys(copy.sha256, facts)  # or nothing could find it
    )
    said = origin.layer.digest[:19], origin.image, origin.layer.size, time.monotonic() - began, len(files)
    log.info("Pulled the layer %s of %s: %d bytes in %.1f s, with %d ELF files", *said)
    paths = {copy.sha256: copy.path for copy in copies}
    if problem := next((item for item in found if isinstance(item, Problem)), None):
        what = f"{_shown(problem.label) or 'all'} of its layer {origin.layer.digest[:19]}"
        reason = Reason.TOO_LARGE if unpacker.met_a_limit else Reason.MALFORMED
        return Contents(files, f"{what} is left out: {_shown(problem.detail)}", reason), paths
    return Contents(files), paths


class _BoundedUnpacker(Unpacker):
    """A file that would take the scratch directory past `room` is left out, and smaller ones may still follow."""

    def __init__(self, scratch: Path, max_file_bytes: int, room: int) -> None:
        super().__init__(scratch, max_file_bytes)
        self.met_a_limit = False
        self._room, self._left, self._count = room, room, 0
        self._archives: dict[Path, int] = {}  # such as jars, which are deleted once they have been read

    def save(self, stream: Stream, limit: int) -> tuple[Path, str, int] | None:
        self._count += 1
        if self._count > MOST_FILES_IN_A_LAYER:
            self.met_a_limit = True
            raise UnpacksTooFar(f"it has more than {MOST_FILES_IN_A_LAYER:,} ELF files and archives")
        self._archives = {path: size for path, size in self._archives.items() if path.exists()}
        left = self._left - sum(self._archives.values())

        def spend(size: int) -> None:
            nonlocal left
            if (left := left - size) < 0:
                self.met_a_limit = True
                raise ValueError(f"the layer's files need over {self._room:,} bytes, a quarter of max_disk_bytes")

        if (saved := super().save(Metered(stream, spend), limit)) is None:
            self.met_a_limit = True
            return None
        path, _, size = saved
        with path.open("rb") as file:
            if file.read(len(ELF_MAGIC)) == ELF_MAGIC:
                self._left -= size
            else:
                self._archives[path] = size
        return saved


class StoreCopies:
    """Pulled layers, shared through a store. The registry has them too, so a failure here only costs a pull."""

    def __init__(self, store: Store, split_units_needed: Callable[[Path], Awaitable[tuple[str, ...]]]) -> None:
        self.store, self.split_units_needed = store, split_units_needed
        self._renewals = Renewals(store)

    async def contents(self, layer: Blob) -> Contents | None:
        try:
            held = await held_files(self.store, layer.digest)
        except SourceUnavailable as error:
            log.warning("The store %s cannot say which layers it holds: %s", self.store.url, error)
            return None
        await self._renewals.renew(file.sha256 for file in held or ())
        files = ((file, facts) for file in held or () if (facts := file.record.facts()))
        listed = tuple(ElfFile(_shown(file.path), file.sha256, file.record.size, facts) for file, facts in files)
        return None if held is None else Contents(listed)

    async def download(self, sha256: str, size: int, destination: Path) -> bool:
        try:
            return await self.store.download(layout.file_key(sha256), destination, size)
        except SourceUnavailable:
            return False

    async def add(self, layer: Blob, contents: Contents, paths: Mapping[str, Path]) -> None:
        async def put(file: ElfFile) -> tuple[str, layout.Record]:
            units = await self.split_units_needed(paths[file.sha256]) if file.facts.is_split else ()
            if not await put_file(self.store, paths[file.sha256], file.path, file.sha256, file.size, file.facts, units):
                await self._renewals.renew([file.sha256])
            return file.sha256, layout.Record.of(file.path.rpartition("/")[2], file.size, file.facts, units)

        try:
            records = dict(await for_each(contents.files, put))
            if not contents.left_out:
                listed = [(file.path, file.sha256) for file in contents.files]
                await record_layers(self.store, {layer.digest: listed}, records)
        except SourceUnavailable as error:
            log.warning("A pulled layer was not copied to the store %s: %s", self.store.url, error)


def _shown(text: str) -> str:
    return text.removeprefix("!")[-_LONGEST_TEXT:].encode(errors="replace").decode()
