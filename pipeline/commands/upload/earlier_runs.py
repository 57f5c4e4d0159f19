"""What earlier runs of `upload --running` learned on this host, so that an unchanged file is not read again."""

import json
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from pydantic import TypeAdapter

from pipeline.commands.upload.uploader import Stored
from symbolizer.acquire.remeasuring import is_unmeasured
from symbolizer.cache.disk import default_directory, key_of
from symbolizer.store import layout
from symbolizer.store.client import Store, for_each
from symbolizer.store.marks import MARK_EVERY_SECONDS, Marks

_REMEMBERED_SECONDS = 7 * 86400


class _Known(NamedTuple):
    sha256: str
    record_key: str
    renewed: float  # when this host last told the store that the file is in use


class EarlierRuns:
    """It only tells which record to ask the store for, so a file that was removed is uploaded again."""

    def __init__(self, store: Store, marks: Marks) -> None:
        self._store, self._marks = store, marks
        self.path = default_directory() / "running" / f"{key_of(store.url)}.json"
        self._known: dict[str, _Known] = {}
        with suppress(OSError, ValueError):
            self._known = TypeAdapter(dict[str, _Known]).validate_python(json.loads(self.path.read_bytes()))

    async def still_stored(self, labels: Mapping[str, str]) -> dict[str, Stored]:
        """Of the files with these signatures, those that the store has. Each costs one request, and one more a day."""
        running = {signature: self._known[signature] for signature in labels if signature in self._known}
        now = time.time()
        due = {signature: one for signature, one in running.items() if abs(now - one.renewed) > MARK_EVERY_SECONDS}
        await self._marks.confirm(one.sha256 for one in due.values())
        self._known |= {signature: one._replace(renewed=now) for signature, one in due.items()}
        keys = list({one.record_key for one in running.values()})
        records = dict(zip(keys, await for_each(keys, self._store.read), strict=True))
        found = {}
        for signature, (sha256, key, _) in running.items():
            record = layout.parse_record(records[key] or b"")
            if record and (facts := record.facts()) and not is_unmeasured(facts):
                found[signature] = Stored(labels[signature], sha256, record.size, facts, record.needs_units, False)
        return found

    def save(self, digests: Mapping[str, str], files: Iterable[Stored]) -> None:
        """`digests` has those that this run read, by signature. Raises OSError."""
        now = time.time()
        keys = {file.sha256: key for file in files for key in layout.record_keys(file.sha256, file.facts)}
        self._known |= {name: _Known(sha256, keys[sha256], now) for name, sha256 in digests.items() if sha256 in keys}
        recent = {name: known for name, known in self._known.items() if now - known.renewed < _REMEMBERED_SECONDS}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(recent))
        draft.replace(self.path)
