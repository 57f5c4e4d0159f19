"""What a run of `upload` did, as a listing or as JSON."""

import json
from collections import Counter
from dataclasses import dataclass, field

from rich.filesize import decimal

from pipeline.commands.listing import offers_of, print_table
from pipeline.commands.upload.judging import Verdict
from pipeline.commands.upload.uploader import Stored
from pipeline.terminal import count_of, say
from symbolizer.packages.unpack import OTHER_FILE, Problem, Skipped
from symbolizer.reasons import Quality
from symbolizer.store.layout import Record

_NAMES_SHOWN = 10


@dataclass
class Report:
    is_dry_run: bool
    required: Quality | None
    files: dict[str, Stored] = field(default_factory=dict)  # by digest
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    new_indexes: int = 0
    _skipped: Counter[str] = field(default_factory=Counter)
    _skipped_names: dict[str, list[str]] = field(default_factory=dict)

    def add(self, outcome: Stored | Problem | Skipped) -> None:
        if isinstance(outcome, Stored):
            self.files.setdefault(outcome.sha256, outcome)
        elif isinstance(outcome, Problem):
            self.problems.append(outcome)
            say(f"error: {outcome.label}: {outcome.detail}")
        else:
            self._skipped[outcome.reason] += 1
            if outcome.reason != OTHER_FILE:  # a source tree has thousands
                self._skipped_names.setdefault(outcome.reason, []).append(outcome.label)

    def shortfalls(self) -> list[Problem]:
        """The programs that offer less than was required."""
        return [Problem(file.label, detail) for file in self.files.values() if (detail := self._shortfall(file))]

    def print_listing(self) -> None:
        rows = []
        for file in self.files.values():
            notes, ids = "; ".join(self._notes(file)), file.facts.ids
            label = f"{file.label} ({notes})" if notes else file.label
            rows.append((self._status(file), offers_of(file.facts), ids.gnu or ids.htlhash or "-", label))
        print_table(("STATUS", "OFFERS", "ID", "FILE"), rows)

    def say_summary(self) -> None:
        for reason, count in self._skipped.items():
            names = self._skipped_names.get(reason, [])
            more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
            listed = f": {', '.join(names[:_NAMES_SHOWN])}{more}" if names else ""
            say(f"skipped {count_of(count, 'file')} ({reason}){listed}")
        sizes = [file.size for file in self.files.values() if file.is_new]
        verb = "would be uploaded" if self.is_dry_run else "uploaded"
        say(f"{len(sizes)} {verb} ({decimal(sum(sizes))}), {len(self.files) - len(sizes)} already there")

    def print_json(self, failure: str | None) -> None:
        document = {
            "ok": failure is None,
            "failure": failure,
            "dry_run": self.is_dry_run,
            "files": [self._described(file) for file in self.files.values()],
            "skipped": [
                {"reason": reason, "count": count, "files": self._skipped_names.get(reason, [])}
                for reason, count in self._skipped.items()
            ],
            "errors": [{"file": problem.label, "error": problem.detail} for problem in self.problems],
            "new_indexes": self.new_indexes,
        }
        print(json.dumps(document, indent=2), flush=True)

    def _described(self, file: Stored) -> dict[str, object]:
        verdict = self.verdicts.get(file.sha256)
        return {
            "file": file.label,
            "status": self._status(file).replace(" ", "_"),
            "sha256": file.sha256,
            **Record.of("", file.size, file.facts).model_dump(
                include={"size", "role", "offers", "line_share", *file.facts.ids._fields}
            ),
            "offers_with_partners": verdict.best.quality.name.lower() if verdict else None,
            "line_share_with_partners": verdict.best.line_share if verdict else None,
            "meets_requirement": not self._shortfall(file) if self.required and verdict and file.is_program else None,
            "notes": self._notes(file),
        }

    def _status(self, file: Stored) -> str:
        return ("would upload" if self.is_dry_run else "uploaded") if file.is_new else "skipped"

    def _notes(self, file: Stored) -> list[str]:
        verdict = self.verdicts.get(file.sha256)
        return verdict.notes + verdict.lacks if verdict else []

    def _shortfall(self, file: Stored) -> str | None:
        verdict = self.verdicts.get(file.sha256)
        return verdict.shortfall(self.required) if self.required and verdict and file.is_program else None
