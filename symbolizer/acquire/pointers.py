"""The cache's record of an executable's best index. It outlasts its files, unless a store removes one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from symbolizer.acquire.matching import Rank, is_reference_of, well_formed
from symbolizer.cache.disk import DiskCache, Kind, key_of, mark_used
from symbolizer.executables import ExecutableId, FileFacts
from symbolizer.store.origin import Origin


@dataclass(frozen=True, slots=True)
class Pointer:
    key: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]  # the index's
    rank: Rank
    reference: FileFacts  # which program it is of
    source: str
    stamps: tuple[str, ...]  # of the executable's own files, to see that they are unchanged without reading them
    notes: tuple[str, ...]  # what it lacks
    records: tuple[tuple[str, str], ...]  # the source and the record of each file whose removal ends this index
    indexed: ExecutableId  # the ids that the index itself has
    line_share: float | None = None
    memory_for_lines: int | None = None
    is_provisional: bool = False  # it lacks the executable itself, which a source that failed may hold

    @property
    def is_full(self) -> bool:
        return self.rank.is_full(self.reference)

    @property
    def is_final(self) -> bool:
        """Whether the remote sources need not be asked again."""
        return self.is_full and not self.is_provisional and self.rank.origin is not Origin.AGENT


_POINTER = TypeAdapter(Pointer)


def read_pointer(cache: DiskCache, ids: ExecutableId) -> Pointer | None:
    try:
        pointer = _POINTER.validate_python(cache.read_json(Kind.POINTERS, key_of(*ids)))
    except ValidationError:
        return None
    return pointer if is_reference_of(ids, pointer.reference) else None


def write_pointer(cache: DiskCache, ids: ExecutableId, pointer: Pointer | None) -> None:
    if pointer is None:
        cache.remove(Kind.POINTERS, key_of(*ids))
    else:
        cache.write_json(Kind.POINTERS, key_of(*ids), pointer)


def keep_in_cache(cache: DiskCache, used: Mapping[ExecutableId, Pointer]) -> None:
    for ids, pointer in used.items():
        mark_used(cache.path(Kind.POINTERS, key_of(*well_formed(ids))))
        mark_used(cache.path(Kind.INDEXES, pointer.key))
