"""A package repository. An id is looked up in our own copy of its indexes, so no request carries one."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from functools import partial

from cachetools import LRUCache

from symbolizer.executables import ExecutableId, FileFacts
from symbolizer.packages.downloads import DownloadError
from symbolizer.packages.mirror import Mirror
from symbolizer.packages.repositories import RepositoryFile, RepositoryFormat
from symbolizer.sources.archives.contents import Archive
from symbolizer.sources.archives.pacing import Pace
from symbolizer.sources.archives.source import ArchiveSource, PullSettings, passing_failure
from symbolizer.sources.base import Downloads, Findings, Offer, Rejection, SourceContext
from symbolizer.sources.hints import NO_HINTS, Hints
from symbolizer.sources.repository.listing import Listing
from symbolizer.store.origin import Origin

_MOST_REMEMBERED = 20_000

_IsWanted = Callable[[FileFacts], bool]


class RepositorySource(ArchiveSource):
    origin, folder, size_limit = Origin.OPERATOR, "packages", "half of max_disk_bytes"

    def __init__(self, name: str, mirror: Mirror, parts: Sequence[RepositoryFormat], settings: PullSettings) -> None:
        """`parts` are its suites, or the whole of an rpm repository."""
        super().__init__(settings)
        self.name, self._mirror, self._parts = name, mirror, parts
        self._seen_in: LRUCache[str, RepositoryFile] = LRUCache(_MOST_REMEMBERED)  # by GNU id, listed or not

    async def start(self, context: SourceContext) -> None:
        await super().start(context)
        self._listings = [
            Listing(self._mirror, part, context.cache, Pace(context.retry_missing), self.settings.timeout)
            for part in self._parts
        ]

    def understood(self, ids: ExecutableId) -> ExecutableId:
        return ExecutableId(ids.gnu)

    async def find(self, ids: ExecutableId, downloads: Downloads, hints: Hints = NO_HINTS) -> Findings:
        return await self._find([ids.gnu], lambda facts: facts.ids.gnu == ids.gnu, downloads.began)

    async def find_dwz(self, gnu: str, owner: ExecutableId, downloads: Downloads, hints: Hints) -> Findings:
        """Its id may be unlisted, and then it lies beside its owner's debug file."""
        return await self._find([owner.gnu, gnu], lambda facts: facts.ids.gnu == gnu, downloads.began)

    async def find_split(self, units: Collection[str], owner: ExecutableId, hints: Hints) -> Findings:
        wanted = set(units)
        return await self._find([owner.gnu], lambda facts: not wanted.isdisjoint(facts.split_units), lambda: None)

    async def _find(self, ids: list[str], is_wanted: _IsWanted, before_a_pull: Callable[[], None]) -> Findings:
        """The indexes are refreshed only when they do not lead to the file."""
        outcomes: dict[RepositoryFile, Findings | DownloadError] = {}
        failures: list[DownloadError] = []
        for is_refreshed in (False, True):
            if is_refreshed:
                failures = await self._refresh()
            packages = await self._packages_with(ids)
            for package in (package for package in packages if package not in outcomes):
                try:
                    findings = outcomes[package] = await self._search(package, is_wanted, before_a_pull)
                except DownloadError as error:
                    outcomes[package] = error
                    continue
                if any(isinstance(found, Offer) for found in findings):
                    return findings
        listed = [outcomes[package] for package in packages]  # a package that has left the index is a plain miss
        if failures := [outcome for outcome in listed if isinstance(outcome, DownloadError)] + failures:
            raise passing_failure(failures[0])
        return [found for outcome in listed if not isinstance(outcome, DownloadError) for found in outcome][:1]

    async def _refresh(self) -> list[DownloadError]:
        async def refresh(listing: Listing) -> DownloadError | None:
            try:
                if not listing.pace.seconds_left:
                    await self.jobs.run(listing, listing.refresh)
            except DownloadError as error:
                return error
            return None

        return list(filter(None, await asyncio.gather(*map(refresh, self._listings))))

    async def _packages_with(self, ids: list[str]) -> list[RepositoryFile]:
        packages = []
        for gnu in filter(None, ids):
            packages += [self._seen_in[gnu]] if gnu in self._seen_in else []
            for listing in self._listings:
                packages += await listing.packages_with(gnu)
        return list(dict.fromkeys(packages))

    async def _search(
        self, package: RepositoryFile, is_wanted: _IsWanted, before_a_pull: Callable[[], None]
    ) -> Findings:
        what, opening = f"the package {package.path.rpartition('/')[2]}", partial(self._mirror.open, *package)
        archive = Archive(package.blob, self.name, package.path, what, opening)
        if not (contents := await self.known_contents(package.blob)):
            before_a_pull()
            contents = await self.contents(archive)
        self._seen_in.update((file.facts.ids.gnu, package) for file in contents.files)
        if offers := await self.take((archive, file) for file in contents.files if is_wanted(file.facts)):
            return offers
        return [Rejection(contents.reason, contents.left_out)] if contents.left_out else []
