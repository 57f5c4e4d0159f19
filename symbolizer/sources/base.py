"""What the pool asks of a source. Matching, ranking, checking, retrying and remembering are the pool's work."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from symbolizer.cache.disk import DiskCache
from symbolizer.executables import ExecutableId, FileFacts, Unusable
from symbolizer.reasons import Reason, SourceUnavailable
from symbolizer.sources.hints import NO_HINTS
from symbolizer.sources.hints import Hints as Hints
from symbolizer.store.origin import Origin

# Gives an unused path on the cache's disk. The file is removed when work on this executable ends.
NewFile = Callable[[], Path]


class Downloads(Protocol):
    """For a source that must download a file to know what it is."""

    def new_file(self) -> Path:
        """As `NewFile`."""

    def began(self) -> None:
        """A file with the wanted id is arriving, so deferred records wait for it, even after a known miss."""


@dataclass(frozen=True)
class Offer:
    """A file that a source holds."""

    facts: FileFacts
    location: str  # the source's own name for it, shown to operators
    size: int
    sha256: str = ""  # a remote source must give it
    revision: str = ""  # changes with the content, for a source that gives no `sha256`
    needs_split: tuple[str, ...] | None = None  # its split units; None when the file must be fetched to find out
    downloaded: Path | None = None  # where `find` left it, if it had to download the file to know it
    record: str = ""  # what `was_removed` and `mark_used` are given for this file, if the source has a use for them
    origin: Origin = Origin.OPERATOR
    is_vouched_for: bool = False  # a store's copy, from an image that held the file with the asked htlhash


@dataclass(frozen=True)
class Rejection:
    """The source holds something under this id that cannot be used."""

    reason: Reason
    detail: str
    is_partial: bool = False  # the rest may still come, as when a file is being copied


Findings = Sequence[Offer | Rejection]


class PartlyAnswered(SourceUnavailable):
    """The source is up, but one request of several failed. `findings`, from the others, are safe to use alone."""

    def __init__(self, failure: SourceUnavailable, findings: Findings) -> None:
        super().__init__(str(failure), retry_at_once=failure.retry_at_once, is_refusal=failure.is_refusal)
        self.findings = findings


@dataclass(frozen=True)
class SourceContext:
    cache: DiskCache
    max_file_bytes: int
    inspect: Callable[[Path], Awaitable[FileFacts | Unusable]]
    inspect_all: Callable[[list[Path]], Awaitable[list[FileFacts | Unusable]]]
    changed: Callable[[Collection[str]], None]  # takes the ids, units and digests of files that came, changed or left
    retry_missing: float = 300.0  # seconds after which a source should look at its own listings again


class Source(ABC):
    """Any coroutine here but `start` and `close` may raise `SourceUnavailable`, or `OSError` for our own disk."""

    # A remote source's answers are remembered, its downloads are checked, and it stands behind a breaker.
    remote: ClassVar[bool] = True
    uses_hints: ClassVar[bool] = False  # whether `find` does, so that it is asked again when there are new ones
    downloads_to_find: ClassVar[bool] = False  # then `find` waits while its earlier downloads wait to be built
    name: str  # appears in logs and as a metric label, so it holds no secret
    reports_changes = False  # whether `context.changed` hears of new files, so that asking again early is no use
    holds_indexes = False  # whether `fetch_index` is worth calling
    takes_indexes = False  # whether `publish_index` is

    async def start(self, context: SourceContext) -> None:
        """Returns at once, and touches no network."""
        self.context = context

    async def close(self) -> None:  # noqa: B027
        pass

    def understood(self, ids: ExecutableId) -> ExecutableId:
        """The part of `ids` that this source can look up. It is not asked when that is nothing."""
        return ids

    def may_ask(self, hints: Hints) -> bool:
        """Checked before any request. A dwz or split file goes by the hints of the executable that needs it."""
        return True

    @abstractmethod
    async def find(self, ids: ExecutableId, downloads: Downloads, hints: Hints = NO_HINTS) -> Findings:
        """Every file held under any of these ids.

        The GNU id and the htlhash are lower-case hexadecimal or empty. The Go id is any short text.
        """

    async def find_dwz(self, gnu: str, owner: ExecutableId, downloads: Downloads, hints: Hints) -> Findings:
        """The dwz file with this GNU id, which the debug file of the executable `owner` refers to."""
        return await self.find(ExecutableId(gnu), downloads, hints)

    async def find_split(self, units: Collection[str], owner: ExecutableId, hints: Hints) -> Findings:
        """The .dwo and .dwp files that may hold these units of the executable `owner`."""
        return ()

    async def find_linked(self, crc: str, owner: ExecutableId, hints: Hints) -> Findings:
        """The files without a build id that have this checksum, as `spell_crc` writes it."""
        return ()

    async def fetch(self, offer: Offer, new_file: NewFile) -> Path:
        """The file on this machine. A download stops once it is longer than `offer.size`."""
        return Path(offer.location)

    async def still_holds(self, offer: Offer) -> bool:
        """False if a file that `fetch` did not copy has changed since it was offered."""
        return True

    async def was_removed(self, record: str) -> bool:
        """Whether the file of an offer with this `record` was taken out, so that its index must be used no more."""
        return False

    def mark_used(self, records: Collection[str]) -> None:  # noqa: B027
        """Indexes made from the files with these `record`s are in use. It is called often, and must not block."""

    async def fetch_index(self, key: str, destination: Path) -> bool:
        """Downloads a finished index, if there is one. `key` is 64 hex digits. The pool checks what arrives."""
        return False

    async def publish_index(self, key: str, index: Path) -> None:  # noqa: B027
        """Shares an index that was built here, replacing any under this key."""

    async def read_sightings(self) -> list[bytes]:
        """The snapshots that replicas have shared of when they first saw each missing executable."""
        return []

    async def write_sightings(self, snapshot: bytes) -> None:  # noqa: B027
        """Replaces this replica's snapshot, at least once an hour. Called only with `takes_indexes`."""
