"""Local files: which ones an input means, in what order, and reading them beside the event loop."""

import os
import re
import stat
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.commands.replay.inputs.framing import cut
from pipeline.commands.replay.inputs.pieces import JOB_BYTES, JOB_PIECES, Damage, Finding, Job, Piece
from pipeline.commands.replay.inputs.recordings import read_at, read_recording
from pipeline.commands.replay.inputs.stream import CHUNK_BYTES
from pipeline.commands.replay.output import STANDARD_STREAM, status_of
from pipeline.terminal import Failure, printable
from stages.formats.perf.stream import MAGIC
from symbolizer.common.threads import TRANSFERS, in_thread

_ROTATED_BY_COLLECTOR = re.compile(r"-(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{3})(?:-size|-time)?")
_ROTATED_BY_LOGROTATE = re.compile(r"(?<=[a-z])\.(\d{1,3})$")
OnRead = Callable[[int], None]


def oldest_first(name: str) -> tuple[object, ...]:
    """A sort key. The file that is still being written comes after those rotated out of it, and 10 comes after 9."""
    base, time, age = re.sub(r"\.(gz|zst)$", "", name), "~", 0
    if match := _ROTATED_BY_COLLECTOR.search(base):
        base, time = base.replace(match[0], ""), match[1]
    elif match := _ROTATED_BY_LOGROTATE.search(base):
        base, age = base[: match.start()], int(match[1])
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), base), time, -age, name


def is_hidden(name: str) -> bool:
    return name.startswith(".")


def list_files(path: str) -> list[str]:
    """`path` itself, or the files at any depth below it, but for hidden ones."""
    try:
        if path == STANDARD_STREAM or not stat.S_ISDIR(os.stat(path).st_mode):
            return [path]
        found = sorted(_below(path), key=oldest_first)
    except OSError as error:
        raise Failure(f"cannot read {printable(str(error.filename))}: {error.strerror}") from None
    if not found:
        raise Failure(f"there are no files in {printable(path)}")
    return found


def _below(directory: str) -> Iterator[str]:
    for entry in os.scandir(directory):
        if is_hidden(entry.name):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _below(entry.path)
        elif entry.is_file():
            yield entry.path


def unseen(paths: Iterable[str], seen: set[object]) -> list[str]:
    """Without the files that were named before, by any path: their samples would count twice."""
    kept = []
    for path in paths:
        with suppress(OSError):  # reading it will say what is wrong
            status = status_of(path)
            if (identity := (status.st_dev, status.st_ino)) in seen:
                continue
            seen.add(identity)
        kept.append(path)
    return kept


def read_file(name: str, path: str | Path, on_read: OnRead, is_copy: bool = False) -> Iterator[Finding]:
    """The time of a copy says nothing of its profiles."""

    def chunks() -> Iterator[bytes]:
        while chunk := file.read(CHUNK_BYTES):
            on_read(len(chunk))
            yield chunk

    def counted_read_at(offset: int, size: int) -> bytes:
        on_read(len(data := read_at(file.fileno(), start, offset, size)))
        return data

    try:
        # Unbuffered, since a thread that holds a buffer's lock aborts the interpreter at exit.
        with open(os.dup(0) if path == STANDARD_STREAM else path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            is_regular = stat.S_ISREG(status.st_mode)
            time = max(status.st_mtime_ns, 0) if is_regular and not is_copy else 0
            if is_regular and read_at(file.fileno(), start := file.tell(), 0, len(MAGIC)) == MAGIC:
                findings = read_recording(name, counted_read_at, time)
            else:
                findings = cut(name, chunks(), time)
            for found in findings:
                yield found._replace(file_ctime=status.st_ctime_ns) if time and isinstance(found, Piece) else found
    except OSError as error:
        yield Damage(name, "", f"cannot read it: {error.strerror}")


async def in_jobs(pieces: Iterator[Finding]) -> AsyncGenerator[Job, None]:
    def next_job() -> Job:
        job, size = [], 0
        for piece in pieces:
            job.append(piece)
            size += len(piece.data) if isinstance(piece, Piece) else 0
            if size >= JOB_BYTES or len(job) >= JOB_PIECES:
                break
        return job

    while job := await in_thread(TRANSFERS, next_job):
        yield job
