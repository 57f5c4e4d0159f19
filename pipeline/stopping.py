"""Waits that a shutdown may cut short."""

import asyncio
from collections.abc import Awaitable


async def unless_stopped(work: Awaitable[object], stopping: asyncio.Event) -> bool:
    """Whether `work` finished. It is cancelled once `stopping` is set."""
    working, stopped = asyncio.ensure_future(work), asyncio.create_task(stopping.wait())
    try:
        await asyncio.wait([working, stopped], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopped.cancel()
        working.cancel()
        await asyncio.wait([working])
    if not working.cancelled():
        working.result()
    return not stopping.is_set()
