"""The output file, which appears whole or not at all."""

import os
import re
import secrets
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from pipeline.terminal import Failure, UsageError, printable
from symbolizer.common.compression import PIECE_BYTES, BadCompression, codec_of, expand

STANDARD_STREAM = "-"
_SYMBOL_LIST = re.compile(r"perf-\d+\.map|kallsyms")


def status_of(path: str, standard_stream: int = 0) -> os.stat_result:
    return os.stat(standard_stream if path == STANDARD_STREAM else path)


def refuse_to_overwrite(output: str, inputs: Iterable[str], flag: str = "--output") -> None:
    """An input or a symbol file. It compares the files themselves, so links and redirections are seen through."""
    try:
        written = status_of(output, standard_stream=1)
    except OSError:
        return
    if not stat.S_ISREG(written.st_mode):
        return
    for path in inputs:
        with suppress(OSError):
            if os.path.samestat(written, status_of(path)):
                raise UsageError(f"the output would overwrite the input {printable(path)}. Choose another {flag}")
    if not _is_stream(output) and _is_symbol_file(output):
        raise UsageError(f"{printable(output)} is a program or a symbol file, and is kept. Choose another {flag}")


def _is_symbol_file(path: str) -> bool:
    """It may be compressed, as a store keeps it."""
    if _SYMBOL_LIST.fullmatch(os.path.basename(os.path.realpath(path))):
        return True
    with suppress(OSError, BadCompression), open(path, "rb") as file:
        codec, chunks = codec_of(file.peek(8)), iter(partial(file.read, PIECE_BYTES), b"")
        return next(expand(codec, chunks) if codec else chunks, b"").startswith(b"\x7fELF")
    return False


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
