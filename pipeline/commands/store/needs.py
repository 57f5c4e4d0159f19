"""Which files of a store need which others. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from symbolizer.acquire import matching
from symbolizer.executables import FileFacts, Role
from symbolizer.store.inventory import StoredFile
from symbolizer.store.layout import spell_crc


class Needs:
    """A program needs its other files, which share an id with it, and the dwz and split files of its DWARF."""

    def __init__(self, files: Iterable[StoredFile]) -> None:
        self._holders: dict[str, list[StoredFile]] = defaultdict(list)
        for file in files:
            for name in _names(file.facts) if file.facts else ():
                self._holders[name].append(file)

    def of(self, file: StoredFile) -> list[StoredFile]:
        facts = file.facts
        if not (file.record and facts and facts.role in (Role.EXECUTABLE, Role.DEBUG)):
            return []
        parts = [f"dwz {facts.needs_dwz}", *(f"unit {unit}" for unit in file.record.needs_units)]
        partners = (other for other in self._holding(_names(facts)) if other is not file)
        return [
            *(other for other in partners if other.facts and matching.is_same_program(facts, other.facts)),
            *self._holding(parts),
        ]

    def with_all_they_need(self, files: Sequence[StoredFile]) -> set[str]:
        """The digests of these files, of those that they need, and so on."""
        digests, pending = {file.sha256 for file in files}, list(files)
        while pending:
            needed = [file for file in self.of(pending.pop()) if file.sha256 not in digests]
            digests.update(file.sha256 for file in needed)
            pending += needed
        return digests

    def _holding(self, names: Iterable[str]) -> Iterable[StoredFile]:
        return {file.sha256: file for name in names for file in self._holders.get(name, ())}.values()


def _names(facts: FileFacts) -> list[str]:
    """What other files refer to this one by."""
    if facts.role is Role.SPLIT:
        return [f"unit {unit}" for unit in facts.split_units]
    if facts.role is Role.DWZ:
        return [f"dwz {facts.ids.gnu}"]
    gnu, go, _ = facts.ids.identifying()
    ids = gnu, go, spell_crc(facts.crc), spell_crc(facts.debuglink_crc)
    return [f"id {value}" for value in ids if value]
