"""What apt and rpm repositories have in common: one document lists the indexes, and those list the packages."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from symbolizer.packages.downloads import Blob

LONGEST_ENTRY = 16 << 20  # a kernel's debug package, with an id for each module, takes under 1 MiB
_LONGEST_PATH = 2048
_ALGORITHMS = ("sha1", "sha224", "sha256", "sha384", "sha512")


class RepositoryFile(NamedTuple):
    path: str  # from the repository's address
    blob: Blob

    @classmethod
    def of(cls, path: str, algorithm: str, digits: str, size: str) -> "RepositoryFile | None":
        """None unless it can be fetched and checked."""
        is_digest = algorithm in _ALGORITHMS and len(digits) == 2 * hashlib.new(algorithm).digest_size
        is_sound = is_digest and re.fullmatch("[0-9a-fA-F]+ [0-9]{1,15}", f"{digits} {size}")
        if not (is_sound and 0 < len(path) <= _LONGEST_PATH and path.isprintable()):
            return None
        return cls(path, Blob(f"{algorithm}:{digits.lower()}", int(size)))


class PackageIndex(NamedTuple):
    name: str  # stays the same from one version to the next
    forms: tuple[RepositoryFile, ...]  # the same content under other paths and compressions, the best first
    optional_group: str = ""  # a mirror may leave out all the indexes of a group, such as an architecture


class RepositoryFormat(Protocol):
    """Its methods raise ValueError for what they cannot read."""

    @property
    def start_paths(self) -> tuple[str, ...]:
        """Where the document that lists the indexes may lie."""

    def indexes(self, document: str) -> list[PackageIndex]: ...

    def packages(self, index: Iterable[bytes]) -> Iterator[tuple[RepositoryFile | None, list[str]]]:
        """Each package that has build ids, with those. None stands for one that cannot be fetched and checked."""
