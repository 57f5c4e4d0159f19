"""Copies of ELF files into a store: the file first, and only then the records that lead to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from symbolizer.child import inspect_files, split_units_needed
from symbolizer.facts import Defect, FileFacts, Role, Unusable
from symbolizer.store import layout
from symbolizer.store.client import Store, for_each
from symbolizer.upload.unpack import Copy, Problem

_BATCH_FILES = 256
_BATCH_BYTES = 512 << 20


@dataclass(frozen=True)
class Stored:
    label: str
    size: int
    facts: FileFacts
    needs_units: tuple[str, ...]
    is_new: bool  # false if the store had it already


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
    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: set[str] = set()

    async def upload(self, batch: Sequence[Copy | Problem]) -> list[Stored | Problem]:
        """Removes the copies. A file that this run has met before is left out. Raises SourceUnavailable."""
        copies = [item for item in batch if isinstance(item, Copy)]
        try:
            fresh = [copy for copy in copies if self._is_first_sight(copy)]
            inspected = await inspect_files([copy.path for copy in fresh]) if fresh else []
            usable, problems = [], [item for item in batch if isinstance(item, Problem)]
            for copy, facts in zip(fresh, inspected, strict=True):
                if isinstance(facts, Unusable):
                    if facts.defect is not Defect.NOT_ELF or copy.was_named:
                        problems.append(Problem(copy.label, facts.detail))
                elif layout.id_prefixes(facts.ids) or facts.split_units:
                    usable.append((copy, facts, await split_units_needed(copy.path) if facts.is_split else ()))
                else:
                    problems.append(Problem(copy.label, "it has no build id to find it by: link with -Wl,--build-id"))
            return [*await for_each(usable, lambda arguments: self._put(*arguments)), *problems]
        finally:
            for copy in copies:
                copy.path.unlink()

    def _is_first_sight(self, copy: Copy) -> bool:
        is_first = copy.sha256 not in self._seen
        self._seen.add(copy.sha256)
        return is_first

    async def _put(self, copy: Copy, facts: FileFacts, needs_units: tuple[str, ...]) -> Stored:
        is_new = await self._store.size(layout.file_key(copy.sha256)) != copy.size
        if is_new:
            await self._store.write(layout.file_key(copy.sha256), copy.path)

        name = copy.label.rpartition("!")[2].rpartition("/")[2].encode(errors="replace")[:255].decode(errors="ignore")
        record = layout.Record.of(name, copy.size, facts, needs_units).model_dump_json().encode()
        is_split = facts.role is Role.SPLIT
        keys = [layout.split_key(copy.sha256)] if is_split else _below(layout.id_prefixes(facts.ids), copy.sha256)
        # Each record is looked for even when the file is there: an earlier upload may have died between the two.
        for key in keys:
            if is_new or not layout.parse_record(await self._store.read(key) or b""):
                markers = _below(layout.unit_prefixes(facts.split_units), copy.sha256)
                await for_each(markers, lambda marker: self._store.write(marker, b""))
                await self._store.write(key, record)
        return Stored(copy.label, copy.size, facts, needs_units, is_new)


def _below(prefixes: list[str], sha256: str) -> list[str]:
    return [f"{prefix}/{sha256}" for prefix in prefixes]
