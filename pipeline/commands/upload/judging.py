"""What a file offers together with its partners in the store, and what it still lacks."""

from dataclasses import dataclass, field

from pipeline.commands.upload.uploader import Stored
from symbolizer.acquire import matching
from symbolizer.executables import ExecutableId
from symbolizer.reasons import Quality
from symbolizer.sources.base import Findings, Offer
from symbolizer.sources.store import StoreSource
from symbolizer.store.layout import spell_crc


@dataclass
class Verdict:
    quality: Quality  # with its partners
    notes: list[str] = field(default_factory=list)  # clauses for the listing
    lacks: list[str] = field(default_factory=list)  # clauses about the missing parts of its DWARF

    def shortfall(self, required: Quality) -> str | None:
        if self.quality < required:
            return f"it offers {self.quality.label}"
        return " and ".join(self.lacks) if self.lacks and required is Quality.LINES_AND_INLINES else None


async def judge(source: StoreSource, stored: Stored) -> Verdict:
    """Ask once all is uploaded, since a file's partners may come after it."""
    facts, verdict = stored.facts, Verdict(stored.facts.quality)
    if not stored.is_program:
        return verdict
    offers: list[Offer] = []
    if matching.is_redacted(facts.ids):
        verdict.notes.append("its Go id is redacted, so only profiles of this very file can use it")
    elif facts.ids.gnu or facts.ids.go:
        offers = _offers(await source.find(facts.ids._replace(htlhash="")))
        if not all(matching.is_same_program(facts, offer.facts) for offer in offers):
            verdict.notes.append("a different program in the store has the same build id")
    elif not facts.ids.htlhash:
        verdict.notes.append("it has no build id, so only a program whose .gnu_debuglink names it can use it")
    if facts.debuglink_crc is not None:
        offers += _offers(await source.find_linked(spell_crc(facts.debuglink_crc)))
    partners = matching.certainly_of(facts.ids, facts, [offer.facts for offer in offers])
    files = {facts: stored.needs_units} | {
        offer.facts: offer.needs_split or () for offer in offers if offer.facts in partners
    }
    candidates = list(files)
    best = candidates[matching.choose(candidates)[0]]
    if best.quality > facts.quality:
        verdict.quality = best.quality
        verdict.notes.append(f"joined to a file that offers {best.quality.label}")
    if best.needs_dwz and not _offers(await source.find(ExecutableId.of(best.needs_dwz))):
        verdict.lacks.append(f"its dwz file {best.needs_dwz} is not in the store")
    if missing := set(files[best]):
        for split in _offers(await source.find_split(files[best], best.ids)):
            missing.difference_update(split.facts.split_units)
        if missing:
            verdict.lacks.append(f"the .dwo or .dwp files of {len(missing)} of its units are not in the store")
    return verdict


def _offers(findings: Findings) -> list[Offer]:
    return [finding for finding in findings if isinstance(finding, Offer)]
