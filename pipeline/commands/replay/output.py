"""The output file, which appears whole or not at all."""

import os
import secrets
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.terminal import Failure, UsageError, printable

STANDARD_STREAM = "-"


@contextmanager
def open_output(name: str) -> Iterator[Callable[[bytes], object]]:
    """Gives a function that writes. Whatever was at `name` stays until the block ends without an exception."""
    with _explained(name, UsageError):
        draft = None if _is_stream(name) else _Draft(Path(os.path.realpath(name)))
        target = draft.descriptor if draft else os.dup(sys.stdout.fileno()) if name == STANDARD_STREAM else name
        file = open(target, "wb" if draft else "ab")  # noqa: SIM115 (a failing close must be explained or ignored)
    try:
        yield _explained(name)(file.write)
        with _explained(name):
            file.flush()
            if draft:
                draft.publish()
    finally:
        with suppress(OSError):
            file.close()
        if draft:
            draft.discard()


def _is_stream(name: str) -> bool:
    """A pipe or a device is written as it is: renaming over it would replace it."""
    return name in (STANDARD_STREAM, "/dev/stdout") or (os.path.exists(name) and not os.path.isfile(name))


@contextmanager
def _explained(name: str, failure: type[Failure] = Failure) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        what = "standard output" if name == STANDARD_STREAM else printable(name)
        raise failure(f"cannot write {what}: {error.strerror}") from None


class _Draft:
    """Has no name until it is whole, where the file system allows, so that even SIGKILL leaves nothing."""

    def __init__(self, target: Path) -> None:
        self._target, self._path = target, target.with_name(f".otlp-symbolizer-{secrets.token_hex(6)}")
        try:
            self.descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        except OSError:
            self.descriptor = os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666)

    def publish(self) -> None:
        with suppress(FileNotFoundError, PermissionError):
            os.fchmod(self.descriptor, stat.S_IMODE(self._target.stat().st_mode))
        if not self._path.exists():
            # Only with a directory descriptor does Python call linkat, which can follow this link.
            os.link(f"/proc/self/fd/{self.descriptor}", self._path, src_dir_fd=self.descriptor)
        self._path.replace(self._target)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
