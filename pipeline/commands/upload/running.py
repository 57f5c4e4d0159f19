"""`upload --running`: the files that live processes have mapped as code, found through /proc."""

import errno
import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.terminal import count_of
from symbolizer.common.vdso import own_vdso
from symbolizer.packages.unpack import ELF_MAGIC, Found, Problem, Unpacker
from symbolizer.sources.tree import signature_of

_VDSO = "[vdso]"
_PROC = Path("/proc")
_PIDS_SHOWN = 10
_PRIVILEGES = "run as root, or with CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH and CAP_CHECKPOINT_RESTORE"


class CodeMapping(NamedTuple):
    process: Path  # its directory in /proc
    start: int
    end: int
    inode: int
    path: str  # as the process sees it

    @property
    def label(self) -> str:
        return f"pid {self.process.name}!{self.path}"


class RunningFiles:
    """What these processes run, or all processes if `pids` is empty. Listing them reads no file's content."""

    def __init__(self, pids: Sequence[int], proc: Path = _PROC) -> None:
        # By a text that changes with the file's content. Inode numbers alone repeat across containers.
        self.files: dict[str, list[CodeMapping]] = {}
        self.problems: list[Problem] = []
        self._unreachable: dict[tuple[int, str], Problem] = {}
        self._vdso = b""
        denied = []
        for pid in pids or sorted(int(name) for name in os.listdir(proc) if name.isdigit()):
            try:
                mappings = _code_mappings(proc / str(pid))
            except PermissionError:
                denied.append(pid)
            except OSError as error:
                if not _has_ended(error):
                    self.problems.append(Problem(f"pid {pid}", f"it cannot be read: {error.strerror}"))
                elif pids:
                    self.problems.append(Problem(f"pid {pid}", "there is no such process"))
            else:
                for mapping in mappings:
                    self._add(mapping)
        if denied:
            shown = ", ".join(map(str, denied[:_PIDS_SHOWN])) + (", ..." if len(denied) > _PIDS_SHOWN else "")
            label = f"{count_of(len(denied), 'process', 'processes')} (pid {shown})"
            self.problems.append(Problem(label, f"permission denied: {_PRIVILEGES}"))
        for mappings in self.files.values():
            self._unreachable.pop((mappings[0].inode, mappings[0].path), None)
        self.problems += self._unreachable.values()

    def read(self, signature: str, unpacker: Unpacker) -> Found:
        """Nothing if all its processes have ended, or if it is no ELF file, as with the code that a JIT compiles."""
        problem = None
        for mapping in self.files[signature]:
            if mapping.path == _VDSO:
                yield from unpacker.unpack(mapping.label, io.BytesIO(self._vdso))
                return
            try:
                with _reached(mapping) as path, open(path, "rb") as file:
                    if file.peek(len(ELF_MAGIC)).startswith(ELF_MAGIC):
                        yield from unpacker.unpack(mapping.label, file)
                return
            except OSError as error:
                problem = _problem(mapping, error) or problem
        if problem:
            yield problem

    def _add(self, mapping: CodeMapping) -> None:
        if mapping.path == _VDSO and not self._vdso:
            self._vdso = own_vdso()
            self.files[hashlib.sha256(self._vdso).hexdigest()] = [mapping]
        if not (mapping.inode and mapping.path.startswith("/")):
            return
        try:
            with _reached(mapping) as path:
                if signature := signature_of(path):  # a device has none, and is never opened
                    self.files.setdefault(f"{signature} {mapping.path}", []).append(mapping)
        except OSError as error:
            if problem := _problem(mapping, error):
                self._unreachable.setdefault((mapping.inode, mapping.path), problem)


def _code_mappings(process: Path) -> list[CodeMapping]:
    mappings = []
    for line in (process / "maps").read_bytes().split(b"\n")[:-1]:
        span, permissions, _, _, inode, *path = line.split(maxsplit=5)
        if b"x" in permissions and path:
            start, end = (int(address, 16) for address in span.split(b"-"))
            mappings.append(CodeMapping(process, start, end, int(inode), os.fsdecode(path[0])))
    return mappings


@contextmanager
def _reached(mapping: CodeMapping) -> Iterator[str]:
    """A path that leads to the mapped file, whatever the process does meanwhile. Raises OSError."""
    descriptor = _locate(mapping)
    try:
        yield f"{_PROC}/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _locate(mapping: CodeMapping) -> int:
    try:
        return os.open(mapping.process / "map_files" / f"{mapping.start:x}-{mapping.end:x}", os.O_PATH)
    except OSError:
        # That takes a capability. The other ways do not, but another file may have taken the path.
        for path in (f"{mapping.process}/root{mapping.path}", f"{mapping.process}/exe", mapping.path):
            with suppress(OSError):
                descriptor = os.open(path, os.O_PATH)
                if os.fstat(descriptor).st_ino == mapping.inode:
                    return descriptor
                os.close(descriptor)
        raise


def _has_ended(error: OSError) -> bool:
    return error.errno in (errno.ENOENT, errno.ESRCH)


def _problem(mapping: CodeMapping, error: OSError) -> Problem | None:
    if _has_ended(error):
        return None
    if mapping.path.startswith(("/memfd:", "/dev/zero", "/SYSV")):
        return None  # shared memory, which is nearly always a JIT's
    advice = f": {_PRIVILEGES}" if isinstance(error, PermissionError) else ""
    return Problem(mapping.label, f"it cannot be read: {error.strerror}{advice}")
