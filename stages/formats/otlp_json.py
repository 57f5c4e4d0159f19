"""OTLP/JSON, both ways. Protobuf's own JSON code reads the Collector's hexadecimal ids as base64, without an error."""

import base64
import codecs
import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Error as ProtobufError
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from stages.errors import MalformedBatch, OverLimit, UnsupportedRevision
from stages.formats.signals import wrong_signal
from stages.limits import DEFAULT_LIMITS, Limits
from stages.otlp.checks import NUMBERS_PER_ENTRY
from stages.otlp.messages import Current
from stages.otlp.revisions import JSON_NAMES_BEFORE_1_8, JSON_NAMES_IN_1_8, decode_fully

Convert = Callable[[Any], Any]

# Decimal keeps every digit of an address or a time that was written as 1.7e18.
DECODER = json.JSONDecoder(parse_float=Decimal)
_ID_SIZES = {"profile_id": 16, "trace_id": 16, "span_id": 8}
_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}
_JSON_WEIGHT = 2
_JSON_STEP = 4096  # characters


def json_end(text: str, start: int, limits: Limits) -> int:
    """How far JSON may be parsed from `start`. Brackets and commas in strings count too, which spares parsing it."""
    entries = numbers = 0
    for at in range(start, len(text), _JSON_STEP):
        entries += text.count("{", at, at + _JSON_STEP) + text.count("[", at, at + _JSON_STEP)
        numbers += text.count(",", at, at + _JSON_STEP)
        if _JSON_WEIGHT * max(entries, numbers // NUMBERS_PER_ENTRY) > limits.max_entries:
            return at
    return len(text)


def too_much_json(limits: Limits) -> OverLimit:
    return limits.exceeded("max_entries", "its JSON has too many objects, lists or values")


def from_json(data: bytes, limits: Limits = DEFAULT_LIMITS) -> bytes:
    """Reads OTLP 1.8 or later, in either spelling, and returns today's protobuf. Raises MalformedBatch."""
    text = as_text(data)
    if json_end(text, 0, limits) < len(text):
        raise too_much_json(limits)
    try:
        document = DECODER.decode(text)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise not_json(error) from None
    return from_document(document)


def as_text(data: bytes) -> str:
    """Raises MalformedBatch."""
    try:
        return data.decode("utf-8-sig", "cut_off_character")
    except UnicodeDecodeError as error:
        place = len(data) - len(error.object) + error.start + 1  # the decoder does not count a byte-order mark
        raise MalformedBatch(f"its JSON is not valid utf-8 at byte {place}: save it as UTF-8") from None


def _keep_cut_off_character(error: Any) -> Any:
    """The kernel cuts a thread's name even within a character, and the Collector writes what is left of that."""
    ends_a_string = error.reason == "invalid continuation byte" and error.object[error.end : error.end + 1] == b'"'
    return codecs.lookup_error("surrogateescape" if ends_a_string else "strict")(error)


codecs.register_error("cut_off_character", _keep_cut_off_character)


def not_json(error: Exception) -> MalformedBatch:
    if isinstance(error, json.JSONDecodeError):
        problem = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
        return MalformedBatch(f"not JSON in UTF-8, or cut off: {problem}")
    return MalformedBatch(
        "its JSON is nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
    )


def from_document(document: Any) -> bytes:
    """`from_json` for what `DECODER` has parsed."""
    try:
        found = _read_message(ProfilesData.DESCRIPTOR, document)
        if not found and document.keys().isdisjoint(_readers(ProfilesData.DESCRIPTOR)) and document:
            raise _not_profiles(document)
        message: bytes = Current(**found).SerializeToString()
        Current.FromString(message)  # protobuf writes values that are nested deeper than it will read
        return message
    except _Unexpected as error:
        raise MalformedBatch(f"not OTLP/JSON: {error.path.lstrip('.')[-200:] or 'it'} should be {error}") from None
    except (RecursionError, ProtobufError):
        raise MalformedBatch("its JSON is nested too deeply") from None


def to_json(message: bytes) -> bytes:
    """One line, without its newline, spelled as the Collector spells it today. Raises MalformedBatch."""
    document = _write_message(ProfilesData.DESCRIPTOR, decode_fully(message))
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _not_profiles(document: dict[str, Any]) -> MalformedBatch:
    for signal, item in (("traces", "spans"), ("logs", "logs"), ("metrics", "metrics")):
        if f"resource_{item}" in document or f"resource{item.title()}" in document:
            return wrong_signal(signal)
    return MalformedBatch("it is JSON, but not OTLP profiles: it has no resourceProfiles")


class _Unexpected(Exception):
    """Says what was expected. The path grows as this rises."""

    path = ""


def _read_message(descriptor: Any, source: Any) -> dict[str, Any]:
    if type(source) is not dict:
        raise _Unexpected("an object")
    readers, found = _readers(descriptor), {}
    for key, value in source.items():
        if value is not None and key in readers:  # the specification has unknown keys ignored
            name, read = readers[key]
            try:
                found[name] = read(value)
            except _Unexpected as error:
                error.path = f".{key}{error.path}"
                raise
    return found


@cache
def _readers(descriptor: Any) -> dict[str, tuple[str, Convert]]:
    readers = {}
    for field in descriptor.fields:
        read = partial(_read_list, _reader(field)) if field.is_repeated else _reader(field)
        readers[field.name] = readers[field.json_name] = field.name, read
    for former, name in JSON_NAMES_IN_1_8.get(descriptor.name, {}).items():
        readers[former] = readers[name]
    for name in JSON_NAMES_BEFORE_1_8.get(descriptor.name, ()):
        readers[name] = readers[re.sub("_(.)", lambda match: match[1].upper(), name)] = name, _refuse_older
    if descriptor.name == "Profile":  # a list until 1.7
        read_one = readers["sample_type"][1]
        readers["sample_type"] = readers["sampleType"] = (
            "sample_type",
            lambda value: (_refuse_older if type(value) is list else read_one)(value),
        )
    return readers


def _refuse_older(_: Any) -> None:
    raise UnsupportedRevision


def _reader(field: Any) -> Convert:
    if field.message_type:
        return partial(_read_message, field.message_type)
    if field.cpp_type in _RANGES:
        return partial(_read_integer, _RANGES[field.cpp_type])
    if field.name in _ID_SIZES:
        return partial(_read_id, _ID_SIZES[field.name])
    return {
        FieldDescriptor.TYPE_STRING: _read_string,
        FieldDescriptor.TYPE_BYTES: _read_base64,
        FieldDescriptor.TYPE_BOOL: _read_bool,
        FieldDescriptor.TYPE_DOUBLE: _read_double,
    }[field.type]


def _read_list(read: Convert, source: Any) -> list[Any]:
    if type(source) is not list:
        raise _Unexpected("a list")
    found: list[Any] = []
    try:
        for element in source:
            found.append(read(element))
    except _Unexpected as error:
        error.path = f"[{len(found)}]{error.path}"
        raise
    return found


def _read_integer(allowed: range, value: Any) -> int:
    if type(value) is str and re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,2})?", value):
        value = Decimal(value)
    if type(value) is Decimal and value.adjusted() < 20 and value == value.to_integral_value():
        value = int(value)
    if type(value) is not int or value not in allowed:
        raise _Unexpected(f"a whole decimal number from {allowed.start} to {allowed.stop - 1}")
    return value


def _read_string(value: Any) -> bytes:
    if type(value) is not str:
        raise _Unexpected("a string")
    try:
        return value.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half a surrogate pair
        return value.encode(errors="replace")


def _read_base64(value: Any) -> bytes:
    try:
        digits = _read_string(value).rstrip(b"=")
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), b"-_", validate=True)
    except ValueError:
        raise _Unexpected("base64") from None


def _read_id(size: int, value: Any) -> bytes:
    """The two spellings of an id differ in length."""
    try:
        found = bytes.fromhex(value) if len(value) == 2 * size else _read_base64(value)
        if len(found) in (0, size):
            return found
    except (TypeError, ValueError, _Unexpected):
        pass
    raise _Unexpected(f"{size} bytes in hexadecimal or base64")


def _read_bool(value: Any) -> bool:
    if type(value) is not bool:
        raise _Unexpected("true or false")
    return value


def _read_double(value: Any) -> float:
    try:
        return float(str(value))
    except ValueError:
        raise _Unexpected("a number") from None


def _write_message(descriptor: Any, message: Any) -> dict[str, Any]:
    writers, written = _writers(descriptor), {}
    for field, value in message.ListFields():
        if writer := writers.get(field.name):  # 1.8's comments have no place today
            written[writer[0]] = writer[1](value)
    return written


@cache
def _writers(descriptor: Any) -> dict[str, tuple[str, Convert]]:
    return {
        field.name: (field.json_name, partial(_write_list, _writer(field)) if field.is_repeated else _writer(field))
        for field in descriptor.fields
    }


def _write_list(write: Convert, values: Any) -> list[Any]:
    return list(map(write, values[:]))


def _writer(field: Any) -> Convert:
    if field.message_type:
        return partial(_write_message, field.message_type)
    if field.name in _ID_SIZES:
        return bytes.hex
    if field.cpp_type in (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64):
        return str
    writers: dict[int, Convert] = {
        FieldDescriptor.TYPE_STRING: lambda text: text.decode(errors="replace"),
        FieldDescriptor.TYPE_BYTES: lambda data: base64.b64encode(data).decode(),
        FieldDescriptor.TYPE_DOUBLE: lambda number: number if math.isfinite(number) else json.dumps(number),
        FieldDescriptor.TYPE_BOOL: bool,
    }
    return writers.get(field.type, int)
