"""Waiting for an event, but not for ever."""

import asyncio
from contextlib import suppress


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """A pause that the event cuts short."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
