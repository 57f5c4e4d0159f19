"""What a file offers together with its partners in the store, and what it still lacks."""

from collections.abc import Container
from dataclasses import dataclass, field

from pipeline.commands.listing import offers_of
from pipeline.commands.upload.uploader import Stored
from symbolizer.acquire import matching
from symbolizer.acquire.remeasuring import Remeasurer
from symbolizer.executables import ExecutableId, FileFacts
from symbolizer.reasons import Quality
from symbolizer.sources.base import Offer
from symbolizer.sources.store import StoreSource, offers_in
from symbolizer.store.layout import spell_crc
from symbolizer.store.writer import StoreWriter


@dataclass
class Verdict:
    best: FileFacts  # of the file and its partners
    notes: list[str] = field(default_factory=list)  # clauses for the listing
    lacks: list[str] = field(default_factory=list)  # clauses about the missing parts of its DWARF

    def shortfall(self, required: Quality) -> str | None:
        if self.best.quality < required:
            return f"it offers {offers_of(self.best)}"
        return " and ".join(self.lacks) if self.lacks and required is Quality.LINES_AND_INLINES else None


class Judge:
    """Ask once all is uploaded, since a file's partners may come after it."""

    def __init__(self, source: StoreSource, writer: StoreWriter, given: Container[str]) -> None:
        self._given = given  # the digests of this run's files
        self._source, self._marks, self._remeasurer = source, writer.marks, Remeasurer(source.store, writer)

    async def verdict(self, stored: Stored) -> Verdict:
        facts, verdict = stored.facts, Verdict(stored.facts)
        if not stored.is_program:
            return verdict
        partners = await self._partners(stored, verdict.notes)
        units = {facts: stored.needs_units} | {offer.facts: offer.needs_split or () for offer in partners}
        candidates = list(units)
        verdict.best = candidates[matching.choose(candidates)[0]]
        if verdict.best.quality > facts.quality:
            verdict.notes.append(f"joined to a file that offers {offers_of(verdict.best)}")
        parts = await self._parts(verdict.best, units[verdict.best], verdict.lacks)
        # A `prune` that began before this upload does not know that these are needed again.
        await self._marks.confirm(offer.sha256 for offer in (*partners, *parts) if offer.sha256 not in self._given)
        return verdict

    async def _partners(self, stored: Stored, notes: list[str]) -> list[Offer]:
        facts, ids = stored.facts, stored.facts.ids.identifying()
        offers: list[Offer] = []
        if ids.gnu or ids.go:
            offers = offers_in(await self._source.find(ids._replace(htlhash="")))
            if not all(matching.is_same_program(facts, offer.facts) for offer in offers):
                notes.append("a different program in the store has the same build id")
        elif facts.ids.gnu or facts.ids.go:
            notes.append("its Go id is redacted or set by hand, so only profiles of this very file can use it")
        elif not ids.htlhash:
            notes.append("it has no build id, so only a program whose .gnu_debuglink names it can use it")
        if facts.debuglink_crc is not None:
            offers += offers_in(await self._source.find_linked(spell_crc(facts.debuglink_crc)))
        ours = matching.certainly_of(facts.ids, facts, [offer.facts for offer in offers])
        return await self._remeasurer.offers(
            [one for one in offers if one.facts in ours and one.sha256 != stored.sha256]
        )

    async def _parts(self, best: FileFacts, units: tuple[str, ...], lacks: list[str]) -> list[Offer]:
        """The dwz and split files that its DWARF refers to."""
        dwz = offers_in(await self._source.find(ExecutableId.of(best.needs_dwz)))
        if best.needs_dwz and not dwz:
            lacks.append(f"its dwz file {best.needs_dwz} is not in the store")
        splits = offers_in(await self._source.find_split(units, best.ids))
        if missing := set(units).difference(*(split.facts.split_units for split in splits)):
            lacks.append(f"the .dwo or .dwp files of {len(missing)} of its units are not in the store")
        return dwz + splits
