"""One child process: a request goes in as a line of JSON, and answers come out likewise."""

import asyncio
import json
import os
import re
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

# The child gets no other variable: it reads strangers' files, and the environment holds credentials.
_INHERITED = re.compile("LD_LIBRARY_PATH|LANG|LC_ALL|LC_CTYPE|PYTHON(HOME|DONTWRITEBYTECODE|PYCACHEPREFIX|UTF8)")
_LONGEST_ANSWER = 64 << 20
_KEPT_ERROR_BYTES = 4096
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)


class ChildEnded(Exception):
    """The child ended where an answer was due."""

    def __init__(self, status: int, errors: str) -> None:
        self.status, self.errors = status, errors
        how = f"by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
        last_line = errors.strip().rpartition("\n")[2][:200]
        super().__init__(f"the process that read it ended {how}" + (f": {last_line}" if last_line else ""))

    @property
    def crashed(self) -> bool:
        """Its own doing, and so that of its input. SIGBUS is not: it means that a file shrank while it was read."""
        return -self.status in _CRASHES


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout and process.stderr
        self._process, self._answers = process, process.stdout
        self._errors = asyncio.ensure_future(_tail(process.stderr))

    async def answer(self) -> Any:
        """The next answer. Raises ChildEnded."""
        line = await self._answers.readline()
        if not line.endswith(b"\n"):
            raise ChildEnded(await self._process.wait(), await asyncio.shield(self._errors))
        return json.loads(line)

    async def end(self) -> None:
        with suppress(ProcessLookupError):
            if self._process.returncode is None:
                os.kill(self._process.pid, signal.SIGKILL)  # `kill()` may reap it behind the event loop's back
        await self._answers.read()
        await self._errors
        await self._process.wait()


@asynccontextmanager
async def start(request: dict[str, Any], memory: int, seconds: float, file_size: int = 0) -> AsyncIterator[Child]:
    """The child is dead once this is left. Raises OSError if it cannot be started."""
    environment = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    environment |= {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "symbolizer.child_main"),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=environment,
        limit=_LONGEST_ANSWER,
        start_new_session=True,  # Ctrl-C is for the parent, which decides when its children end
    )
    assert process.stdin
    child = Child(process)
    try:
        limits = {"memory": memory, "seconds": seconds, "file_size": file_size}
        with suppress(RuntimeError):  # uvloop's word for a child that is gone already, which `answer` reports
            process.stdin.write(json.dumps(request | {"limits": limits}).encode() + b"\n")
        yield child
    finally:
        process.stdin.close()
        await child.end()


async def _tail(stream: asyncio.StreamReader) -> str:
    kept = b""
    while chunk := await stream.read(_KEPT_ERROR_BYTES):
        kept = (kept + chunk)[-_KEPT_ERROR_BYTES:]
    return kept.decode(errors="replace")
