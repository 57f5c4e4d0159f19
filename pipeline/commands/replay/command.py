"""One run of `replay`, from its inputs to its closing table."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pipeline.commands.replay.binaries import is_same_id
from pipeline.commands.replay.drawing import compare, draw
from pipeline.commands.replay.inputs.finding import find_inputs, jobs_of, local_paths, total_bytes
from pipeline.commands.replay.inputs.pieces import Job
from pipeline.commands.replay.inputs.topics import TopicRange
from pipeline.commands.replay.options import Format
from pipeline.commands.replay.output import open_output, refuse_to_overwrite
from pipeline.commands.replay.processing import Result, Summary, Task
from pipeline.commands.replay.progress import Progress
from pipeline.commands.replay.report import Report, Row
from pipeline.commands.replay.root.folder import Root
from pipeline.commands.replay.root.kallsyms import running_kernel_id
from pipeline.commands.replay.tenants import Tenants
from pipeline.commands.replay.workers import cancel_on, start_workers
from pipeline.config.root import Config
from pipeline.telemetry.logs import configure_logging
from pipeline.telemetry.report.executable import merge_reports
from pipeline.terminal import Failure, count_of, say
from stages.formats.perf.names import KERNEL
from stages.samples.filtering import Filter
from symbolizer.reasons import Reason

T = TypeVar("T")
_MOST_LISTED = 4


@dataclass(frozen=True)
class Request:
    """What the command line asks for."""

    inputs: Sequence[str]
    base: Sequence[str]
    normalize: bool
    topic_range: TopicRange
    wanted: Filter
    binaries: tuple[Path, ...]
    root: Path | None
    config_file: Path | None
    output: str | None  # None to publish
    format: Format
    report: str | None
    workers: int


def run_replay(request: Request, config: Config) -> None:
    logs = config.telemetry.logs
    configure_logging(logs if "level" in logs.model_fields_set else logs.model_copy(update={"level": "warn"}))
    _Replay(request, config).run()


class _Replay:
    def __init__(self, request: Request, config: Config) -> None:
        self._request, self._config, publishes = request, config, request.output is None
        self._inputs, self._base = find_inputs(request.inputs, request.base, config, request.topic_range)
        self._progress = Progress(total_bytes([*self._inputs, *self._base]))
        self._tenants = Tenants(config, publishes=publishes)
        self._task = Task(
            config.symbolizer,
            request.wanted,
            request.format,
            config.limits.per_batch,
            request.binaries,
            request.root,
            compares=bool(request.base),
            publishes=publishes,
        )

    def run(self) -> None:
        request, progress = self._request, self._progress
        also_read = [str(path) for path in (request.config_file, *request.binaries) if path]
        for flag, name in {"--output": request.output, "--report": request.report}.items():
            if name:
                refuse_to_overwrite(name, [*local_paths([*self._inputs, *self._base]), *also_read], flag)
        with open_output(request.report) if request.report else nullcontext() as write_report:
            summary = self._publish() if request.output is None else self._write(request.output)
            report = Report(summary.counts, summary.reports, summary.remarks)
            if write_report:
                write_report(report.to_json(progress.notes()))
        for line in (*report.lines(), *progress.notes(), *self._hints(report), *self._tenants.warnings()):
            say(line)
        verb = "Published" if request.output is None else "Wrote"
        say(f"{verb} {count_of(progress.batches, 'batch', 'batches')}.{self._unmatched()}")
        if progress.problems:
            raise Failure(f"{count_of(progress.problems, 'part', 'parts')} of the input had to be left out: see above")

    def _write(self, output: str) -> Summary:
        request, progress = self._request, self._progress

        def take(result: Result) -> None:
            for data in result.encoded:
                write(data)
            progress.count(result)

        with start_workers(self._task, request.workers) as run, open_output(output) as write, progress:
            summary = _joined(self._consume(lambda jobs: run(jobs, take)))
            if progress.problems and not (progress.batches or progress.filtered_out):
                raise Failure("no profiles could be read, so nothing was written")
            # Stacks of no weight have a place in OTLP and pprof, but nothing can be drawn of them.
            is_drawn = request.format in (Format.FOLDED, Format.HTML)
            if not (summary.counts.tally() if is_drawn else summary.counts.has_samples):
                for note in progress.notes():
                    say(note)
                cause = "no sample passed the filters" if request.wanted else "the input has no samples"
                raise Failure(f"{cause}, so nothing was written")
            if request.format.is_merged:
                merged = summary.merged
                profile = compare(merged, summary.base, normalize=request.normalize) if request.base else merged
                for data in draw(profile, request.format, summary.reports):
                    write(data)
        return summary

    def _publish(self) -> Summary:
        from pipeline.commands.replay.publishing import publish

        if self._request.workers > 1:
            say("--publish works in one process, so --workers has no effect.")
        with self._progress as progress:
            try:
                return self._consume(lambda jobs: publish(self._config, self._task, jobs, progress.count))
            except Failure:
                if sent := progress.batches:
                    say(f"Already published: {count_of(sent, 'batch', 'batches')}. A rerun sends them again.")
                raise

    def _consume(self, consumer: Callable[[AsyncIterator[Job]], Awaitable[T]]) -> T:
        async def main() -> T:
            cancel_on(signal.SIGINT, signal.SIGTERM)
            async with aclosing(jobs_of(self._inputs, self._base, self._progress.read, self._tenants.note)) as jobs:
                return await consumer(jobs)

        try:
            return asyncio.run(main())
        except asyncio.CancelledError:
            raise Failure("interrupted before the end of the input") from None

    def _hints(self, report: Report) -> Iterator[str]:
        has_sources = self._request.root or self._config.symbolizer.sources
        if not self._request.root and (names := [row.file_name for row in report.rows if _seems_at_hand(row)]):
            listed = ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
            yield f"This machine seems to have what would name {listed}. If it recorded the profile, add --root /."
        elif not has_sources and any(row.reason is Reason.NOT_FOUND for row in report.rows):
            yield "No symbol source was given. Add --symbols DIR, --debuginfod URL or --store URL."
        for path in self._request.binaries:
            if path.name not in self._progress.used_binaries:
                yield f"warning: --binary {path}: no mapping without a build id is called {path.name}."

    def _unmatched(self) -> str:
        batches = self._progress.filtered_out
        return f" No sample of {count_of(batches, 'batch', 'batches')} passed the filters." if batches else ""


def _seems_at_hand(row: Row) -> bool:
    here, build_id = Root(Path("/")), row.report.ids.gnu
    if row.weights.unnamed and row.path.startswith(KERNEL):
        return not build_id or is_same_id(build_id, running_kernel_id(here))
    return bool(row.weights.unnamed and row.report.quality is None and row.path.startswith("/") and here.file(row.path))


def _joined(summaries: list[Summary]) -> Summary:
    first, *others = summaries
    for summary in others:
        first.counts.absorb(summary.counts)
        first.remarks.update(summary.remarks)
        first.merged.absorb(summary.merged)
        first.base.absorb(summary.base)
    return replace(first, reports=merge_reports(summary.reports for summary in summaries))
