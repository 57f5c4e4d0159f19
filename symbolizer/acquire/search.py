"""Asks the sources, in order and no further than needed, for the files of one executable."""

from collections.abc import Awaitable, Collection, Sequence
from math import inf
from typing import NamedTuple

from symbolizer.acquire import matching, trust
from symbolizer.acquire.guarded_source import Answer, GuardedSource
from symbolizer.acquire.matching import Ambiguous, Rank
from symbolizer.acquire.trust import Claim
from symbolizer.acquire.work import Work
from symbolizer.executables import ExecutableId, FileFacts, Role
from symbolizer.reasons import Quality, Reason, SourceUnavailable
from symbolizer.sources.base import Downloads, Findings, Offer, Rejection
from symbolizer.store.layout import spell_crc
from symbolizer.store.origin import Origin

_NO_MATCH = "not asked: it is not for this executable's file name or image"
_MOST_RIVALS = 8


class Candidate(NamedTuple):
    offer: Offer
    source: GuardedSource

    @property
    def stamp(self) -> str:
        """Changes when the content does."""
        return self.offer.sha256 or f"{self.offer.location}@{self.offer.revision}"

    @property
    def claim(self) -> Claim:
        offer, source = self.offer, self.source
        return Claim(offer.facts, offer.origin, source.source.uses_hints, offer.is_vouched_for)


class FileSearch:
    """One pass over the sources. It also keeps what an operator would want to know of that pass."""

    def __init__(
        self, wanted: ExecutableId, sources: Sequence[GuardedSource], downloads: Downloads, work: Work
    ) -> None:
        self.wanted, self.downloads, self._work = wanted, downloads, work
        self.reference: FileFacts | None = None
        self.origin = Origin.OPERATOR  # the most trusted among the files of the best quality
        self.rivals: list[str] = []
        self.answers = {source.name: _NO_MATCH for source in sources if not source.source.may_ask(work.hints)}
        self.problems: list[Rejection] = []
        self.watched = set(filter(None, wanted))  # ids under which a new file would matter
        self.expires = inf  # when the first remembered answer does, on the monotonic clock
        self.refusals = 0  # how many of the problems are a source's refusal to answer us
        self.has_remote_failure = False  # so a better file may exist than any that was found
        self._sources = [source for source in sources if source.source.may_ask(work.hints)]
        self._found: list[Candidate] = []
        self._asked: set[tuple[GuardedSource, ExecutableId | str]] = set()
        self._other_readings = matching.other_readings(wanted)
        self._unavailable: set[GuardedSource] = set()
        self._ruled_out: set[tuple[GuardedSource, str]] = set()

    async def main_files(self, earlier: Claim | None, has_full: Origin | None) -> list[Candidate]:
        """The best files not yet ruled out. `has_full` is the origin of a full index, if any. Raises `Ambiguous`."""
        while True:
            try:
                chosen, ambiguity = self._choose(earlier), None
            except Ambiguous as error:
                chosen, ambiguity = [], error
            files = [candidate.offer.facts for candidate in chosen]
            is_full = files and Rank.of(files).is_full(files[0])
            if await self._ask_next(max(self.origin, has_full or self.origin) if is_full else has_full):
                continue
            if ambiguity:
                raise ambiguity
            if self.reference or not self._other_readings or (earlier and earlier.facts.ids.gnu == self.wanted.gnu):
                return chosen
            self.wanted = self._other_readings.pop(0)
            self.watched.add(self.wanted.gnu)

    @property
    def may_gain_files_unannounced(self) -> bool:
        return any(source.gains_files_unannounced for source in self._sources)

    async def dwz_file(self, gnu: str, main: Candidate) -> Candidate | None:
        ids = matching.well_formed(ExecutableId(gnu))
        self.watched.add(gnu)
        for source in self._sources:
            if any(source.source.understood(ids)) and source not in self._unavailable:
                asking = source.find_dwz(ids.gnu, self._question(), self.downloads, self._work)
                for found in await self._offers(source, asking):
                    if found.offer.facts.ids.gnu == gnu and self._may_supplement(found, main):
                        return found
        return None

    async def split_files(self, units: Collection[str], main: Candidate) -> tuple[list[Candidate], int]:
        """Files that hold these units, and how many units are in none."""
        missing, chosen = set(units), []
        self.watched |= missing
        owner = self._question()
        for source in self._sources:
            if not missing or source in self._unavailable:
                continue
            offers = await self._offers(source, source.find_split(sorted(missing), owner, self._work))
            for found in sorted(offers, key=lambda found: (-found.offer.origin, -len(found.offer.facts.split_units))):
                if self._may_supplement(found, main) and not missing.isdisjoint(found.offer.facts.split_units):
                    missing.difference_update(found.offer.facts.split_units)
                    chosen.append(found)
        return chosen, len(missing)

    def rule_out(self, candidate: Candidate, problem: Rejection | None) -> None:
        self._ruled_out.add((candidate.source, candidate.stamp))
        if problem:
            self.problems.append(problem)
            self.has_remote_failure |= candidate.source.source.remote and problem.reason is Reason.SOURCE_UNAVAILABLE
            self.answers[candidate.source.name] = f"{problem.reason}: {problem.detail}"

    def _may_use(self, candidate: Candidate) -> bool:
        return (candidate.source, candidate.stamp) not in self._ruled_out

    def _may_supplement(self, candidate: Candidate, main: Candidate) -> bool:
        """A dwz or split file holds names too, so it must be as trusted as the file that refers to it."""
        return self._may_use(candidate) and candidate.claim.standing >= main.offer.origin

    def _choose(self, earlier: Claim | None) -> list[Candidate]:
        claims = [*(found.claim for found in self._found), *filter(None, [earlier])]
        self.wanted = matching.corrected(self.wanted, [claim.facts for claim in claims])
        heard = [found for found in self._found if not trust.is_overruled(self.wanted, found.claim, claims)]
        files = [found.offer.facts for found in heard]
        self.reference = None
        self._note_rivals([])
        if not (reference := matching.find_reference(self.wanted, files, earlier.facts if earlier else None)):
            return []
        self.reference, ids = reference, matching.widened(self.wanted, reference)
        self.watched.update(filter(None, ids))
        # A rival that was overruled casts doubt on the debug files of agents and images, but not on the operator's.
        trusted = matching.certainly_of(ids, reference, files)
        beyond_doubt = matching.certainly_of(ids, reference, [found.offer.facts for found in self._found])
        ours = [f for f in heard if f.offer.facts in (trusted if f.claim.standing is Origin.OPERATOR else beyond_doubt)]
        ours = list(filter(self._may_use, ours))
        usable = [found for found in ours if not trust.is_needless(found.claim, (other.claim for other in ours))]
        self._note_rivals(usable)
        if usable:
            self.origin = max((found.offer.facts.quality, found.offer.origin) for found in usable)[1]
        ranked = matching.choose([found.offer.facts for found in usable], [found.offer.origin for found in usable])
        return [usable[at] for at in ranked]

    def _note_rivals(self, usable: list[Candidate]) -> None:
        """Files that claim the id and would give other names. Copies and extracts of a file in use are none."""
        ids, self.rivals = matching.widened(self.wanted, self.reference), []
        copies = {(found.offer.facts, found.offer.size) for found in usable}
        for found in self._found:
            offer, facts = found.offer, found.offer.facts
            if not matching.belongs_to(ids, facts) or not self._may_use(found) or (facts, offer.size) in copies:
                continue
            if self.reference is None:
                why = "is not known to be of the program that ran"
            elif not matching.is_same_program(self.reference, facts):
                why = "is another program"
            elif offer.origin < Origin.OPERATOR and facts.quality >= Quality.NAMES and not facts.is_extract:
                why = "yields to a more trusted file"
            else:
                continue
            self.rivals.append(f"{offer.location} in {found.source.name} (from: {offer.origin.name.lower()}) {why}")
        del self.rivals[_MOST_RIVALS:]

    def _question(self) -> ExecutableId:
        ids = matching.widened(self.wanted, self.reference)
        return ids._replace(go=ids.identifying().go)

    async def _ask_next(self, has_full: Origin | None) -> bool:
        """False when none is left. A source is asked again once a file has revealed more of the ids."""
        for source in self._sources:
            ids = source.source.understood(self._question())
            if not self._is_left_to_ask(source, ids, has_full):
                continue
            self._asked.add((source, ids))
            if not any(ids):
                self.answers[source.name] = "not asked: it cannot look up this kind of id"
                continue
            offers = await self._offers(source, source.find(ids, self.downloads, self._work), is_main=True)
            self._keep(offers)
            return True
        return await self._ask_by_checksum(has_full)

    async def _ask_by_checksum(self, has_full: Origin | None) -> bool:
        """A program without a build id knows its debug file only by the checksum in `.gnu_debuglink`."""
        if not (self.reference and (crc := spell_crc(self.reference.debuglink_crc))):
            return False
        self.watched.add(crc)
        for source in self._sources:
            if self._is_left_to_ask(source, crc, has_full):
                self._asked.add((source, crc))
                offers = await self._offers(source, source.find_linked(crc, self._question(), self._work))
                self._keep(offers)
                if linked := [found.offer for found in offers if matching.is_linked(self.reference, found.offer.facts)]:
                    self.answers[source.name] = _describe_best(linked)
                return True
        return False

    def _is_left_to_ask(self, source: GuardedSource, question: ExecutableId | str, has_full: Origin | None) -> bool:
        """A directory costs nothing and tells nobody. Other sources are asked until a trusted file is full."""
        # Without an htlhash, nothing ties a store's copy to the image that this profile names.
        may_differ = source.source.reports_changes or (source.source.uses_hints and not self.wanted.htlhash)
        is_settled = has_full is Origin.OPERATOR or (has_full is Origin.IMAGE and not may_differ)
        if source.source.remote and is_settled and source.name not in self._work.announced_by:
            return False
        return source not in self._unavailable and (source, question) not in self._asked

    def _keep(self, offers: list[Candidate]) -> None:
        known = {(found.source, found.stamp) for found in self._found}
        self._found += [found for found in offers if (found.source, found.stamp) not in known]

    async def _offers(self, source: GuardedSource, asking: Awaitable[Answer], is_main: bool = False) -> list[Candidate]:
        try:
            answer = await asking
        except SourceUnavailable as error:
            self._unavailable.add(source)
            self.answers[source.name] = f"{Reason.SOURCE_UNAVAILABLE}: {error}"
            self._note_failure(source, error)
            return []
        self.expires = min(self.expires, answer.expires)
        self.problems += [found for found in answer.findings if isinstance(found, Rejection)]
        if is_main:
            self.answers[source.name] = self._describe(answer.findings)
        if answer.failure:
            self._note_failure(source, answer.failure)
            if is_main:
                self.answers[source.name] += f"; {Reason.SOURCE_UNAVAILABLE}: {answer.failure}"
        # Of two files that look alike the larger has more in it. The name makes the choice the same everywhere.
        offers = [Candidate(found, source) for found in answer.findings if isinstance(found, Offer)]
        return sorted(offers, key=lambda found: (-found.offer.origin, -found.offer.size, found.stamp))

    def _note_failure(self, source: GuardedSource, failure: SourceUnavailable) -> None:
        self.problems.append(Rejection(Reason.SOURCE_UNAVAILABLE, f"{source.name}: {failure}"))
        self.refusals += failure.is_refusal
        self.has_remote_failure |= source.source.remote

    def _describe(self, findings: Findings) -> str:
        said = [f"{found.reason}: {found.detail}" for found in findings if isinstance(found, Rejection)][:1]
        offers = [found for found in findings if isinstance(found, Offer) and found.facts.role is not Role.SPLIT]
        ids = matching.widened(self.wanted, self.reference)
        if ours := [offer for offer in offers if matching.belongs_to(ids, offer.facts)]:
            said.insert(0, _describe_best(ours))
        elif offers:
            said.append(f"{Reason.NOT_FOUND}: {offers[0].location} shares an id, but may be another program")
        return "; ".join(said) or Reason.NOT_FOUND.value


def _describe_best(offers: list[Offer]) -> str:
    best = max(offers, key=lambda offer: offer.facts.quality)
    return f"found {best.location} ({best.facts.quality.label})"
