"""One batch in, its named form out. `run` and `replay` share this."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from time import perf_counter
from typing import Literal, Self, TypeVar, TypeVarTuple

from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.telemetry.metrics import STAGE_SECONDS
from pipeline.telemetry.report.executable import ExecutableReport
from pipeline.telemetry.report.frame_counts import FrameCounts
from stages.decode import Batch, decode
from stages.deduplicate import deduplicate
from stages.enrich import enrich
from stages.errors import UnsupportedRevision
from stages.limits import DEFAULT_LIMITS, Limits
from stages.otlp.checks import check_entries
from stages.placeholders import add_placeholders
from stages.resolve import resolve
from stages.samples.cutting import Cut, cut
from stages.samples.processes import hints_of
from symbolizer.common.threads import THREAD_ABOVE_BYTES, compute
from symbolizer.executables import ExecutableId
from symbolizer.pool.handles import Leased
from symbolizer.pool.pool import Pool
from symbolizer.reasons import NameStyle

log = logging.getLogger(__name__)

T = TypeVar("T")
Rest = TypeVarTuple("Rest")

_DECODE, _WAIT, _RESOLVE, _ENRICH = map(STAGE_SECONDS.labels, ("decode", "wait", "resolve", "enrich"))


@dataclass(slots=True)
class Prepared:
    """A batch whose searches have begun. Leaving its `with` block shelves it."""

    message: bytes
    tenant: str = ""
    executables: Sequence[ExecutableId] = ()
    batch: Batch | None = None
    is_supported: bool = True
    is_shelved: bool = False
    waited: float = 0  # seconds
    lock: asyncio.Lock | None = None  # held while a large batch is decoded

    def shelve(self) -> None:
        """Call it before any wait. A whole backlog may wait, and only its messages fit in memory."""
        if self.lock:
            self.lock.release()
        self.batch, self.lock, self.is_shelved = None, None, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shelve()


class Rewriter:
    def __init__(
        self,
        pool: Pool,
        *,
        max_wait: float | None,
        names: NameStyle = NameStyle.FULL,
        placeholders: bool | Literal["functions"] = False,
        kernel_frames: bool = True,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        self._pool, self._max_wait, self._names, self._placeholders = pool, max_wait, names, placeholders
        self._kernel_frames, self._limits, self.frame_counts = kernel_frames, limits, FrameCounts()
        self._one_large_batch = asyncio.Lock()  # a decoded batch is many times the size of its message

    @classmethod
    def configured(cls, pool: Pool, config: SymbolizerConfig, limits: Limits, *, is_live: bool = False) -> Self:
        """Only the running stage stops waiting for symbols, at `max_wait`."""
        return cls(
            pool,
            max_wait=config.max_wait if is_live else None,
            names=config.names,
            placeholders=config.placeholders,
            kernel_frames=config.kernel_frames,
            limits=limits,
        )

    async def rewrite(self, message: bytes) -> bytes:
        """Raises MalformedBatch, which includes OverLimit. Returns `message` itself when there is nothing to add."""
        with await self.prepare(message) as prepared:
            await self.wait(prepared)
            return await self.name(prepared)

    async def prepare(self, message: bytes, tenant: str = "") -> Prepared:
        """Decodes it, and begins the searches for its executables. Raises MalformedBatch."""
        prepared, size, finder = Prepared(message, tenant), len(message), self._pool.finder
        if size > THREAD_ABOVE_BYTES:
            await self._one_large_batch.acquire()
            prepared.lock = self._one_large_batch
        try:
            batch = prepared.batch = await compute(size, self._decode, message)
            prepared.executables = batch.executables
            if unhinted := finder.needs_hints(batch.executables):
                finder.hint(await compute(size, hints_of, batch, unhinted))
        except UnsupportedRevision:
            prepared.is_supported = False
        except BaseException:
            prepared.shelve()
            raise
        return prepared

    async def wait(self, prepared: Prepared, at_most: float = inf) -> None:
        """For the first searches of its executables. The time counts once for each, from when it was first seen."""
        if not self._pool.finder.has_answers(prepared.executables):
            prepared.shelve()
            started = perf_counter()
            async with self._pool.lease(prepared.executables, self._longest_wait(at_most)):
                prepared.waited += perf_counter() - started

    async def name(self, prepared: Prepared, at_most: float = inf) -> bytes:
        """Shelves it, as do `cut` and `hold`. Raises MalformedBatch."""
        with prepared:
            if not prepared.is_supported:
                log.warning("A batch passes unchanged (unsupported_revision): it is not OTLP profiles 1.8 or later.")
                self.frame_counts.count_unsupported()
                return prepared.message
            started, max_wait = perf_counter(), self._longest_wait(at_most)
            async with self._pool.lease(prepared.executables, max_wait, with_nameless=True) as handles:
                _WAIT.observe(prepared.waited + perf_counter() - started)
                return await self._with_batch(prepared, self._name, handles, prepared.tenant)

    async def cut(self, prepared: Prepared, executables: Sequence[ExecutableId]) -> Cut | None:
        return await self._with_batch(prepared, cut, executables)

    async def hold(self, prepared: Prepared, pending: Sequence[ExecutableId]) -> None:
        """Tells the report of a batch that has to wait for these."""
        await self._with_batch(prepared, self.frame_counts.hold, pending, prepared.tenant)

    async def _with_batch(self, prepared: Prepared, work: Callable[[Batch, *Rest], T], *arguments: *Rest) -> T:
        def run() -> T:
            return work(prepared.batch or decode(prepared.message, self._limits, self._kernel_frames), *arguments)

        with prepared:
            return await compute(len(prepared.message), run)

    def _longest_wait(self, at_most: float) -> float | None:
        return None if self._max_wait is None else min(self._max_wait, at_most)

    def _decode(self, message: bytes) -> Batch:
        with _DECODE.time():
            check_entries(message, self._limits)
            return decode(message, self._limits, self._kernel_frames)

    def _name(self, batch: Batch, handles: Leased, tenant: str) -> bytes:
        with _RESOLVE.time():
            answers = resolve(deduplicate(batch, handles), self._names, self._limits)
            self.frame_counts.count(batch, handles, answers, tenant)
        with _ENRICH.time():
            if self._placeholders:
                add_placeholders(batch, answers, self._placeholders == "functions", self._limits)
            return enrich(batch, answers, self._limits)

    def report(self) -> list[ExecutableReport]:
        """What became of each executable's frames, the largest gaps first."""
        return self.frame_counts.reports(self._pool.explain)
