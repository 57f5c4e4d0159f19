"""Runs jobs in this process or in several, and returns their results in order."""

import asyncio
import multiprocessing
import pickle
import signal
import socket
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from pipeline.commands.replay.inputs.pieces import Job
from pipeline.commands.replay.processing import Result, Summary, Task, open_worker
from pipeline.terminal import Failure

_JOBS_AHEAD_PER_WORKER = 3  # so that one slow job does not leave the other workers idle
_SOCKET_BUFFER_BYTES = 4 << 20
_STOP_SECONDS = 5

Run = Callable[[AsyncIterator[Job], Callable[[Result], None]], Awaitable[list[Summary]]]


@contextmanager
def start_workers(task: Task, workers: int) -> Iterator[Run]:
    """Call it before there is a thread or an event loop: it forks, so that the workers need import nothing."""
    if workers == 1:
        yield partial(_in_this_process, task)
        return
    children: list[_Child] = []
    try:
        for _ in range(workers):
            children.append(_Child(task, siblings=children))
        yield partial(_in_children, children)
    finally:
        for child in children:
            child.interrupt()
        for child in children:
            child.wait()


async def _in_this_process(task: Task, jobs: AsyncIterator[Job], take: Callable[[Result], None]) -> list[Summary]:
    async with open_worker(task) as worker:
        async for job in jobs:
            take(await worker.process(job))
        return [worker.summary()]


class _Channel:
    """Pickle copies a large string straight between its own memory and the socket, which `Connection` does not."""

    def __init__(self, end: socket.socket) -> None:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        self.socket, self._file = end, end.makefile("rwb")

    def send(self, value: Any) -> None:
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
        self._file.flush()

    def receive(self) -> Any:
        return pickle.load(self._file)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
        self.socket.close()


_CHANNEL_CLOSED = (EOFError, OSError, pickle.UnpicklingError)


class _Child:
    def __init__(self, task: Task, siblings: "list[_Child]") -> None:
        self._channel, theirs = map(_Channel, socket.socketpair())
        inherited = [child._channel for child in (*siblings, self)]
        self._process = multiprocessing.get_context("fork").Process(target=_work, args=(task, theirs, inherited))
        self._process.start()
        theirs.close()

    def ask(self, job: Job | None) -> Any:
        """A job is answered with its result, and None with the summary. Blocks."""
        try:
            with suppress(OSError):  # it may have left a reason before it ended
                self._channel.send(job)
            answer = self._channel.receive()
        except _CHANNEL_CLOSED:
            raise Failure("a worker process ended unexpectedly. If memory ran out, use fewer --workers") from None
        if isinstance(answer, Failure):
            raise answer
        return answer

    def interrupt(self) -> None:
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)
        self._process.terminate()

    def wait(self) -> None:
        self._process.join(_STOP_SECONDS)
        self._process.kill()
        self._process.join()
        self._channel.close()


def _work(task: Task, channel: _Channel, inherited: list[_Channel]) -> None:
    for other in inherited:  # or the parent's death would not close them
        other.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    with suppress(asyncio.CancelledError, *_CHANNEL_CLOSED):
        try:
            channel.send(asyncio.run(_serve(task, channel)))
        except Failure as failure:
            channel.send(failure)


async def _serve(task: Task, channel: _Channel) -> Summary:
    cancel_on(signal.SIGTERM)
    async with open_worker(task) as worker:
        while (job := channel.receive()) is not None:
            channel.send(await worker.process(job))
        return worker.summary()


def cancel_on(*signals: signal.Signals) -> None:
    """Lets the current task clean up, and end the builds that it started, when one of these arrives."""
    if task := asyncio.current_task():
        for number in signals:
            task.get_loop().add_signal_handler(number, task.cancel)


async def _in_children(
    children: list[_Child], jobs: AsyncIterator[Job], take: Callable[[Result], None]
) -> list[Summary]:
    """A thread waits on each child. All that this process does for a job is to copy its bytes out and back."""
    loop, threads = asyncio.get_running_loop(), ThreadPoolExecutor(len(children))
    idle, running = deque(children), deque[asyncio.Future[Any]]()

    def ask_any(job: Job) -> Any:
        child = idle.popleft()  # there are as many threads as children
        try:
            return child.ask(job)
        finally:
            idle.append(child)

    try:
        async for job in jobs:
            running.append(loop.run_in_executor(threads, ask_any, job))
            while running and (running[0].done() or len(running) >= _JOBS_AHEAD_PER_WORKER * len(children)):
                take(await running.popleft())
        while running:
            take(await running.popleft())
        running.extend(loop.run_in_executor(threads, child.ask, None) for child in children)
        return [await summary for summary in running]
    finally:
        for future in running:
            future.cancel()  # which also silences one that has failed
        threads.shutdown(wait=False, cancel_futures=True)
