"""`replay --publish`: the batches go to the configured exporter, the way that `run` sends them."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable

from pipeline.commands.replay.binaries import identify_binaries
from pipeline.commands.replay.inputs.pieces import Job, Piece
from pipeline.commands.replay.processing import Result, Task, batches_of, open_rewriter
from pipeline.config.root import Config
from pipeline.delivery.interfaces import Deliver, Record, Refused
from pipeline.rewriter import Admit, Rewriter
from pipeline.run import open_delivery
from pipeline.telemetry.health import Health
from pipeline.telemetry.report.executable import ExecutableReport
from stages.errors import OverLimit

_MOST_IN_FLIGHT = 16


class _RefusingRewriter(Rewriter):
    """Delivery would send a batch that is over a limit without names, and a rerun would then count it twice."""

    async def rewrite(self, message: bytes, admit: Admit | None = None) -> bytes:
        try:
            return await super().rewrite(message, admit)
        except OverLimit as error:
            raise Refused(str(error)) from None


async def publish(
    config: Config, task: Task, jobs: AsyncIterator[Job], take: Callable[[Result], None]
) -> list[ExecutableReport]:
    # The input is still where it was, so a refusal is reported instead of stored again.
    config = config.model_copy(update={"dead_letter": None})
    sending: deque[asyncio.Task[Result]] = deque()
    binaries = await identify_binaries(task.binaries)
    async with (
        open_rewriter(task.symbolizer, task.limits, _RefusingRewriter) as rewriter,
        open_delivery(config, rewriter, Health()) as deliver,
    ):
        try:
            async for job in jobs:
                left_out = Result()
                for piece in batches_of(job, task, binaries, left_out):
                    while len(sending) >= _MOST_IN_FLIGHT:
                        take(await sending.popleft())
                    sending.append(asyncio.create_task(_send(deliver, piece)))
                take(left_out)
            while sending:
                take(await sending.popleft())
        finally:
            for each in sending:
                each.cancel()
            await asyncio.gather(*sending, return_exceptions=True)
        return rewriter.report()


async def _send(deliver: Deliver, piece: Piece) -> Result:
    try:
        ack = await deliver(Record(piece.data, piece.key, piece.headers, piece.origin, keeps_order=True))
    except Refused as refusal:
        return Result(damage=[piece.damaged(f"it was refused: {refusal}")])
    if ack.rejected_profiles:
        problem = f"the backend rejected {ack.rejected_profiles} of its profiles: {ack.message}"
        return Result(damage=[piece.damaged(problem)], batches=1)
    return Result(batches=1)
