"""One run of `replay`, from its inputs to its closing table."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pipeline.commands.replay.drawing import compare, draw
from pipeline.commands.replay.inputs.files import refuse_to_overwrite
from pipeline.commands.replay.inputs.finding import find_inputs, jobs_of, local_paths, total_bytes
from pipeline.commands.replay.inputs.pieces import Job
from pipeline.commands.replay.inputs.topics import TopicRange
from pipeline.commands.replay.options import Format
from pipeline.commands.replay.output import open_output
from pipeline.commands.replay.processing import Result, Task
from pipeline.commands.replay.progress import Progress
from pipeline.commands.replay.tenants import Tenants
from pipeline.commands.replay.workers import cancel_on, start_workers
from pipeline.config.root import Config
from pipeline.telemetry.logs import configure_logging
from pipeline.telemetry.report.executable import ExecutableReport, merge_reports
from pipeline.telemetry.report.table import print_report
from pipeline.terminal import Failure, count_of, say
from stages.samples.filtering import Filter
from symbolizer.reasons import Reason

T = TypeVar("T")
_SUFFIXES = {
    ".html": Format.HTML,
    ".folded": Format.FOLDED,
    **dict.fromkeys((".pprof", ".pgo", ".pb.gz"), Format.PPROF),
    **dict.fromkeys((".json", ".jsonl"), Format.OTLP_JSON),
}


@dataclass(frozen=True)
class Request:
    """What the command line asks for."""

    inputs: Sequence[str]
    base: Sequence[str]
    normalize: bool
    topic_range: TopicRange
    wanted: Filter
    binaries: tuple[Path, ...]
    config_file: Path | None
    output: str | None  # None to publish
    format: Format | None
    workers: int


def run_replay(request: Request, config: Config) -> None:
    logs = config.telemetry.logs
    configure_logging(logs if "level" in logs.model_fields_set else logs.model_copy(update={"level": "warn"}))
    replay = _Replay(request, config)
    if request.output is None:
        replay.publish()
    else:
        replay.write(request.output)


class _Replay:
    def __init__(self, request: Request, config: Config) -> None:
        self._request, self._config = request, config
        self._inputs = find_inputs([*request.inputs, *request.base], config, request.topic_range)
        self._progress = Progress(total_bytes(self._inputs))
        self._tenants = Tenants(config, publishes=request.output is None)
        output_format, limits = request.format or Format.OTLP, config.limits.per_batch
        self._task = Task(
            config.symbolizer, request.wanted, output_format, limits, request.binaries, bool(request.base)
        )

    def write(self, output: str) -> None:
        request, progress = self._request, self._progress
        also_read = [str(path) for path in (request.config_file, *request.binaries) if path]
        refuse_to_overwrite(output, [*local_paths(self._inputs), *also_read])
        meant = next((kind for end, kind in _SUFFIXES.items() if output.endswith(end)), None)
        if meant and not request.format:
            say(f"Writing OTLP protobuf, whatever the output's name. Did you mean --format {meant}?")

        def take(result: Result) -> None:
            for data in result.encoded:
                write(data)
            progress.count(result)

        with start_workers(self._task, request.workers) as run, open_output(output) as write, progress:
            first, *others = summaries = self._run(lambda jobs: run(jobs, take))
            if progress.problems and not (progress.batches or progress.filtered_out):
                raise Failure("no profiles could be read, so nothing was written")
            reports = merge_reports(summary.reports for summary in summaries)
            if self._task.format.is_merged:
                for summary in others:
                    first.merged.absorb(summary.merged)
                    first.base.absorb(summary.base)
                merged, base = first.merged, first.base
                profile = compare(merged, base, normalize=request.normalize) if request.base else merged
                for data in draw(profile, self._task.format, reports):
                    write(data)
        self._conclude(reports, "Wrote")

    def publish(self) -> None:
        from pipeline.commands.replay.publishing import publish

        if self._request.workers > 1:
            say("--publish works in one process, so --workers has no effect.")
        with self._progress as progress:
            try:
                reports = self._run(lambda jobs: publish(self._config, self._task, jobs, progress.count))
            except Failure:
                if sent := progress.batches:
                    say(f"Already published: {count_of(sent, 'batch', 'batches')}. A rerun sends them again.")
                raise
        self._conclude(reports, "Published")

    def _run(self, consume: Callable[[AsyncIterator[Job]], Awaitable[T]]) -> T:
        inputs, base = self._inputs[: len(self._request.inputs)], self._inputs[len(self._request.inputs) :]

        async def main() -> T:
            cancel_on(signal.SIGINT, signal.SIGTERM)
            async with aclosing(jobs_of(inputs, base, self._progress.read, self._tenants.note)) as jobs:
                return await consume(jobs)

        try:
            return asyncio.run(main())
        except asyncio.CancelledError:
            raise Failure("interrupted before the end of the input") from None

    def _conclude(self, reports: list[ExecutableReport], verb: str) -> None:
        progress, reasons = self._progress, {report.reason for report in reports}
        if progress.batches:
            print_report(reports)
        if Reason.NOT_FOUND in reasons and not self._config.symbolizer.sources:
            say("No symbol source was given. Add --symbols DIR, --debuginfod URL or --store URL.")
        if any(report.reason is Reason.NO_BUILD_ID and report.unnamed for report in reports):
            say("If you have the very file that ran, --binary FILE names the frames of a mapping without a build id.")
        for path in self._request.binaries:
            if os.fsencode(path.name) not in progress.used_binaries:
                say(f"warning: --binary {path}: no mapping without a build id is called {path.name}.")
        for warning in self._tenants.warnings():
            say(warning)
        unmatched = f" No sample of {count_of(progress.filtered_out, 'batch', 'batches')} passed the filters."
        say(f"{verb} {count_of(progress.batches, 'batch', 'batches')}.{unmatched if progress.filtered_out else ''}")
        if progress.problems:
            raise Failure(f"{count_of(progress.problems, 'part', 'parts')} of the input had to be left out: see above")
