"""What is done to each record: unpack it, filter it, name its frames, and encode or merge it."""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.commands.replay.binaries import identify_binaries
from pipeline.commands.replay.inputs.pieces import Damage, Job, Piece
from pipeline.commands.replay.inputs.unpacking import unpack
from pipeline.commands.replay.options import Format
from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.rewriter import Rewriter
from pipeline.symbols import open_pool
from pipeline.telemetry.report.executable import ExecutableReport
from stages.errors import MalformedBatch
from stages.formats.merged import Merged
from stages.formats.otlp_json import to_json
from stages.limits import DEFAULT_LIMITS, Limits
from stages.samples.build_ids import with_build_ids
from stages.samples.filtering import Filter, keep_samples
from symbolizer.executables import ExecutableId

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    symbolizer: SymbolizerConfig
    wanted: Filter
    format: Format
    limits: Limits = DEFAULT_LIMITS
    binaries: tuple[Path, ...] = ()
    compares: bool = False


@dataclass(slots=True)
class Result:
    """What became of one job."""

    encoded: list[bytes] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)
    batches: int = 0
    filtered_out: int = 0
    used_binaries: set[bytes] = field(default_factory=set)  # their base names


@dataclass(frozen=True)
class Summary:
    reports: list[ExecutableReport]
    merged: Merged
    base: Merged


def batches_of(job: Job, task: Task, binaries: Mapping[bytes, ExecutableId], result: Result) -> Iterator[Piece]:
    """The job's wanted batches as OTLP protobuf. The rest is counted in `result`."""
    for stored in job:
        for piece in [stored] if isinstance(stored, Damage) else unpack(stored, task.limits):
            if isinstance(piece, Damage):
                result.damage.append(piece)
                continue
            try:
                data, used = with_build_ids(piece.data, binaries) if binaries else (piece.data, set())
                kept = keep_samples(data, task.wanted) if task.wanted else data
            except MalformedBatch as error:
                result.damage.append(piece.damaged(str(error)))
                continue
            result.used_binaries |= used
            if kept is None:
                result.filtered_out += 1
            else:
                yield piece._replace(data=kept)


@asynccontextmanager
async def open_rewriter(
    config: SymbolizerConfig, limits: Limits, kind: type[Rewriter] = Rewriter
) -> AsyncIterator[Rewriter]:
    async with open_pool(config) as pool:
        yield kind(
            pool,
            max_wait=None,
            names=config.names,
            placeholders=config.placeholders,
            kernel_frames=config.kernel_frames,
            limits=limits,
        )


class Worker:
    def __init__(self, task: Task, rewriter: Rewriter, binaries: Mapping[bytes, ExecutableId]) -> None:
        self._task, self._rewriter, self._binaries = task, rewriter, binaries
        self._merged = Merged(with_labels=task.format is Format.PPROF and not task.compares)
        self._base = Merged(with_labels=False)

    async def process(self, job: Job) -> Result:
        result = Result()
        for piece in batches_of(job, self._task, self._binaries, result):
            try:
                result.encoded += self._encode(await self._rewriter.rewrite(piece.data), piece.is_base)
                result.batches += 1
            except MalformedBatch as error:
                result.damage.append(piece.damaged(str(error)))
            except Exception as error:  # our bug, which must not cost the rest of a long input
                log.debug("Rewriting a batch failed.", exc_info=True)
                result.damage.append(piece.damaged(f"it made otlp-symbolizer fail ({error!r}). Please report this"))
        return result

    def summary(self) -> Summary:
        return Summary(self._rewriter.report(), self._merged, self._base)

    def _encode(self, message: bytes, is_base: bool) -> list[bytes]:
        if self._task.format is Format.OTLP:
            return [len(message).to_bytes(4), message]
        if self._task.format is Format.OTLP_JSON:
            return [to_json(message), b"\n"]
        (self._base if is_base else self._merged).add(message, self._task.limits)
        return []


@asynccontextmanager
async def open_worker(task: Task) -> AsyncIterator[Worker]:
    binaries = await identify_binaries(task.binaries)
    async with open_rewriter(task.symbolizer, task.limits) as rewriter:
        yield Worker(task, rewriter, binaries)
