"""An executable's ids, and what a child process learns from one of its files."""

import hashlib
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from symbolizer.reasons import Quality

# Bazel gives every Go program this Go id, and so one GNU id too.
REDACTED = "redacted"
# Go's toolchain joins two to four hashes. Any other Go id was chosen with `-ldflags=-buildid=...`.
_COMPUTED_GO_ID = re.compile(r"[\w-]{20}(?:/[\w-]{20}){1,3}", re.ASCII)


def _gnu_ids_derived_from(go: str) -> tuple[str, str]:
    """What `-B gobuildid` writes: a SHA-256 with its first byte inverted or, before Go 1.24, with all inverted."""
    digest = hashlib.sha256(go.encode(errors="replace")).digest()[:20]
    inverted = bytes(byte ^ 0xFF for byte in digest)
    return (inverted[:1] + digest[1:]).hex(), inverted.hex()


# These are known even where the Go id itself is not at hand.
_COMMON_GNU_IDS = frozenset(gnu for go in (REDACTED, "none") for gnu in _gnu_ids_derived_from(go))


class ExecutableId(NamedTuple):
    """An executable's GNU build id, Go build id and htlhash, each empty when unknown.

    Build it with `of` from text that came from outside: such text is never safe as a path or URL.
    """

    gnu: str = ""
    go: str = ""
    htlhash: str = ""

    @classmethod
    def of(cls, gnu: str = "", go: str = "", htlhash: str = "") -> "ExecutableId":
        """Folds the hexadecimal ids to lower case. A Go id is case-sensitive."""
        return cls(gnu.lower(), go, htlhash.lower())

    def identifying(self) -> "ExecutableId":
        """Without a Go id that was set by hand and the GNU id derived from it: other releases have those too."""
        is_set_by_hand = bool(self.go) and not _COMPUTED_GO_ID.fullmatch(self.go)
        is_derived = self.gnu in _COMMON_GNU_IDS or (is_set_by_hand and self.gnu in _gnu_ids_derived_from(self.go))
        return ExecutableId("" if is_derived else self.gnu, "" if is_set_by_hand else self.go, self.htlhash)


class Role(StrEnum):
    EXECUTABLE = "executable"  # loadable, stripped or not
    DEBUG = "debug"  # the debug-only half of an executable; its htlhash identifies nothing, so it has none
    DWZ = "dwz"  # DWARF shared by several debug files, found by its own GNU id
    SPLIT = "split"  # a .dwo or .dwp file, found by its units' ids


@dataclass(frozen=True)
class FileFacts:
    ids: ExecutableId
    role: Role
    quality: Quality
    is_go: bool = False
    has_dwarf: bool = False
    needs_dwz: str = ""  # the GNU id of the common file that its DWARF refers to
    split_units: tuple[str, ...] = ()  # the units that a SPLIT file holds, as 16 hex digits each
    text_span: tuple[int, int] | None = None  # the address and size of `.text`, which stripping leaves alone
    text_digest: str = ""  # a hash of both ends of `.text`, if the file holds it
    is_cgo: bool = False  # a Go program that may have C code too
    is_split: bool = False  # its DWARF may refer to .dwo or .dwp files
    debuglink: str = ""  # the name that `.gnu_debuglink` gives its debug file; never safe as a path
    # Files without a build id are joined where a program's `debuglink_crc` equals the other file's `crc`.
    debuglink_crc: int | None = None  # the checksum in `.gnu_debuglink`, if it has no build id
    crc: int | None = None  # the CRC-32 of the whole file, if it has a symbol table or DWARF, and no build id
    is_extract: bool = False  # cut down by an agent, without its segments: a whole file is always better
    # The share of the program's own code that has lines, from 0 to 1. None if it was never measured, as in a store's
    # older records: `quality` may then claim lines for a mere trace of DWARF.
    line_share: float | None = None


class Defect(StrEnum):
    NOT_ELF = "not_elf"  # or an ELF file of no use here, such as an object file or a core dump
    TRUNCATED = "truncated"  # its headers point past its end: perhaps it is still being copied
    MALFORMED = "malformed"
    UNREADABLE = "unreadable"  # gone, or not ours to read


@dataclass(frozen=True)
class Unusable:
    defect: Defect
    detail: str
    ids: ExecutableId | None = None  # when its notes could still be read
