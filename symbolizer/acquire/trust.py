"""Who may name a program: what a file's origin allows, when several files claim one id. No I/O."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from symbolizer.acquire.matching import belongs_to, is_exact, is_same_program
from symbolizer.executables import ExecutableId, FileFacts, Role
from symbolizer.reasons import Quality
from symbolizer.store.origin import Origin


class Claim(NamedTuple):
    """A file that has the wanted id."""

    facts: FileFacts
    origin: Origin
    is_in_named_image: bool = False  # a profile says that the executable runs in the image that holds it
    is_vouched_for: bool = False  # a store's copy, from an image that held the file that ran

    @property
    def standing(self) -> Origin:
        """Against another program with the id, the image that ran is as good evidence as the operator's file."""
        return Origin.OPERATOR if self.is_in_named_image else self.origin


def is_overruled(wanted: ExecutableId, claim: Claim, claims: Collection[Claim]) -> bool:
    """Whether it has no say in which program `wanted` is, not even to make that ambiguous."""
    is_the_one = is_exact(wanted, claim.facts)
    # Of a store's copies from images, only the file that ran shows that one was this executable's image.
    needs_proof = claim.standing is Origin.IMAGE and wanted.htlhash not in ("", wanted.gnu)
    if needs_proof and not (is_the_one or claim.is_vouched_for):
        return True
    return any(
        other.standing > claim.standing
        and belongs_to(wanted, other.facts)
        and not is_same_program(other.facts, claim.facts)
        and (is_exact(wanted, other.facts) or not is_the_one)
        for other in claims
    )


def is_needless(claim: Claim, claims: Iterable[Claim]) -> bool:
    """Whether a more trusted file of the same program is as good. An image's executable still gives its offsets."""
    better = [other.facts for other in claims if other.origin > claim.origin or other.standing > claim.standing]
    is_loadable = claim.origin is Origin.IMAGE and claim.facts.role is Role.EXECUTABLE
    if is_loadable and not any(facts.role is Role.EXECUTABLE for facts in better):
        return False
    return any(_is_as_good(facts, claim.facts) for facts in better)


def _is_as_good(one: FileFacts, other: FileFacts) -> bool:
    has_all_lines = one.quality is Quality.LINES_AND_INLINES and one.is_go and not one.is_cgo
    return one.quality >= other.quality and (one.has_dwarf or has_all_lines or not other.has_dwarf)
