"""One batch in, its named form out. `run` and `replay` share this."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import TypeVar

from pipeline.report.executable import ExecutableReport
from pipeline.report.ledger import Ledger
from pipeline.telemetry.metrics import STAGE_SECONDS
from stages.decode import Batch, decode
from stages.deduplicate import deduplicate
from stages.enrich import enrich
from stages.errors import UnsupportedRevision
from stages.placeholders import with_placeholders
from stages.resolve import resolve
from symbolizer.pool import Pool
from symbolizer.reasons import NameStyle

log = logging.getLogger(__name__)
T = TypeVar("T")

THREAD_ABOVE_BYTES = 4 << 20  # about a tenth of a second of work, which would delay heartbeats and probes
_DECODE, _WAIT, _RESOLVE, _ENRICH = map(STAGE_SECONDS.labels, ("decode", "wait", "resolve", "enrich"))


class Rewriter:
    def __init__(
        self, pool: Pool, *, max_wait: float | None, names: NameStyle = NameStyle.FULL, placeholders: bool = False
    ) -> None:
        self._pool, self._max_wait, self._names, self._placeholders = pool, max_wait, names, placeholders
        self._ledger = Ledger()

    async def rewrite(self, message: bytes) -> bytes:
        """Raises MalformedBatch. Returns `message` itself when there is nothing to add."""
        run = _in_thread if len(message) > THREAD_ABOVE_BYTES else _at_once
        started = perf_counter()
        decoded: Batch | None
        try:
            decoded = await run(lambda: decode(message))
        except UnsupportedRevision:
            log.warning("A batch passes unchanged (unsupported_revision): it is not OTLP profiles 1.8 or later.")
            self._ledger.count_unsupported()
            return message
        executables, waiting = decoded.executables, perf_counter()
        if not self._pool.has_answers(executables):
            decoded = None  # it is many times the size of its message, and a whole backlog may wait
        async with self._pool.lease(executables, self._max_wait) as handles:
            leased = perf_counter()
            batch = decoded or await run(lambda: decode(message))
            answers = await run(lambda: resolve(batch, deduplicate(batch, handles), self._names))
            self._ledger.count(batch, handles, answers)
        resolved = perf_counter()
        enriched = await run(
            lambda: enrich(batch, with_placeholders(batch, answers) if self._placeholders else answers)
        )

        _DECODE.observe(waiting - started)
        _WAIT.observe(leased - waiting)
        _RESOLVE.observe(resolved - leased)
        _ENRICH.observe(perf_counter() - resolved)
        return enriched

    def report(self) -> list[ExecutableReport]:
        """What became of each executable's frames, the largest gaps first."""
        return self._ledger.reports(self._pool.explain)


async def _at_once(work: Callable[[], T]) -> T:
    return work()


async def _in_thread(work: Callable[[], T]) -> T:
    """A thread cannot be stopped, so a cancelled caller waits for it: its handles must stay leased until then."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        while not running.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([running])
        raise
