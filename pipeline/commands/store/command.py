"""The four things that `store` does, and what each prints."""

import asyncio
import json
import time
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any

from rich.filesize import decimal

from pipeline.commands.listing import offers_of, percent, print_table, utc_time
from pipeline.commands.store import pruning
from pipeline.commands.store.needs import Needs
from pipeline.terminal import Failure, UsageError, count_of, printable, say
from symbolizer.acquire.remeasuring import Remeasurer
from symbolizer.reasons import SourceUnavailable
from symbolizer.sources.store import StoreSource
from symbolizer.store.client import for_each
from symbolizer.store.inventory import StoredFile, delete_file, list_files, read_records
from symbolizer.store.layout import Record
from symbolizer.store.origin import Origin

_RECORD_FIELDS = ("name", "role", "offers", "gnu", "go", "htlhash", "needs_dwz", "origin")


class StoreCommand:
    def __init__(self, url: str, options: Mapping[str, str], as_json: bool) -> None:
        try:
            self.source = StoreSource(url, options, patient=True)
        except ValueError as error:
            raise UsageError(f"--store: {error}") from None
        self._store, self._as_json = self.source.store, as_json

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
        remeasurer = Remeasurer(self._store)
        for file in (*shown, *related.values()):
            if file.record and file.facts and (facts := await remeasurer.facts(file.sha256, file.size, file.facts)):
                measured = Record.of("", file.size, facts).model_dump(include={"offers", "line_share"})
                file.record, file.facts = file.record.model_copy(update=measured), facts
        if self._as_json:
            self._print(shown, related=[_described(file) for file in related.values()])
            return
        for file in shown:
            described = _described(file) | {"line_share": file.facts and percent(file.facts.line_share)}
            print(*(printable(f"{key:<10} {value}") for key, value in described.items() if value), "", sep="\n")
        if related:
            print("It is used together with:")
            self._print(list(related.values()))

    async def remove(self, name: str, even_if_needed: bool) -> None:
        files = await list_files(self._store)
        removed = self._called(name, files)
        await read_records(self._store, removed)
        parts = {file.sha256 for file in removed if file.is_part}
        if parts and not even_if_needed:
            await read_records(self._store, files)
            needs = Needs(files)
            if users := [file for file in files if any(other.sha256 in parts for other in needs.of(file))]:
                raise Failure(
                    f"{name} is part of the DWARF of {count_of(len(users), 'other file')}, "
                    f"such as {printable(_name(users[0]))}. To remove it anyway, add --yes"
                )
        await for_each(removed, lambda file: delete_file(self._store, file))
        self._print(removed, deleted=True)
        say(f"removed {_total(removed)}")

    async def prune(self, seconds: float, deletes: bool, without_marks: bool) -> None:
        cutoff = time.time() - seconds
        if not without_marks:
            await pruning.require_marks(self._store, cutoff)
        files = await self._read_all()
        plan = pruning.Plan(files, cutoff)
        pruned = await plan.carry_out(self._store) if deletes else plan.unused()
        kept = len(files) - len(pruned)
        needed = kept - len(plan.recent)
        self._print(pruned, deleted=deletes, kept=kept, kept_because_needed=needed)
        say(f"keeping {count_of(kept, 'file')}, of which {needed} only because a newer file needs them")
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
        "line_share": file.facts.line_share if file.facts else None,
        "sha256": file.sha256,
        "size": file.size,
        "uploaded": utc_time(file.uploaded),
        "last_seen": utc_time(file.last_seen),
        "problem": _problem(file),
    }


def _row(file: StoredFile) -> tuple[str, ...]:
    first_id = file.record and (file.record.gnu or file.record.htlhash)
    offers = offers_of(file.facts) if file.facts else "unknown" if file.keys else "no record"
    name = f"{_name(file)} ({note})" if (note := _problem(file) or _supplier(file)) else _name(file)
    times = utc_time(file.uploaded), utc_time(file.last_seen)
    return first_id or "-", file.sha256[:12], offers, decimal(file.size), *times, name


def _name(file: StoredFile) -> str:
    return (file.record and file.record.name) or "-"


def _supplier(file: StoredFile) -> str | None:
    return f"from an {file.record.origin}" if file.record and file.record.supplied_by < Origin.OPERATOR else None


def _problem(file: StoredFile) -> str | None:
    if not file.record:  # an image's file has none until a profile shows that it ran
        return "its record is lost or damaged: upload it again" if file.keys else None
    return None if file.size == file.record.size else "its content is lost or cut short: upload it again"


def _total(files: Sequence[StoredFile]) -> str:
    return f"{count_of(len(files), 'file')} ({decimal(sum(file.size for file in files))})"
