"""Brings the files of one acquisition to this machine, checks them, and clears them away afterwards."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from symbolizer.acquire.search import Candidate
from symbolizer.acquire.slots import Slot
from symbolizer.acquire.work import Work
from symbolizer.cache.disk import sha256_of
from symbolizer.common.threads import FILES, TRANSFERS, in_thread
from symbolizer.executables import Unusable
from symbolizer.reasons import Reason, SourceUnavailable
from symbolizer.sources.base import Rejection, SourceContext


class Unfit(Exception):
    """This file cannot go into an index, for now or for good. Another might."""

    def __init__(self, candidate: Candidate, reason: Reason, detail: str) -> None:
        self.candidate, self.detail = candidate, detail
        self.problem = Rejection(reason, f"{candidate.offer.location}: {detail}")
        super().__init__(self.problem.detail)


class Files:
    def __init__(self, context: SourceContext, work: Work) -> None:
        self.work = work
        self._context = context
        self._scratch: list[Path] = []
        self._fetched: dict[str, Path] = {}

    def new_file(self) -> Path:
        self._scratch.append(self._context.cache.new_file())
        return self._scratch[-1]

    def began(self) -> None:
        self.work.is_downloading = True

    async def clear(self) -> None:
        for path in self._scratch:
            with suppress(OSError):
                await in_thread(FILES, path.unlink)

    async def path_of(self, candidate: Candidate, slot: Slot | None = None) -> Path:
        """Raises `Unfit`. A slow download gives up `slot`."""
        offer = candidate.offer
        if offer.size > (limit := self._context.max_file_bytes):
            raise Unfit(candidate, Reason.TOO_LARGE, f"its {offer.size:,} bytes are over the limit of {limit:,}")
        if candidate.stamp not in self._fetched:
            self._fetched[candidate.stamp] = offer.downloaded or await self._fetch(candidate, slot)
        return self._fetched[candidate.stamp]

    async def check_unchanged(self, candidates: Sequence[Candidate]) -> None:
        """Raises `Unfit` if a file that was read in place may have been another by then."""
        for candidate in candidates:
            if not await candidate.source.source.still_holds(candidate.offer):
                raise Unfit(candidate, Reason.STILL_INDEXING, "it changed while it was being read")

    async def _fetch(self, candidate: Candidate, slot: Slot | None) -> Path:
        offer, source = candidate
        try:
            path = await source.call(
                candidate.stamp, lambda: source.source.fetch(offer, self.new_file), self.work, slot
            )
        except SourceUnavailable as error:
            raise Unfit(candidate, Reason.SOURCE_UNAVAILABLE, str(error)) from error
        if source.source.remote:
            if await in_thread(TRANSFERS, sha256_of, path) != offer.sha256:
                raise Unfit(candidate, Reason.MALFORMED, "its content does not match its checksum")
            facts = await self._context.inspect(path)
            if isinstance(facts, Unusable):
                raise Unfit(candidate, Reason.MALFORMED, facts.detail)
            if facts.ids != offer.facts.ids:
                raise Unfit(candidate, Reason.MALFORMED, "it does not have the ids that it is listed under")
        return path
