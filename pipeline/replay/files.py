"""Which local files an input means, and in what order."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pipeline.errors import Failure, UsageError
from pipeline.replay.output import STANDARD_STREAM
from pipeline.terminal import printable

_ROTATED_BY_COLLECTOR = re.compile(r"-(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{3})(?:-size|-time)?")
_ROTATED_BY_LOGROTATE = re.compile(r"(?<=[a-z])\.(\d{1,3})$")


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


def refuse_to_overwrite(output: str, inputs: Iterable[str]) -> None:
    """Compares the files themselves, so links and redirections are seen through."""
    try:
        written = os.stat(1 if output == STANDARD_STREAM else output)
    except OSError:
        return
    for path in inputs if stat.S_ISREG(written.st_mode) else ():
        with suppress(OSError):
            if os.path.samestat(written, os.stat(0 if path == STANDARD_STREAM else path)):
                raise UsageError(f"the output would overwrite the input {printable(path)}. Choose another --output")
