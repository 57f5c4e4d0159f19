"""Reads files beside the event loop, a job at a time."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from pipeline.replay.framing import cut
from pipeline.replay.output import STANDARD_STREAM
from pipeline.replay.pieces import JOB_BYTES, JOB_PIECES, Damage, Job, Piece
from pipeline.replay.stream import CHUNK_BYTES

T = TypeVar("T")
OnRead = Callable[[int], None]


def read_file(name: str, path: str | Path, on_read: OnRead) -> Iterator[Piece | Damage]:
    def chunks() -> Iterator[bytes]:
        # Unbuffered, since a thread that holds a buffer's lock aborts the interpreter at exit.
        with open(os.dup(0) if path == STANDARD_STREAM else path, "rb", buffering=0) as file:
            while chunk := file.read(CHUNK_BYTES):
                on_read(len(chunk))
                yield chunk

    try:
        yield from cut(name, chunks())
    except OSError as error:
        yield Damage(name, "", f"cannot read it: {error.strerror}")


async def in_jobs(pieces: Iterator[Piece | Damage]) -> AsyncGenerator[Job, None]:
    def next_job() -> Job:
        job, size = [], 0
        for piece in pieces:
            job.append(piece)
            size += len(piece.data) if isinstance(piece, Piece) else 0
            if size >= JOB_BYTES or len(job) >= JOB_PIECES:
                break
        return job

    while job := await _in_daemon_thread(next_job):
        yield job


async def _in_daemon_thread(work: Callable[[], T]) -> T:
    """A read from a pipe may never return, and `asyncio.to_thread` would then keep Ctrl-C from ending the process."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
