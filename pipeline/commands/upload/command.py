"""One run of `upload`: its steps in order, and its progress."""

import asyncio
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from pipeline.commands.upload.dry_run import DryRunStore
from pipeline.commands.upload.earlier_runs import EarlierRuns
from pipeline.commands.upload.indexing import build_indexes
from pipeline.commands.upload.inputs import read_input
from pipeline.commands.upload.judging import Judge
from pipeline.commands.upload.report import Report
from pipeline.commands.upload.running import RunningFiles
from pipeline.commands.upload.uploader import Uploader, in_batches
from pipeline.terminal import Failure, UsageError, count_of, printable, say
from symbolizer.acquire.jobs import split_units_needed
from symbolizer.packages.images import DEFAULT_PLATFORMS, ImageReader
from symbolizer.packages.unpack import Copy, Found, Problem, ScratchFull, Unpacker
from symbolizer.reasons import Quality, SourceUnavailable
from symbolizer.settings import Settings
from symbolizer.sources.store import StoreSource
from symbolizer.store.client import for_each
from symbolizer.store.layers import StoredManifests, record_layers
from symbolizer.store.origin import Origin
from symbolizer.store.writer import StoreWriter


@dataclass(frozen=True, kw_only=True)
class UploadOptions:
    names: Sequence[str]
    pids: Sequence[int] | None  # None without --running, and empty for all processes
    url: str
    store_options: Mapping[str, str]
    with_indexes: bool
    platforms: tuple[str, ...]
    plain_http: bool
    max_file_bytes: int
    required: Quality | None
    is_dry_run: bool
    as_json: bool


class _Status:
    """One moving line on a terminal. A CI log gets a line for each step that is worth keeping."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        self.display = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self.display.add_task("")

    def show(self, text: str, keep: bool = True) -> None:
        self.display.update(self._task, description=printable(text))
        if keep and self.display.disable:
            say(text)


def upload(options: UploadOptions) -> None:
    report, failure = Report(options.is_dry_run, options.required), None
    try:
        source = _open_source(options)
        # The loop runs only between reads, which block. So Ctrl-C works at any point.
        with tempfile.TemporaryDirectory(prefix="otlp-symbolizer-") as scratch, asyncio.Runner() as runner:
            _Job(options, source, report, runner, Path(scratch)).run()
        failure = _failure_of(report)
    except SourceUnavailable as error:
        failure = f"cannot use the store {source.name}: {error}"
    except ScratchFull as error:
        failure = str(error)
    if options.as_json:
        report.print_json(failure)
    if failure:
        raise Failure(failure)


def _open_source(options: UploadOptions) -> StoreSource:
    try:
        source = StoreSource(options.url, options.store_options, share_indexes=True, patient=True)
        if options.is_dry_run:
            source.store = DryRunStore(options.url, options.store_options)
        elif source.store.directory:
            source.store.directory.mkdir(parents=True, exist_ok=True)
    except ValueError as error:
        raise UsageError(f"--store: {error}") from None
    except OSError as error:
        raise Failure(f"cannot create the store {error.filename}: {error.strerror}") from None
    return source


def _failure_of(report: Report) -> str | None:
    shortfalls = report.shortfalls()
    for shortfall in shortfalls:
        say(f"error: {shortfall.label}: {shortfall.detail}")
    if report.problems:
        return f"{count_of(len(report.problems), 'input')} failed, as said above"
    if report.required and shortfalls:
        return f"{count_of(len(shortfalls), 'file')} fell short of --require {report.required.name.lower()}"
    return None if report.files else "there is no executable or debug file in what was given"


class _Job:
    def __init__(
        self, options: UploadOptions, source: StoreSource, report: Report, runner: asyncio.Runner, scratch: Path
    ) -> None:
        self._options, self._source, self._report, self._runner = options, source, report, runner
        self._unpacker = Unpacker(scratch, options.max_file_bytes, report.add)
        self._writer = StoreWriter(
            source.store, Origin.OPERATOR, split_units_needed, lambda text: say(f"warning: {text}")
        )
        self._uploader = Uploader(self._writer)
        self._status = _Status()
        self._unchanged: set[str] = set()  # the digests of running files that were not read again

    def run(self) -> None:
        with self._status.display:
            if self._options.names:
                self._upload_inputs(self._options.names)
            if self._options.pids is not None:
                self._upload_running(self._options.pids)
            self._runner.run(self._judge())
        if not self._options.as_json:
            self._report.print_listing()
        self._report.say_summary()
        if self._options.with_indexes and not self._options.is_dry_run:
            with self._status.display:
                self._runner.run(self._index())
            say(count_of(self._report.new_indexes, "new index", "new indexes"))

    def _upload_inputs(self, names: Sequence[str]) -> None:
        store, platforms = self._source.store, self._options.platforms or DEFAULT_PLATFORMS
        images = ImageReader(
            self._unpacker,
            platforms,
            self._options.plain_http,
            self._is_layer_stored,
            manifests=StoredManifests(store, self._runner.run),
        )
        self._status.show(f"reading {count_of(len(names), 'input')}")
        self._upload(item for name in names for item in read_input(name, self._unpacker, images, store.directory))
        try:
            self._runner.run(record_layers(store, images.layers_read, self._uploader.settled))
        except SourceUnavailable as error:
            say(f"warning: the next run will pull these layers again: {error}")

    def _is_layer_stored(self, label: str, digest: str) -> bool:
        files = self._runner.run(self._uploader.held_layer(label, digest))
        for stored in files or ():
            self._report.add(stored)
        return files is not None

    def _upload_running(self, pids: Sequence[int]) -> None:
        running, earlier = RunningFiles(pids), EarlierRuns(self._source.store, self._writer.marks)
        labels = {signature: mappings[0].label for signature, mappings in running.files.items()}
        unchanged = self._runner.run(earlier.still_stored(labels))
        self._unchanged = {stored.sha256 for stored in unchanged.values()} - self._report.files.keys()
        self._status.show(f"{count_of(len(labels), 'file')} running, {len(unchanged)} unchanged since an earlier run")
        for stored in unchanged.values():
            self._report.add(stored)
        digests = {}

        def read_the_others() -> Found:
            yield from running.problems
            for signature in (signature for signature in labels if signature not in unchanged):
                for item in running.read(signature, self._unpacker):
                    if isinstance(item, Copy):
                        digests[signature] = item.sha256
                    yield item

        self._upload(read_the_others())
        try:
            if not self._options.is_dry_run:
                earlier.save(digests, self._report.files.values())
        except OSError as error:
            say(f"warning: the next run will read every file again: cannot write {earlier.path}: {error.strerror}")

    def _upload(self, found: Found) -> None:
        for batch in in_batches(map(self._noted, found)):
            if sizes := [item.size for item in batch if isinstance(item, Copy)]:
                verb = "checking" if self._options.is_dry_run else "uploading"
                earlier = f", after {len(self._report.files)}" if self._report.files else ""
                self._status.show(f"{verb} {count_of(len(sizes), 'ELF file')} ({decimal(sum(sizes))}){earlier}")
            for outcome in self._runner.run(self._uploader.upload(batch)):
                self._report.add(outcome)

    def _noted(self, item: Copy | Problem) -> Copy | Problem:
        self._status.show(f"read {item.label}", keep=False)
        return item

    async def _judge(self) -> None:
        """Judging takes several requests for a file, which a timer's runs should not repeat."""
        files = self._report.files
        digests = [sha256 for sha256 in files if self._options.required or sha256 not in self._unchanged]
        judge = Judge(self._source, self._writer, files)
        verdicts = await for_each(digests, lambda sha256: judge.verdict(files[sha256]))
        self._report.verdicts = dict(zip(digests, verdicts, strict=True))

    async def _index(self) -> None:
        files = [stored for stored in self._report.files.values() if stored.is_program and any(stored.facts.ids)]
        done = 0

        def advance() -> None:
            nonlocal done
            done += 1
            self._status.show(f"indexed {done} of {len(files)}", keep=done % 25 == 0)

        self._status.show(f"indexing {count_of(len(files), 'file')}")
        cache, settings = self._unpacker.scratch / "cache", Settings(max_file_bytes=self._options.max_file_bytes)
        self._report.new_indexes, problems = await build_indexes(self._source, files, cache, settings, advance)
        for problem in problems:
            self._report.add(problem)
