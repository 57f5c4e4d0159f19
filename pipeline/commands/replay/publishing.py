"""`replay --publish`: the batches go to the configured exporter, the way that `run` sends them."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable

from pipeline.commands.replay.inputs.pieces import Job, Piece
from pipeline.commands.replay.processing import Result, Summary, Task, open_worker
from pipeline.config.root import Config
from pipeline.delivery.interfaces import Deliver, Record, Refused
from pipeline.run import open_delivery
from pipeline.telemetry.health import Health

_MOST_IN_FLIGHT = 16


async def publish(config: Config, task: Task, jobs: AsyncIterator[Job], take: Callable[[Result], None]) -> Summary:
    """Batches are named before delivery sees them. It would send one that is over a limit without its names."""
    # The input is still where it was, so a refusal is reported instead of stored again.
    config = config.model_copy(update={"dead_letter": None})
    sending: deque[asyncio.Task[Result]] = deque()
    async with open_worker(task) as worker, open_delivery(config, worker.rewriter, Health()) as deliver:
        try:
            async for job in jobs:
                for stored in job:
                    take(result := await worker.process([stored]))
                    for piece in result.to_publish:
                        while len(sending) >= _MOST_IN_FLIGHT:
                            take(await sending.popleft())
                        sending.append(asyncio.create_task(_send(deliver, piece)))
            while sending:
                take(await sending.popleft())
        finally:
            for each in sending:
                each.cancel()
            await asyncio.gather(*sending, return_exceptions=True)
        return worker.summary()


async def _send(deliver: Deliver, piece: Piece) -> Result:
    try:
        ack = await deliver(Record(piece.data, piece.key, piece.headers, piece.origin, keeps_order=True))
    except Refused as refusal:
        return Result(damage=[piece.damaged(f"it was refused: {refusal}")])
    if ack.rejected_profiles:
        problem = f"the backend rejected {ack.rejected_profiles} of its profiles: {ack.message}"
        return Result(damage=[piece.damaged(problem)], batches=1)
    return Result(batches=1)
