"""Small typed values in the cache. One that is lost, damaged or cannot be written is learnt again."""

from contextlib import suppress
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from symbolizer.cache.disk import DiskCache, Kind
from symbolizer.common.threads import FILES, in_thread

T = TypeVar("T")


async def read_note(cache: DiskCache, kind: TypeAdapter[T], key: str) -> T | None:
    with suppress(ValidationError):
        return await in_thread(FILES, lambda: kind.validate_python(cache.read_json(Kind.CATALOGS, key)))
    return None


async def write_note(cache: DiskCache, key: str, value: object) -> None:
    with suppress(OSError):
        await in_thread(FILES, cache.write_json, Kind.CATALOGS, key, value)
