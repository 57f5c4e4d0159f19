"""Whether the store needs an agent's file. Any process on a host can make a file with another's id. No I/O."""

from collections.abc import Sequence

from symbolizer.acquire import matching
from symbolizer.executables import ExecutableId, FileFacts, Role
from symbolizer.sources.base import Offer
from symbolizer.store.origin import Origin


def is_identified_by(ids: ExecutableId, facts: FileFacts) -> bool:
    return any(one and one == own for one, own in zip(ids, facts.ids.identifying(), strict=True))


def is_satisfied(ids: ExecutableId, stored: Sequence[Offer]) -> bool:
    """Whether no file with these ids could name more. A whole file can always name more than an extract."""
    whole = [offer.facts for offer in stored if not offer.facts.is_extract]
    is_exact = any(matching.is_exact(ids, facts) for facts in whole)
    return bool(whole) and (is_exact or matching.Rank.of(whole).is_full(whole[0]))


def adds_to(stored: Sequence[Offer], facts: FileFacts) -> bool:
    """Whether the store has nothing as good as this file."""
    is_found_by_no_other = facts.ids.htlhash and not facts.ids.gnu  # its profiles may carry only the htlhash
    if is_found_by_no_other and not any(matching.is_exact(facts.ids, offer.facts) for offer in stored):
        return True
    whole = [offer.facts for offer in stored if not offer.facts.is_extract]
    extracts = [[offer.facts] for offer in stored if offer.facts.is_extract]
    return not is_satisfied(facts.ids, stored) and not any(_is_as_good(files, facts) for files in [whole, *extracts])


def rival_that_stays(stored: Sequence[Offer], facts: FileFacts) -> Offer | None:
    """Another program with one of the file's ids. Only an agent's weaker file must make room for doubt."""
    rivals = (offer for offer in stored if _are_rivals(offer.facts, facts))
    return next((rival for rival in rivals if rival.origin > Origin.AGENT or _is_as_good([rival.facts], facts)), None)


def _are_rivals(one: FileFacts, other: FileFacts) -> bool:
    return (one.role is Role.DWZ) != (other.role is Role.DWZ) or not matching.is_same_program(one, other)


def _is_as_good(files: Sequence[FileFacts], facts: FileFacts) -> bool:
    """Whether these files together match it in every respect."""
    return bool(files) and all(max(theirs) >= own for own, *theirs in zip(*map(_merits, (facts, *files)), strict=True))


def _merits(facts: FileFacts) -> tuple[float, ...]:
    return facts.quality, facts.line_share or 0.0, facts.has_dwarf, facts.role is Role.EXECUTABLE, not facts.is_extract
