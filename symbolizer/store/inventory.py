"""The files that a store holds, each with its record and its times."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from symbolizer.executables import ExecutableId, FileFacts, Role
from symbolizer.store import layout
from symbolizer.store.client import Store, StoredObject, for_each
from symbolizer.store.marks import MARKS, mark_key, notice_of_removal
from symbolizer.store.writer import remove_file

_SHORTEST_DIGEST = 12


@dataclass
class StoredFile:
    sha256: str
    content: StoredObject | None = None  # None if only its records are left
    keys: list[str] = field(default_factory=list)  # of its records
    uploaded: float = 0.0
    last_seen: float = 0.0
    record: layout.Record | None = None  # None until it is read, and if it is lost or damaged
    facts: FileFacts | None = None  # None too for a kind of file that only a later release knows

    @property
    def size(self) -> int:
        return self.content.size if self.content else 0

    @property
    def is_part(self) -> bool:
        """Whether it is a dwz or split file, which is part of other files' DWARF."""
        return bool(self.facts and self.facts.role in (Role.DWZ, Role.SPLIT))

    def is_called(self, name: str) -> bool:
        """Whether `name` is one of its ids, its digest, or the start of that."""
        digits = name.lower().removeprefix("sha256:")
        prefixes = layout.id_prefixes(ExecutableId.of(name, name, name))
        is_digest = len(digits) >= _SHORTEST_DIGEST and self.sha256.startswith(digits)
        return is_digest or any(key.rpartition("/")[0] in prefixes for key in self.keys)


async def list_files(store: Store) -> list[StoredFile]:
    """Without their records, the oldest first. It takes a request for each thousand keys."""
    files: dict[str, StoredFile] = {}
    for prefix in ("v1/files", "v1/ids", "v1/splits"):
        async for found in store.objects(prefix):
            if layout.SHA256.fullmatch(sha256 := found.key.rpartition("/")[2]):
                file = files.setdefault(sha256, StoredFile(sha256, uploaded=found.modified))
                file.last_seen = max(file.last_seen, found.modified)
                if found.key == layout.file_key(sha256):
                    file.content = found
                elif found.size <= layout.MAX_RECORD_BYTES:
                    file.keys.append(found.key)
    async for found in store.objects(MARKS):
        if seen := files.get(found.key.rpartition("/")[2]):
            seen.last_seen = max(seen.last_seen, found.modified)
    return sorted(files.values(), key=lambda file: (file.uploaded, file.sha256))


async def read_records(store: Store, files: Iterable[StoredFile]) -> None:
    async def read(file: StoredFile) -> None:
        for key in file.keys:
            file.record = file.record or layout.parse_record(await store.read(key) or b"")
        file.facts = file.record.facts() if file.record else None

    await for_each(files, read)


async def delete_file(store: Store, file: StoredFile, unless: Callable[[], Awaitable[bool]] | None = None) -> bool:
    """False if `unless` spared it. That is asked once uploads of the file are bound to wait."""
    async with notice_of_removal(store, file.sha256):
        if unless and await unless():
            return False
        for key in (*file.keys, mark_key(file.sha256)):  # also those that a damaged record no longer tells of
            await store.delete(key)
        await remove_file(store, file.sha256, file.record or layout.Record(size=file.size, role="", offers=""))
    return True


async def is_seen_since(store: Store, files: Iterable[StoredFile], when: float) -> bool:
    """Whether any of them was marked or written since, as the store says at this moment."""
    for file in files:
        for key in mark_key(file.sha256), layout.file_key(file.sha256):
            if (found := await store.head(key)) and found.modified >= when:
                return True
    return False
