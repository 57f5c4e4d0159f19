"""Which batches have today's dictionary. No message carries a version, so the shapes of its fields must tell."""

from collections.abc import Iterator

from stages.wire import LEN, fields

_RESOURCES, _DICTIONARY, _SCOPES, _PROFILES, _ATTRIBUTE_TABLE = 1, 2, 2, 2, 6
_STRING_TABLE_IN_1_6 = 6
_ATTRIBUTE_KEY_IN_1_7 = 1  # a string there, and an index since
_LOCATION_INDICES_IN_1_7 = 3  # a packed list there, and a time since


def has_current_dictionary(message: bytes) -> bool:
    """Whether this is OTLP 1.8 or later. Raises MalformedBatch when it is not protobuf."""
    top = {number for number, wire_type, _ in fields(message) if wire_type == LEN}
    if _STRING_TABLE_IN_1_6 in top or _DICTIONARY not in top:
        return False
    return not (
        _has(message, _DICTIONARY, _ATTRIBUTE_TABLE, _ATTRIBUTE_KEY_IN_1_7)
        or _has(message, _RESOURCES, _SCOPES, _PROFILES, _LOCATION_INDICES_IN_1_7)
    )


def _has(message: bytes, *path: int) -> bool:
    return next(_nested(message, path), None) is not None


def _nested(message: bytes, path: tuple[int, ...]) -> Iterator[bytes]:
    for number, wire_type, value in fields(message):
        if number == path[0] and wire_type == LEN:
            yield from _nested(value, path[1:]) if path[1:] else [value]
