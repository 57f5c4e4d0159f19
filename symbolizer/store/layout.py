"""Keys and records. Stores are kept for years: every later release must read what this one writes.

Everything under `v1/` is add-only, and each key ends in the digest of the file that it speaks of. So two uploads never
write different facts to one key, and two files with one id lie side by side.
"""

import re

from pydantic import BaseModel, NonNegativeInt, ValidationError

from symbolizer.executables import REDACTED, ExecutableId, FileFacts, Role
from symbolizer.index.layout import BUILDER_VERSION
from symbolizer.reasons import Quality
from symbolizer.store.origin import Origin

MAX_RECORD_BYTES = 16 << 20
SHA256 = re.compile(r"[0-9a-f]{64}")
_ID = re.compile(r"[0-9a-f]{1,254}")  # must fit in a file name

# Spelled out here, so that renaming a member elsewhere cannot change what is stored.
_ROLES = {"executable": Role.EXECUTABLE, "debug": Role.DEBUG, "dwz": Role.DWZ, "split": Role.SPLIT}
_OFFERS = {
    "nothing": Quality.NOTHING,
    "exported_names": Quality.EXPORTED_NAMES,
    "names": Quality.NAMES,
    "lines_and_inlines": Quality.LINES_AND_INLINES,
}
_ORIGINS = {"operator": Origin.OPERATOR, "image": Origin.IMAGE, "agent": Origin.AGENT}
_SAME_IN_FACTS = (
    "text_span",
    "text_digest",
    "is_go",
    "is_cgo",
    "has_dwarf",
    "needs_dwz",
    "debuglink_crc",
    "crc",
    "is_extract",
)


def file_key(sha256: str) -> str:
    return f"v1/files/{sha256}"


def id_prefixes(ids: ExecutableId) -> list[str]:
    """Where the records of files with any of these ids lie. An id that would be unsafe in a key has no place."""
    go = "" if ids.go == REDACTED else ids.go.encode(errors="replace").hex()
    spelled = {"htlhash": ids.htlhash, "go": go, "gnu": ids.gnu}
    return [f"v1/ids/{kind}/{digits}" for kind, digits in spelled.items() if _ID.fullmatch(digits)]


def ran_prefix(htlhash: str) -> str:
    """Where the records lie of the file with this htlhash, and of the files that its image held for it."""
    return f"v1/ids/htlhash/{htlhash}"


def spell_crc(crc: int | None) -> str:
    """A `.gnu_debuglink` checksum in the form of an id. Empty for none."""
    return "" if crc is None else f"crc-{crc:08x}"


def crc_prefix(crc: str) -> str:
    return f"v1/ids/crc/{crc.removeprefix('crc-')}"


def record_keys(sha256: str, facts: FileFacts) -> list[str]:
    """Where a file's record lies. Empty if nothing could find the file."""
    if facts.role is Role.SPLIT:
        return [split_key(sha256)] if facts.split_units else []
    by_crc = [] if facts.crc is None else [crc_prefix(spell_crc(facts.crc))]
    return [f"{prefix}/{sha256}" for prefix in (*id_prefixes(facts.ids), *by_crc)]


def unit_prefixes(units: tuple[str, ...]) -> list[str]:
    """Where empty objects name the .dwo and .dwp files that hold these units."""
    return [f"v1/units/{unit}" for unit in units if _ID.fullmatch(unit)]


def split_key(sha256: str) -> str:
    """The record of a .dwo or .dwp file. It lists every unit, so it is not repeated under each."""
    return f"v1/splits/{sha256}"


def index_key(key: str) -> str:
    return f"indexes/{BUILDER_VERSION}/{key}"


class Record(BaseModel):
    """What one file offers, as JSON. Unknown fields are ignored; a field that is added later needs a default."""

    name: str = ""  # its base name when it was first uploaded, for people only
    size: NonNegativeInt
    role: str
    offers: str
    gnu: str = ""
    go: str = ""
    htlhash: str = ""
    text_span: tuple[int, int] | None = None  # these two tell apart programs that were given one id
    text_digest: str = ""
    is_go: bool = False
    is_cgo: bool = False
    has_dwarf: bool = False
    needs_dwz: str = ""
    needs_units: tuple[str, ...] = ()
    holds_units: tuple[str, ...] = ()
    debuglink_crc: int | None = None
    crc: int | None = None
    is_extract: bool = False
    line_share: float | None = None
    origin: str = "operator"

    @classmethod
    def of(cls, name: str, size: int, facts: FileFacts, needs_units: tuple[str, ...] = ()) -> "Record":
        return cls(
            name=name,
            size=size,
            role=next(word for word, role in _ROLES.items() if role is facts.role),
            offers=next(word for word, quality in _OFFERS.items() if quality is facts.quality),
            **facts.ids._asdict(),
            **{field: getattr(facts, field) for field in _SAME_IN_FACTS},
            line_share=facts.line_share,
            needs_units=needs_units,
            holds_units=facts.split_units,
        )

    def facts(self) -> FileFacts | None:
        """None for a kind of file that only a later release knows."""
        if self.role not in _ROLES or self.offers not in _OFFERS:
            return None
        return FileFacts(
            ids=ExecutableId.of(self.gnu, self.go, self.htlhash),
            role=_ROLES[self.role],
            quality=_OFFERS[self.offers],
            is_split=bool(self.needs_units),
            split_units=self.holds_units,
            line_share=self._line_share(),
            **{field: getattr(self, field) for field in _SAME_IN_FACTS},
        )

    @property
    def supplied_by(self) -> Origin:
        """An origin that only a later release knows gets the least trust."""
        return _ORIGINS.get(self.origin, min(Origin))

    def with_origin(self, origin: Origin) -> "Record":
        return self.model_copy(update={"origin": next(word for word, one in _ORIGINS.items() if one is origin)})

    def _line_share(self) -> float | None:
        """The first release measured none. Only for DWARF is there any doubt."""
        if self.line_share is not None or _ROLES[self.role] in (Role.DWZ, Role.SPLIT):
            return self.line_share
        if self.is_go and _OFFERS[self.offers] is Quality.LINES_AND_INLINES:
            return 1.0
        return None if self.has_dwarf else 0.0


def parse_record(text: bytes) -> Record | None:
    """None if it is damaged."""
    try:
        return Record.model_validate_json(text)
    except ValidationError:
        return None
