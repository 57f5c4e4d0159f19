"""The base of every configuration section, and the value types that they share."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, WithJsonSchema

TENANT_HEADER = "X-Scope-OrgID"  # as Pyroscope and Grafana's other backends call it
_SECRET_HEADER = re.compile("auth|bearer|cookie|credential|dsn|honeycomb|jwt|key|pass|secret|session|sig|token")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = r"(\d+\.?\d*|\.\d+)(ns|us|µs|μs|ms|s|m|h)"
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}


class Section(BaseModel):
    """Unknown keys are errors. An attribute's docstring is its description in the JSON Schema and the docs."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,  # the input may be a secret
        defer_build=True,
    )

    refused_keys: ClassVar[Mapping[str, str]] = {}
    """Keys of the Collector's that we cannot honour, each with what to tell the user."""
    holds_components: ClassVar[bool] = False
    """Whether a key here may carry a name, as in `kafka/raw`."""
    is_off_without_keys: ClassVar[bool] = False
    """Whether its bare key is an error, because the section alone would turn nothing on."""
    off_when_empty: ClassVar[tuple[str, ...]] = ()
    """Keys for which empty text means something. For any other it is an error."""


def parse_duration(value: Any) -> float:
    """Go's durations, in seconds. A bare number is refused: the Collector would read `30` as 30 nanoseconds."""
    text = str(value).removeprefix("+")
    if text == "0":
        return 0.0
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError("expected a duration with its unit, such as 250ms, 30s or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))


def parse_byte_size(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", str(value).lower())
    if not match or match[2] not in _BYTES:
        raise ValueError("expected a size, such as 1000000, 16MiB or 10GB")
    return int(float(match[1]) * _BYTES[match[2]])


def _split_at_commas(value: Any) -> Any:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


# Defaults are written as seconds and bytes, since pydantic does not validate them.
Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": ["string", "integer"]})]
ByteSize = Annotated[
    int, Field(gt=0), BeforeValidator(parse_byte_size), WithJsonSchema({"type": ["string", "integer"]})
]
StringList = Annotated[
    list[str],
    BeforeValidator(_split_at_commas),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
]
Interval = Annotated[Duration, Field(gt=0)]


def only(honoured: object, why: str) -> AfterValidator:
    """For a key of the Collector's that has one value which we can honour."""

    def check(value: object) -> object:
        if value != honoured:
            raise ValueError(f"only {str(honoured).lower()} is supported: {why}")
        return value

    return AfterValidator(check)


def revealed(secrets: Mapping[str, SecretStr]) -> dict[str, str]:
    return {name: value.get_secret_value() for name, value in secrets.items()}


def check_http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # whose text quotes the URL
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise ValueError("expected a URL that starts with http:// or https://")
    return url


def is_secret_header(name: str) -> bool:
    return bool(_SECRET_HEADER.search(name.lower()))


def check_header_name(name: str) -> None:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("a header's name may hold only letters, digits and a few marks such as - and _")
