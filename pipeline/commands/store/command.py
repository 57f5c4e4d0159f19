"""The four things that `store` does, and what each prints."""

import asyncio
import json
import time
from collections.abc import Coroutine, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from rich.filesize import decimal

from pipeline.commands.listing import offers_of, print_table
from pipeline.commands.store.needs import Needs
from pipeline.terminal import Failure, UsageError, count_of, printable, say
from symbolizer.executables import Role
from symbolizer.reasons import SourceUnavailable
from symbolizer.store.client import Store
from symbolizer.store.inventory import StoredFile, delete_files, list_files, read_records

_RECORD_FIELDS = ("name", "role", "offers", "gnu", "go", "htlhash", "needs_dwz")


class StoreCommand:
    def __init__(self, url: str, options: Mapping[str, str], as_json: bool) -> None:
        try:
            self._store = Store(url, options, patient=True)
        except ValueError as error:
            raise UsageError(f"--store: {error}") from None
        self._as_json = as_json

    def run(self, work: Coroutine[None, None, None]) -> None:
        try:
            asyncio.run(work)
        except SourceUnavailable as error:
            raise Failure(f"cannot use the store {self._store.url}: {error}") from None

    async def list_all(self) -> None:
        files = await self._read_all()
        self._print(files)
        say(_total(files))

    async def show(self, name: str) -> None:
        files = await self._read_all()
        needs, shown = Needs(files), self._called(name, files)
        digests = {file.sha256 for file in shown}
        related = {other.sha256: other for file in shown for other in needs.of(file) if other.sha256 not in digests}
        if self._as_json:
            self._print(shown, related=[_described(file) for file in related.values()])
            return
        for file in shown:
            print(*(printable(f"{key:<10} {value}") for key, value in _described(file).items() if value), "", sep="\n")
        if related:
            print("It is used together with:")
            self._print(list(related.values()))

    async def remove(self, name: str, even_if_needed: bool) -> None:
        files = await list_files(self._store)
        removed = self._called(name, files)
        await read_records(self._store, removed)
        parts = {file.sha256 for file in removed if file.facts and file.facts.role in (Role.DWZ, Role.SPLIT)}
        if parts and not even_if_needed:
            await read_records(self._store, files)
            needs = Needs(files)
            if users := [file for file in files if any(other.sha256 in parts for other in needs.of(file))]:
                raise Failure(
                    f"{name} is part of the DWARF of {count_of(len(users), 'other file')}, "
                    f"such as {printable(_name(users[0]))}. To remove it anyway, add --yes"
                )
        await delete_files(self._store, removed)
        self._print(removed, deleted=True)
        say(f"removed {_total(removed)}")

    async def prune(self, seconds: float, deletes: bool) -> None:
        cutoff = time.time() - seconds
        files = await self._read_all()
        # A kind of file that only a later release knows may be needed in ways that this one cannot see.
        recent = [file for file in files if file.last_seen >= cutoff or (file.record and not file.facts)]
        kept = Needs(files).with_all_they_need(recent)
        pruned = [file for file in files if file.sha256 not in kept]
        if deletes:
            await delete_files(self._store, pruned)
        needed = len(kept) - len(recent)
        self._print(pruned, deleted=deletes, kept=len(kept), kept_because_needed=needed)
        say(f"keeping {count_of(len(kept), 'file')}, of which {needed} only because a newer file needs them")
        say(f"removed {_total(pruned)}" if deletes else f"would remove {_total(pruned)}: add --yes to do it")

    async def _read_all(self) -> list[StoredFile]:
        files = await list_files(self._store)
        await read_records(self._store, files)
        return files

    def _called(self, name: str, files: Sequence[StoredFile]) -> list[StoredFile]:
        if not (called := [file for file in files if file.is_called(name)]):
            raise Failure(f"no file in {self._store.url} has the id or digest {printable(name)}")
        return called

    def _print(self, files: Sequence[StoredFile], **more: object) -> None:
        if self._as_json:
            print(json.dumps({"files": [_described(file) for file in files], **more}, indent=2), flush=True)
        else:
            print_table(("ID", "DIGEST", "OFFERS", "SIZE", "UPLOADED", "LAST SEEN", "NAME"), list(map(_row, files)))


def _described(file: StoredFile) -> dict[str, Any]:
    return {key: getattr(file.record, key, "") for key in _RECORD_FIELDS} | {
        "sha256": file.sha256,
        "size": file.size,
        "uploaded": _time(file.uploaded),
        "last_seen": _time(file.last_seen),
        "problem": _problem(file),
    }


def _row(file: StoredFile) -> tuple[str, ...]:
    first_id = file.record and (file.record.gnu or file.record.htlhash)
    offers = offers_of(file.facts) if file.facts else "unknown"
    name = f"{_name(file)} ({problem})" if (problem := _problem(file)) else _name(file)
    times = _time(file.uploaded), _time(file.last_seen)
    return first_id or "-", file.sha256[:12], offers, decimal(file.size), *times, name


def _name(file: StoredFile) -> str:
    return (file.record and file.record.name) or "-"


def _problem(file: StoredFile) -> str | None:
    if not file.record:
        return "its record is lost or damaged: upload it again"
    return None if file.size == file.record.size else "its content is lost or cut short: upload it again"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _total(files: Sequence[StoredFile]) -> str:
    return f"{count_of(len(files), 'file')} ({decimal(sum(file.size for file in files))})"
