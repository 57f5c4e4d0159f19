"""One run of `replay`, from its inputs to its closing table."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from typing import TypeVar

from pipeline.config.root import Config
from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.errors import Failure
from pipeline.replay.crew import cancel_on, hire
from pipeline.replay.inputs import Input, jobs_of, total_bytes
from pipeline.replay.options import Format
from pipeline.replay.output import open_output
from pipeline.replay.pieces import Job
from pipeline.replay.progress import Progress, count_of, say
from pipeline.replay.worker import Result, Task
from pipeline.report import ExecutableReport, merge_reports, print_report
from stages.formats.flamegraph import to_html
from stages.formats.folded import to_folded
from stages.formats.merged import Merged
from stages.formats.pprof_writer import to_pprof
from stages.full.filtering import Filter
from symbolizer.reasons import Reason

T = TypeVar("T")


def replay_to_file(inputs: Sequence[Input], task: Task, output_name: str, workers: int) -> None:
    def take(result: Result) -> None:
        for data in result.encoded:
            output.write(data)
        progress.count(result)

    with hire(task, workers) as crew, open_output(output_name) as output, Progress(total_bytes(inputs)) as progress:
        summaries = _run(inputs, progress, lambda jobs: crew.run(jobs, take))
        if progress.problems and not (progress.batches or progress.filtered_out):
            raise Failure("no profiles could be read, so nothing was written")
        reports = merge_reports(summary.reports for summary in summaries)
        if task.format.is_merged:
            merged = summaries[0].merged
            for summary in summaries[1:]:
                merged.absorb(summary.merged)
            for data in _draw(merged, task.format, reports):
                output.write(data)
    _conclude(progress, reports, task.symbolizer, "Wrote")


def replay_to_exporter(inputs: Sequence[Input], config: Config, wanted: Filter) -> None:
    from pipeline.replay.publishing import publish

    with Progress(total_bytes(inputs)) as progress:
        try:
            reports = _run(inputs, progress, lambda jobs: publish(config, wanted, jobs, progress.count))
        except Failure:
            if progress.batches:
                say(f"Already published: {count_of(progress.batches, 'batch', 'batches')}. A rerun sends them again.")
            raise
    _conclude(progress, reports, config.symbolizer, "Published")


def _run(inputs: Sequence[Input], progress: Progress, consume: Callable[[AsyncIterator[Job]], Awaitable[T]]) -> T:
    async def main() -> T:
        cancel_on(signal.SIGINT, signal.SIGTERM)
        async with aclosing(jobs_of(inputs, progress.read)) as jobs:
            return await consume(jobs)

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise Failure("interrupted before the end of the input") from None


def _draw(merged: Merged, output_format: Format, reports: list[ExecutableReport]) -> Iterable[bytes]:
    if output_format is Format.PPROF:
        return [to_pprof(merged)]
    if output_format is Format.HTML:
        return [to_html(merged, {report.ids: (report.reason, report.advice) for report in reports if report.reason})]
    if not (kinds := merged.sample_types()):
        return []
    first, *others = kinds
    if others:
        left_out = ", ".join(kinds[kind] for kind in others)
        say(f"Folded stacks hold one sample type: {kinds[first]}. Choose another with --sample-type: {left_out}.")
    return to_folded(merged, first)


def _conclude(progress: Progress, reports: list[ExecutableReport], config: SymbolizerConfig, verb: str) -> None:
    if progress.batches:
        print_report(reports)
    if not config.sources and any(report.reason is Reason.NOT_FOUND for report in reports):
        say("No symbol source was given. Add --symbols DIR, --debuginfod URL or --store URL.")
    unmatched = f" No sample of {count_of(progress.filtered_out, 'batch', 'batches')} passed the filters."
    say(f"{verb} {count_of(progress.batches, 'batch', 'batches')}.{unmatched if progress.filtered_out else ''}")
    if progress.problems:
        raise Failure(f"{count_of(progress.problems, 'part', 'parts')} of the input had to be left out: see above")
