"""When each missing executable was first seen, in a form that outlives a process. No I/O."""

import hashlib
import struct
from collections.abc import Iterable
from typing import NamedTuple

from symbolizer.executables import ExecutableId

MOST_SIGHTINGS = 65_536

_MAGIC = b"otlp-symbolizer sightings 1\n"
_RECORD = struct.Struct(">Q?d8s")  # a `Sighting` and its key; records sort by when they were last seen
_KEY = slice(-8, None)


class Sighting(NamedTuple):
    last_seen: int  # Unix time in milliseconds
    is_missed: bool  # False once it has names, which overrules an older snapshot
    first_seen: float  # Unix time


class Sightings:
    """Keeps those that were seen last, packed, because most belong to programs that will never run again."""

    def __init__(self, snapshots: Iterable[bytes] = ()) -> None:
        self.changes = 0
        self._records: dict[bytes, bytes] = {}
        for snapshot in snapshots:
            self.merge(snapshot)

    def __len__(self) -> int:
        return len(self._records)

    def get(self, ids: ExecutableId) -> Sighting | None:
        record = self._records.get(_key(ids))
        return Sighting(*_RECORD.unpack(record)[:-1]) if record else None

    def put(self, ids: ExecutableId, sighting: Sighting) -> None:
        key = _key(ids)
        self._records[key] = _RECORD.pack(*sighting, key)
        self.changes += 1
        self._trim()

    def dump(self) -> bytes:
        return _MAGIC + b"".join(self._records.values())

    def merge(self, snapshot: bytes) -> None:
        """Takes the earliest first sighting, and the latest word on whether it is missed. Ignores other content."""
        if not snapshot.startswith(_MAGIC) or (len(snapshot) - len(_MAGIC)) % _RECORD.size:
            return
        for start in range(len(_MAGIC), len(snapshot), _RECORD.size):
            record = snapshot[start : start + _RECORD.size]
            if (known := self._records.setdefault(record[_KEY], record)) != record:
                last_seen, is_missed, first_seen, key = _RECORD.unpack(max(known, record))
                first_seen = min(first_seen, _RECORD.unpack(min(known, record))[2])
                self._records[key] = _RECORD.pack(last_seen, is_missed, first_seen, key)
        self._trim()

    def _trim(self) -> None:
        if len(self._records) > MOST_SIGHTINGS:
            kept = sorted(self._records.values())[-(MOST_SIGHTINGS * 9 // 10) :]
            self._records = {record[_KEY]: record for record in kept}


def _key(ids: ExecutableId) -> bytes:
    return hashlib.blake2b("\0".join(ids).encode(errors="surrogatepass"), digest_size=8).digest()
