"""The values of replay's flags. The command line imports this, so it stays light."""

import re
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from pipeline.terminal import UsageError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_AGE_PART = r"(\d+(?:\.\d+)?)([smhd])"
_EPOCH = datetime.fromtimestamp(0, UTC)


class Format(StrEnum):
    OTLP = "otlp"
    OTLP_JSON = "otlp-json"
    PPROF = "pprof"
    FOLDED = "folded"
    HTML = "html"

    @property
    def is_merged(self) -> bool:
        return self not in (Format.OTLP, Format.OTLP_JSON)


class Names(StrEnum):
    FULL = "full"
    SHORT = "short"


_SUFFIXES = {
    Format.HTML: (".html", ".htm"),
    Format.FOLDED: (".folded", ".collapsed"),
    Format.PPROF: (".pprof", ".pprof.gz", ".pgo", ".pb.gz"),
    Format.OTLP_JSON: (".json", ".jsonl"),
}


def format_of(output: str) -> Format:
    """The one that a file's suffix stands for."""
    return next((kind for kind, suffixes in _SUFFIXES.items() if output.lower().endswith(suffixes)), Format.OTLP)


def parse_time(flag: str, text: str) -> datetime:
    """RFC 3339, in UTC unless it says otherwise, or an age such as `1h30m`."""
    try:
        if re.fullmatch(f"-?(?:{_AGE_PART})+", text):
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_AGE_PART, text))
            return max(datetime.now(UTC) - timedelta(seconds=seconds), _EPOCH)
        if re.match(r"\d{4}-", text):
            time = datetime.fromisoformat(text.upper())
            return max(time if time.tzinfo else time.replace(tzinfo=UTC), _EPOCH)
    except (ValueError, OverflowError):
        pass
    raise UsageError(
        f"{flag} {text!r} is not a time. Write it as 2026-03-01T14:00:00Z, 2026-03-01, or an age such as 2h"
    )


def parse_bound(flag: str, text: str | None) -> int | datetime | None:
    """A plain number is an offset."""
    if text is None:
        return None
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else parse_time(flag, text)


def parse_pairs(
    flag: str, texts: list[str] | None, *, fold_case: bool = False
) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """The values that were given for each key."""
    values: dict[str, tuple[str, ...]] = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not (key and equals):  # it is not repeated, since a header may be a credential
            raise UsageError(f"{flag} takes a name, then =, then a value or a pattern. NAME='*' means any value")
        key = key.lower() if fold_case else key
        values[key] = (*values.get(key, ()), value)
    return tuple(values.items())


def nanoseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1) * 1000
