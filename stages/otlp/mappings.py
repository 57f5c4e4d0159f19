"""What the dictionary's attributes say: which executable a mapping is, and what kind of frame a location is."""

import re
from functools import lru_cache

from stages.otlp.dictionary import Dictionary
from stages.otlp.schema import tag_of
from stages.wire.reader import Reader
from symbolizer.executables import REDACTED, ExecutableId

# A location with several attributes is of the greatest kind among them. The last is interpreted or unknown code.
UNTYPED, NATIVE, GO, KERNEL, OTHER = range(5)
_KINDS = {b"native": NATIVE, b"rust": NATIVE, b"go": GO, b"kernel": KERNEL}
_FRAME_TYPE_KEY = b"profile.frame.type"
_NOT_READ = 255

_GNU, _GO, _HTLHASH = range(3)
_ID_KEYS = {
    b"process.executable.build_id.gnu": _GNU,
    b"process.executable.build_id.go": _GO,
    b"process.executable.build_id.htlhash": _HTLHASH,
    b"process.executable.build_id.profiling": _HTLHASH,  # its former name
}
_HTLHASH_DIGITS = 32
_HEXADECIMAL = re.compile(rb"(?:[0-9a-fA-F]{2})+")
_GO_ID = re.compile(rb"[\w-]{20}(?:/[\w-]{20})+|" + REDACTED.encode())
_LONGEST_TEXT = 512  # every mapping may share one huge string

_KEY, _VALUE = tag_of("KeyValueAndUnit.key_strindex"), tag_of("KeyValueAndUnit.value")
_STRING, _STRING_INDEX = tag_of("AnyValue.string_value"), tag_of("AnyValue.string_value_strindex")
_MAPPING_ATTRIBUTES = tag_of("Mapping.attribute_indices")


class Attributes:
    def __init__(self, dictionary: Dictionary) -> None:
        self._table, self._strings = dictionary.attributes, dictionary.strings
        self._kinds = bytearray([_NOT_READ]) * self._table.size
        self._ids: dict[int, tuple[int | None, bytes]] = {}

    def frame_kind(self, index: int) -> int:
        if index >= self._table.size:
            return OTHER  # it may have been the frame's type
        if self._kinds[index] == _NOT_READ:
            key, value = self._read(index)
            self._kinds[index] = (
                OTHER if key is None else _KINDS.get(value, OTHER) if key == _FRAME_TYPE_KEY else UNTYPED
            )
        return self._kinds[index]

    def executable_of(self, mapping: Reader) -> ExecutableId | None:
        ids = [b"", b"", b""]
        while mapping.next():
            if mapping.holds_numbers(_MAPPING_ATTRIBUTES):
                indices = mapping.inside()
                while indices.next_number():
                    kind, value = self._id(indices.index())
                    if kind is not None:
                        ids[kind] = value
        return _executable(*ids)

    def _id(self, index: int) -> tuple[int | None, bytes]:
        if index >= self._table.size:
            return None, b""
        if (found := self._ids.get(index)) is None:
            key, value = self._read(index)
            found = self._ids[index] = _ID_KEYS.get(key or b""), value
        return found

    def _read(self, index: int) -> tuple[bytes | None, bytes]:
        """The key, or None if it dangles, and the value if it is a string."""
        attribute, text = self._table.entry(index), b""
        key = attribute.number(_KEY)
        while attribute.find(_VALUE):
            value = attribute.inside()
            while value.next():
                if value.tag == _STRING:
                    text = value.inside().head(_LONGEST_TEXT)
                elif value.tag == _STRING_INDEX:
                    text = self._strings.entry(value.index()).head(_LONGEST_TEXT) if value.index() else b""
        return self._strings.entry(key).head(_LONGEST_TEXT) if key < self._strings.size else None, text


def is_from_ebpf_profiler(ids: ExecutableId) -> bool:
    """Only it calls an id an htlhash. One that was sent as a GNU id may be either."""
    return ids.htlhash not in ("", ids.gnu)


def _go_id_as_text(sent: bytes) -> bytes:
    """Parca's tools write a Go id in hexadecimal."""
    text = bytes.fromhex(sent.decode()) if _HEXADECIMAL.fullmatch(sent) else b""
    return text if _GO_ID.fullmatch(text) else sent


@lru_cache(maxsize=8192)  # the same object is also quicker to find, wherever it is a key
def _executable(*ids: bytes) -> ExecutableId | None:
    gnu, go, htlhash = (_go_id_as_text(text).decode(errors="replace") for text in ids)
    # pprof has one build id, and its converters call whatever it holds a GNU id.
    if ("/" in gnu or gnu == REDACTED) and go in ("", gnu):
        gnu, go = "", gnu
    elif len(gnu) == _HTLHASH_DIGITS and not htlhash:  # it is sought as both, and the file that is found tells which
        htlhash = gnu
    return ExecutableId.of(gnu, go, htlhash) if gnu or go or htlhash else None
