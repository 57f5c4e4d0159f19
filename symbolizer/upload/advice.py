"""What the store holds beside each uploaded file, and what it still lacks."""

from symbolizer.facts import FileFacts, Role
from symbolizer.identity import ExecutableId
from symbolizer.pool import matching
from symbolizer.reasons import Quality
from symbolizer.sources.base import Findings, Offer
from symbolizer.sources.store import StoreSource
from symbolizer.upload.uploader import Stored


async def advise(source: StoreSource, stored: Stored) -> list[str]:
    """Clauses for the listing. Ask once all is uploaded, since a file's partners may come after it."""
    facts = stored.facts
    advice: list[str] = []
    if facts.role in (Role.DWZ, Role.SPLIT):
        return advice
    if matching.is_redacted(facts.ids):
        advice.append("its Go id is redacted, so only profiles of this very file can use it")
    elif facts.ids.gnu or facts.ids.go:
        advice += _about_partners(facts, _files(await source.find(facts.ids._replace(htlhash=""))))
    if facts.needs_dwz and not await source.find(ExecutableId.of(facts.needs_dwz)):
        advice.append(f"its dwz file {facts.needs_dwz} is not in the store")
    if missing := set(stored.needs_units):
        for split in _files(await source.find_split(stored.needs_units, facts.ids)):
            missing.difference_update(split.split_units)
        if missing:
            advice.append(f"the .dwo or .dwp files of {len(missing)} of its units are not in the store")
    return advice


def _about_partners(facts: FileFacts, others: list[FileFacts]) -> list[str]:
    advice = []
    if not all(matching.is_same_program(facts, other) for other in others):
        advice.append("a different program in the store has the same build id")
    partners = (other.quality for other in others if matching.is_same_program(facts, other))
    if (best := max(partners, default=Quality.NOTHING)) > facts.quality:
        advice.append(f"joined to a file that offers {best.label}")
    return advice


def _files(findings: Findings) -> list[FileFacts]:
    return [finding.facts for finding in findings if isinstance(finding, Offer)]
