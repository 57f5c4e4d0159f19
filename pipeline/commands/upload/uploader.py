"""Inspects ELF files in a child, and puts those that can be found by an id in a store."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from symbolizer.acquire.jobs import inspect_files
from symbolizer.executables import Defect, FileFacts, Role, Unusable
from symbolizer.packages.unpack import Copy, Problem, Skipped
from symbolizer.store import layout
from symbolizer.store.client import for_each
from symbolizer.store.layers import held_files
from symbolizer.store.writer import StoreWriter

_BATCH_FILES = 256
_BATCH_BYTES = 512 << 20
_NO_ID = "it has no build id to find it by: link with -Wl,--build-id"


@dataclass(frozen=True)
class Stored:
    label: str
    sha256: str
    size: int
    facts: FileFacts
    needs_units: tuple[str, ...]
    is_new: bool  # false if the store had it already

    @property
    def is_program(self) -> bool:
        return self.facts.role in (Role.EXECUTABLE, Role.DEBUG)


def in_batches(found: Iterable[Copy | Problem]) -> Iterator[list[Copy | Problem]]:
    """Many files share one inspecting child, while few lie on the scratch disk at a time."""
    batch: list[Copy | Problem] = []
    size = 0
    for item in found:
        batch.append(item)
        size += item.size if isinstance(item, Copy) else 0
        if len(batch) >= _BATCH_FILES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Uploader:
    def __init__(self, writer: StoreWriter) -> None:
        self._writer = writer
        self._seen: set[str] = set()
        # By digest, the files that need not be read again: those in the store, and as None those of no use there.
        self.settled: dict[str, layout.Record | None] = {}

    async def upload(self, batch: Sequence[Copy | Problem]) -> list[Stored | Problem | Skipped]:
        """Removes the copies. Leaves out files met before. Raises SourceUnavailable."""
        copies = [item for item in batch if isinstance(item, Copy)]
        try:
            fresh = [copy for copy in copies if self._is_first_sight(copy)]
            inspected = await inspect_files([copy.path for copy in fresh]) if fresh else []
            usable = []
            unused: list[Problem | Skipped] = [item for item in batch if isinstance(item, Problem)]
            for copy, facts in zip(fresh, inspected, strict=True):
                if isinstance(facts, Unusable):
                    if facts.defect is not Defect.NOT_ELF or copy.was_named:
                        unused.append(Problem(copy.label, facts.detail))
                    else:
                        unused.append(Skipped(copy.label, facts.detail))
                        self.settled[copy.sha256] = None
                elif layout.record_keys(copy.sha256, facts):
                    usable.append((copy, facts))
                else:
                    unused.append(Problem(copy.label, _NO_ID))
            return [*await for_each(usable, lambda arguments: self._put(*arguments)), *unused]
        finally:
            for copy in copies:
                copy.path.unlink()

    async def held_layer(self, label: str, digest: str) -> list[Stored] | None:
        """The files of an image's layer, if the store has them all. They count as uploaded again."""
        if (files := await held_files(self._writer.store, digest)) is None:
            return None
        if not all(await for_each(files, lambda file: self._writer.put_record(file.sha256, file.record))):
            return None
        return [
            Stored(f"{label}!{file.path}", file.sha256, file.record.size, facts, file.record.needs_units, is_new=False)
            for file in files
            if (facts := file.record.facts())
        ]

    def _is_first_sight(self, copy: Copy) -> bool:
        is_first = copy.sha256 not in self._seen
        self._seen.add(copy.sha256)
        return is_first

    async def _put(self, copy: Copy, facts: FileFacts) -> Stored:
        record, is_new = await self._writer.put(copy.path, copy.label, copy.sha256, copy.size, facts)
        self.settled[copy.sha256] = record
        return Stored(copy.label, copy.sha256, copy.size, facts, record.needs_units, is_new)
