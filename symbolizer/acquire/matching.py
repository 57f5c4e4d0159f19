"""Which files belong to an executable, and which of them to index. No I/O."""

import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from symbolizer.executables import ExecutableId, FileFacts, Role
from symbolizer.reasons import Quality
from symbolizer.store.origin import Origin

_SET_BY_HAND = "its Go build id was set by hand, as Bazel does, so other programs share it"

_HEX = re.compile(r"(?:[0-9a-f]{2}){1,64}")
_GO_ID = re.compile(r"[ -~]{1,200}")
_USUAL_DIGITS = (16, 32, 40)  # of xxhash, of md5 and uuid, and of sha1
_PADDED_DIGITS = 32
_LEAST_DIGITS = 8  # of an id, and of padding that cannot be chance


class Ambiguous(Exception):
    """The ids fit more than one program."""


class Rank(NamedTuple):
    """Orders the indexes that one executable could have. Greater is better."""

    quality: Quality
    origin: Origin  # the most trusted that offers this quality
    has_go_table: bool
    has_dwarf: bool
    is_whole: bool  # it has the dwz and split files that it refers to
    line_share: float  # 0 where it was never measured
    is_loadable: bool  # so it knows the true file offsets, and the PLT
    files: int

    @classmethod
    def of(cls, files: Sequence[FileFacts], origin: Origin = Origin.OPERATOR) -> "Rank":
        loadable = [facts for facts in files if facts.role is Role.EXECUTABLE]
        has_go_table, has_dwarf = any(facts.is_go for facts in loadable), any(facts.has_dwarf for facts in files)
        quality, line_share = max(facts.quality for facts in files), max(map(_line_share, files))
        return cls(quality, origin, has_go_table, has_dwarf, True, line_share, bool(loadable), len(files))

    def is_full(self, program: FileFacts) -> bool:
        """Whether no other file could add a name, a line or an inlined call."""
        if self.quality < Quality.LINES_AND_INLINES or not self.is_whole:
            return False
        return self.has_go_table and (self.has_dwarf or not program.is_cgo) if program.is_go else True


def well_formed(ids: ExecutableId) -> ExecutableId:
    """Without what cannot be an id. The hexadecimal ones that remain are safe in a path or a URL."""
    gnu, go, htlhash = ExecutableId.of(*ids)
    return ExecutableId(
        gnu if _HEX.fullmatch(gnu) else "",
        go if _GO_ID.fullmatch(go) else "",
        htlhash if _HEX.fullmatch(htlhash) else "",
    )


def other_readings(ids: ExecutableId) -> list[ExecutableId]:
    """What the ids may stand for, if no file has them as they are. perf and others pad a short GNU id with zeros."""
    gnu, digits = ids.gnu, len(ids.gnu.rstrip("0"))
    shortest = digits + digits % 2
    if len(gnu) < _PADDED_DIGITS or shortest < _LEAST_DIGITS:
        return []
    lengths = sorted({shortest, *_USUAL_DIGITS}, reverse=True)  # the id itself may end in zeros
    return [ids._replace(gnu=gnu[:length]) for length in lengths if shortest <= length <= len(gnu) - _LEAST_DIGITS]


def corrected(wanted: ExecutableId, files: Iterable[FileFacts]) -> ExecutableId:
    """With the GNU id of the very file that ran, if the profile padded it, or gave the htlhash in its place."""
    for facts in files:
        true = wanted._replace(gnu=well_formed(facts.ids).gnu)
        if is_exact(wanted, facts) and (wanted.gnu == wanted.htlhash or true in other_readings(wanted)):
            return true
    return wanted


def is_set_by_hand(ids: ExecutableId) -> bool:
    """Whether it has build ids, but only such as other programs share."""
    gnu, go, _ = ids.identifying()
    return bool(ids.gnu or ids.go) and not (gnu or go)


def is_exact(wanted: ExecutableId, facts: FileFacts) -> bool:
    """Whether this is the very file that ran."""
    return bool(wanted.htlhash) and wanted.htlhash == facts.ids.htlhash


def build_ids_conflict(one: ExecutableId, other: ExecutableId) -> bool:
    return _differ(one.gnu, other.gnu) or _differ(one.go, other.go)


def is_same_program(one: FileFacts, other: FileFacts) -> bool:
    """A linker takes any id that it is given, so files with one id must also agree on their code."""
    return not (
        build_ids_conflict(one.ids, other.ids)
        or _differ(one.text_span, other.text_span)
        or _differ(one.text_digest, other.text_digest)
    )


def belongs_to(wanted: ExecutableId, facts: FileFacts) -> bool:
    if facts.role not in (Role.EXECUTABLE, Role.DEBUG) or build_ids_conflict(wanted, facts.ids):
        return False
    if is_exact(wanted, facts):
        return True
    return _shares_a_build_id(wanted.identifying(), facts.ids.identifying())


def is_reference_of(wanted: ExecutableId, facts: FileFacts) -> bool:
    """Whether a search for these ids, in any of their readings, could have settled on this file."""
    return any(belongs_to(ids, facts) for ids in (corrected(wanted, [facts]), *other_readings(wanted)))


def is_index_of(indexed: ExecutableId, files: Sequence[FileFacts]) -> bool:
    """Whether an index with these ids can have been built from these files."""
    if any(build_ids_conflict(indexed, facts.ids) for facts in files):
        return False
    if any(_shares_a_build_id(indexed.identifying(), facts.ids) for facts in files):
        return True
    # A debug file has no htlhash, and a file that was given by its path has a longer digest in its place.
    hashes = [facts.ids.htlhash for facts in files if len(facts.ids.htlhash) == len(indexed.htlhash)]
    return indexed.gnu in (facts.ids.gnu for facts in files) and (indexed.htlhash in hashes or not hashes)


def is_linked(program: FileFacts, other: FileFacts) -> bool:
    """Whether `other` is the file that the program's `.gnu_debuglink` means. 32 bits alone could agree by chance."""
    return (
        program.debuglink_crc is not None
        and program.debuglink_crc == other.crc
        and program.text_span == other.text_span
        and is_same_program(program, other)
    )


def widened(wanted: ExecutableId, reference: FileFacts | None) -> ExecutableId:
    """With the build ids that a file of this executable reveals: they lead to its debug file."""
    if reference is None:
        return wanted
    revealed = well_formed(reference.ids)
    return wanted._replace(gnu=wanted.gnu or revealed.gnu, go=wanted.go or revealed.go)


def find_reference(wanted: ExecutableId, files: Sequence[FileFacts], earlier: FileFacts | None) -> FileFacts | None:
    """The file that says which program `wanted` is, or None. `earlier` said so before, and may be gone by now.

    Raises `Ambiguous` rather than choose between programs.
    """
    matches = [facts for facts in files if belongs_to(wanted, facts)]
    exact = [facts for facts in matches if is_exact(wanted, facts)]
    if not exact and earlier and is_exact(wanted, earlier):
        return earlier
    contenders = list(dict.fromkeys(exact or matches))
    if not all(is_same_program(*pair) for pair in combinations(contenders, 2)):
        raise Ambiguous("different programs have this id, and none is known to be the one that ran")
    if contenders:
        return max(contenders, key=lambda facts: facts.role is Role.EXECUTABLE)
    if is_set_by_hand(wanted) and not wanted.htlhash:
        raise Ambiguous(f"{_SET_BY_HAND}, and the profile gives no htlhash")
    if any(_shares_a_build_id(wanted, facts.ids) and is_set_by_hand(facts.ids) for facts in files):
        raise Ambiguous(f"{_SET_BY_HAND}, and no file has the htlhash of this one")
    return None


def certainly_of(ids: ExecutableId, reference: FileFacts, files: Sequence[FileFacts]) -> set[FileFacts]:
    """The files of the reference's program, but no debug file that would also fit a rival with the same id."""
    matches = {facts for facts in files if belongs_to(ids, facts)}
    rivals = {facts for facts in matches if not is_same_program(reference, facts)}
    return {facts for facts in files if is_linked(reference, facts)} | {
        facts
        for facts in matches - rivals
        if is_exact(ids, facts) or not any(is_same_program(facts, rival) for rival in rivals)
    }


def choose(files: Sequence[FileFacts], origins: Sequence[Origin] = ()) -> list[int]:
    """The positions of the files of one program that are worth merging, the best first. The earlier of equals wins."""
    origins = origins or [Origin.OPERATOR] * len(files)
    ranked = sorted(range(len(files)), key=lambda at: _worth(files[at], origins[at]), reverse=True)
    chosen = ranked[:1]
    if chosen and files[chosen[0]].role is not Role.EXECUTABLE:
        chosen += [at for at in ranked if files[at].role is Role.EXECUTABLE][:1]
    if all(files[at].quality is not Quality.NAMES for at in chosen):  # for code that the DWARF leaves out
        chosen += [at for at in ranked if files[at].quality is Quality.NAMES][:1]
    return chosen


def _worth(facts: FileFacts, origin: Origin) -> tuple[float, ...]:
    completeness = _line_share(facts), not facts.is_extract, not facts.needs_dwz, facts.role is Role.EXECUTABLE
    return facts.quality, facts.has_dwarf, origin, *completeness


def _line_share(facts: FileFacts) -> float:
    """Rounded, because two forms of one file's DWARF measure a little differently."""
    return round(facts.line_share or 0.0, 1)


def _differ(one: object, other: object) -> bool:
    return bool(one and other and one != other)


def _shares_a_build_id(one: ExecutableId, other: ExecutableId) -> bool:
    return bool((one.gnu and one.gnu == other.gnu) or (one.go and one.go == other.go))
