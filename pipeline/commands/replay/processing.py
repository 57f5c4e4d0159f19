"""What is done to each record: unpack it, filter it, name its frames, and encode or merge it."""

import logging
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.commands.replay.binaries import identify_binaries, with_binaries
from pipeline.commands.replay.counting import SampleCounts
from pipeline.commands.replay.inputs.pieces import Damage, Job, Note, Piece
from pipeline.commands.replay.inputs.unpacking import unpack
from pipeline.commands.replay.options import Format
from pipeline.commands.replay.root.completer import Completer
from pipeline.commands.replay.root.folder import Root
from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.rewriter import Rewriter
from pipeline.symbols import open_pool
from pipeline.telemetry.report.executable import ExecutableReport
from stages.errors import MalformedBatch
from stages.formats.merged import Merged
from stages.formats.otlp_json import to_json
from stages.limits import DEFAULT_LIMITS, Limits
from stages.samples.dating import with_time
from stages.samples.filtering import Filter, keep_samples
from symbolizer.executables import ExecutableId
from symbolizer.pool.pool import Pool

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    symbolizer: SymbolizerConfig
    wanted: Filter
    format: Format
    limits: Limits = DEFAULT_LIMITS
    binaries: tuple[Path, ...] = ()
    root: Path | None = None
    compares: bool = False
    publishes: bool = False


@dataclass(slots=True)
class Result:
    """What became of one job."""

    encoded: list[bytes] = field(default_factory=list)
    to_publish: list[Piece] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)
    batches: int = 0
    filtered_out: int = 0
    used_binaries: set[str] = field(default_factory=set)  # their base names


@dataclass(frozen=True)
class Summary:
    reports: list[ExecutableReport]
    counts: SampleCounts
    remarks: dict[str, str]
    merged: Merged
    base: Merged


class Worker:
    def __init__(self, task: Task, pool: Pool, binaries: Mapping[str, ExecutableId], completer: Completer) -> None:
        self._pool, self._completer = pool, completer
        self._task, self._binaries = task, binaries
        self.rewriter = Rewriter.configured(pool, task.symbolizer, task.limits)
        self._counts = SampleCounts()
        self._merged = Merged(with_labels=task.format is Format.PPROF and not task.compares)
        self._base = Merged(with_labels=False)

    async def process(self, job: Job) -> Result:
        result = Result()
        for piece in self._unpacked(job, result):
            try:
                if named := await self._named(piece, result):
                    self._keep(named, result)
                    self._counts.add(named.data)
                    result.batches += not self._task.publishes  # one is published only once it is acknowledged
                else:
                    result.filtered_out += 1
            except MalformedBatch as error:
                result.damage.append(piece.damaged(str(error)))
            except Exception as error:  # our bug, which must not cost the rest of a long input
                log.debug("Rewriting a batch failed.", exc_info=True)
                result.damage.append(piece.damaged(f"it made otlp-symbolizer fail ({error!r}). Please report this"))
        return result

    def summary(self) -> Summary:
        return Summary(self.rewriter.report(), self._counts, self._completer.remarks, self._merged, self._base)

    def _unpacked(self, job: Job, result: Result) -> Iterator[Piece]:
        # In a merged format, a service would become a root frame or a label that the pprof input did not have.
        for_backend = not self._task.format.is_merged or bool(self._task.wanted.services)
        for stored in job:
            for found in unpack(stored, self._task.limits, for_backend) if isinstance(stored, Piece) else [stored]:
                if isinstance(found, Piece):
                    yield found
                elif isinstance(found, Damage):
                    result.damage.append(found)
                else:
                    result.notes.append(found)

    async def _named(self, piece: Piece, result: Result) -> Piece | None:
        """None when the filters leave nothing of it. Raises MalformedBatch."""
        task, data = self._task, piece.data
        # Stored OTLP keeps its bytes, unless it goes to a backend.
        if (piece.was_pprof or task.publishes) and (dated := with_time(data, piece.file_time or time.time_ns())):
            data = dated
            given = "its file's time" if piece.file_time else "the time at which it was read"
            result.notes.append(Note(piece.source, f"the profile has no time, so it was given {given}"))
        if self._binaries:
            data, used = with_binaries(data, self._binaries)
            result.used_binaries |= used
        kept = keep_samples(data, task.wanted) if task.wanted else data
        if kept is None:
            return None
        completed = await self._completer.complete(piece._replace(data=kept), self._pool)
        return piece._replace(data=await self.rewriter.rewrite(completed))

    def _keep(self, piece: Piece, result: Result) -> None:
        if self._task.publishes:
            result.to_publish.append(piece)
        elif self._task.format is Format.OTLP:
            result.encoded += len(piece.data).to_bytes(4), piece.data
        elif self._task.format is Format.OTLP_JSON:
            result.encoded += to_json(piece.data), b"\n"
        else:
            (self._base if piece.is_base else self._merged).add(piece.data, self._task.limits)


@asynccontextmanager
async def open_worker(task: Task) -> AsyncIterator[Worker]:
    binaries = await identify_binaries(task.binaries)
    config = task.symbolizer
    directories = [source.directory.path for source in config.sources if source.directory]
    with closing(Completer(Root(task.root) if task.root else None, directories, config.kernel_frames)) as completer:
        async with open_pool(config, first=completer.sources) as pool:
            yield Worker(task, pool, binaries, completer)
