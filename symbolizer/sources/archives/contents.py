"""An archive on a server, and the ELF files that it holds."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from symbolizer.executables import FileFacts
from symbolizer.packages.downloads import Blob
from symbolizer.packages.streams import Stream
from symbolizer.reasons import Reason

_LONGEST_TEXT = 300


@dataclass(frozen=True, slots=True)
class Archive:
    blob: Blob
    server: str
    home: str  # the image or the package's path, for people
    what: str  # such as "the layer sha256:12ab"
    open: Callable[[], AbstractContextManager[Stream]] = field(compare=False)  # blocks, and raises DownloadError


@dataclass(frozen=True, slots=True)
class ElfFile:
    path: str  # inside the archive, for people only
    sha256: str
    size: int
    facts: FileFacts
    needs_units: tuple[str, ...] = ()  # known only where a store listed the file


@dataclass(frozen=True)
class Contents:
    files: tuple[ElfFile, ...] = ()
    left_out: str = ""  # why the archive may hold more than `files`
    reason: Reason = Reason.TOO_LARGE


def shown(text: str) -> str:
    """A path or a message from inside an archive, fit for JSON and for a page."""
    return text.removeprefix("!")[-_LONGEST_TEXT:].encode(errors="replace").decode()
