"""The processes, threads and mappings of the recorded machine, as each record leaves them."""

import posixpath
import re
from dataclasses import dataclass
from typing import NamedTuple

from stages.formats.merged import Numbering
from stages.formats.perf.header import KERNEL_MODE, MODE_BITS, USER_MODE, rest_as_text
from stages.formats.perf.names import KERNEL, OTHER_KERNEL_CODE, is_module_path, jit_map_path
from stages.formats.perf.samples import OTHER_KERNEL_MAPPING
from stages.formats.perf.spaces import EMPTY, NO_MAPPING, Space
from stages.wire.reader import Reader

_MMAP, _LOST, _COMM, _FORK, _MMAP2, _LOST_SAMPLES, _KSYMBOL = 1, 2, 3, 7, 10, 13, 17
# Bits of a record's `misc`, whose meaning depends on its type.
_IS_DATA = _IS_EXEC = _WAS_RUNNING = 1 << 13
_HAS_BUILD_ID, _WAS_FILTERED = 1 << 14, 1 << 15
_UNREGISTERS = 1
_MOST_ANCESTORS = 8
_LAST_ADDRESS = 2**64 - 1
_ANONYMOUS = re.compile(rb"$|//anon|/dev/zero|/anon_hugepage|/memfd:.*(?i:jit|doublemapper)|/SYSV|\[(heap|stack|anon)")


class Mapping(NamedTuple):
    path: bytes = b""
    start: int = 0
    limit: int = 0
    offset: int = 0
    build_id: bytes = b""  # if its own record had one
    device: int = 0
    inode: int = 0
    is_kernel: bool = False
    function: bytes = b""  # the name of code that the kernel generated, such as a BPF program
    jit_pids: tuple[int, ...] = ()  # for generated code: its process, and those from which that inherited it


@dataclass(eq=False, slots=True)
class Process:
    """One program's run. After `exec` the same pid is another."""

    pid: int
    name: bytes = b""
    path: bytes = b""  # the first file that it mapped, which is its program
    space: Space = EMPTY


@dataclass(eq=False, slots=True)
class Thread:
    process: Process
    tid: int
    name: bytes


class Machine:
    def __init__(self) -> None:
        self.kernel = EMPTY
        self.mappings = [Mapping(), Mapping(OTHER_KERNEL_CODE.encode(), is_kernel=True)]
        self._numbers = Numbering(*self.mappings)
        self._processes = {0: Process(0, b"swapper")}
        self._threads: dict[int, Thread] = {}  # by a word with the pid in its low half, and the tid in its high half
        self._last_inodes: dict[tuple[bytes, int], int] = {}
        self._lost_in_buffers = self._lost_by_events = 0

    @property
    def lost_samples(self) -> int:
        """A newer perf reports one loss in both ways."""
        return max(self._lost_in_buffers, self._lost_by_events)

    def was_replaced(self, mapping: Mapping) -> bool:
        """Whether another file has been mapped from its path since."""
        return self._last_inodes.get((mapping.path, mapping.device), mapping.inode) != mapping.inode

    def thread_of(self, ids: int) -> Thread:
        if (thread := self._threads.get(ids)) is None or thread.process is not self._processes[thread.process.pid]:
            process = self._process(ids & 0xFFFF_FFFF)
            thread = self._threads[ids] = Thread(process, ids >> 32, process.name)
        return thread

    def take(self, record: bytes) -> None:
        """Any of the kernel's records but a sample. Raises MalformedBatch."""
        fields = Reader(record)
        kind, misc, _ = map(fields.fixed, (4, 2, 2))
        if kind in (_MMAP, _MMAP2):
            self._map(fields, misc, has_identity=kind == _MMAP2)
        elif kind == _COMM:
            self._rename(fields.fixed(4), fields.fixed(4), rest_as_text(fields), is_exec=bool(misc & _IS_EXEC))
        elif kind == _FORK:
            self._fork(fields, was_running=bool(misc & _WAS_RUNNING))
        elif kind == _KSYMBOL:
            start, size, _, flags = map(fields.fixed, (8, 4, 2, 2))
            mapping = self.mappings[OTHER_KERNEL_MAPPING]._replace(function=rest_as_text(fields))
            self.kernel = self._with(self.kernel, start, size, None if flags & _UNREGISTERS else mapping)
        elif kind == _LOST:
            fields.skip(8)
            self._lost_in_buffers += fields.fixed(8)
        elif kind == _LOST_SAMPLES and not misc & _WAS_FILTERED:
            self._lost_by_events += fields.fixed(8)

    def _process(self, pid: int) -> Process:
        return self._processes.get(pid) or self._processes.setdefault(pid, Process(pid))

    def _rename(self, pid: int, tid: int, name: bytes, is_exec: bool) -> None:
        if is_exec:
            self._processes[pid] = Process(pid)
        process = self._process(pid)
        process.name = name if pid == tid else process.name
        self._threads[tid << 32 | pid] = Thread(process, tid, name)

    def _fork(self, fields: Reader, was_running: bool) -> None:
        """perf makes up a fork for each process that ran before it. Such a one has no mapping of its parent."""
        pid, parent_pid, tid, parent_tid = map(fields.fixed, (4, 4, 4, 4))
        parent = self.thread_of(parent_tid << 32 | parent_pid)
        if pid != parent_pid and pid == tid:
            self._processes[pid] = Process(pid) if was_running else self._child_of(parent, pid)
        self._threads[tid << 32 | pid] = Thread(self._process(pid), tid, parent.name)

    def _child_of(self, parent: Thread, pid: int) -> Process:
        """From now on each generates its own code in what was one region, and lists it in its own map."""
        space = parent.process.space
        generated = {number: pids for number in space.mappings() if (pids := self.mappings[number].jit_pids)}
        own = {number: self._number(_generated(pid, *pids[:_MOST_ANCESTORS])) for number, pids in generated.items()}
        return Process(pid, parent.name, parent.process.path, space.renumbered(own))

    def _map(self, fields: Reader, misc: int, has_identity: bool) -> None:
        pid, _, start, size, offset = map(fields.fixed, (4, 4, 8, 8, 8))
        build_id, device, inode = b"", 0, 0
        if has_identity and misc & _HAS_BUILD_ID:
            id_size = fields.fixed(4) & 0xFF
            build_id = fields.head(min(id_size, 20))
            fields.skip(20)
        elif has_identity:
            device, inode = fields.fixed(8), fields.fixed(8)
            fields.skip(8)  # its generation, which the records that perf makes up lack
        fields.skip(8 * has_identity)  # the protection and the flags
        limit = min(start + size, _LAST_ADDRESS)
        mapping = Mapping(rest_as_text(fields), start, limit, offset, build_id * any(build_id), device, inode)
        if misc & MODE_BITS == KERNEL_MODE:
            self.kernel = self._with(self.kernel, start, size, _in_kernel(mapping))
        elif misc & MODE_BITS == USER_MODE:
            self._map_in(self._process(pid), mapping, is_code=not misc & _IS_DATA)

    def _map_in(self, process: Process, mapping: Mapping, is_code: bool) -> None:
        start, size = mapping.start, mapping.limit - mapping.start
        holder = self.mappings[process.space.holder_of(start, start + size)]
        if _ANONYMOUS.match(mapping.path):
            mapping = holder if holder.jit_pids else _generated(process.pid)
        elif is_code and mapping.path.startswith(b"/"):
            process.path = process.path or mapping.path
            self._last_inodes[mapping.path, mapping.device] = mapping.inode
        # `mprotect` reports a part of a mapping anew, and the whole says more about its file.
        if is_code and _is_part_of(mapping, holder):
            return
        process.space = self._with(process.space, start, size, mapping if is_code else None)

    def _number(self, mapping: Mapping) -> int:
        if (number := self._numbers[mapping]) == len(self.mappings):
            self.mappings.append(mapping)
        return number

    def _with(self, space: Space, start: int, size: int, mapping: Mapping | None) -> Space:
        number = NO_MAPPING if mapping is None else self._number(mapping)
        limit = min(start + size, _LAST_ADDRESS)
        return space.with_mapping(start, limit, number) if start < limit else space


def program_of(process: Process) -> bytes:
    return posixpath.basename(process.path.removesuffix(b" (deleted)")) or process.name


def _generated(*pids: int) -> Mapping:
    return Mapping(jit_map_path(pids[0]).encode(), 0, 1 << 63, jit_pids=pids)


def _is_part_of(part: Mapping, whole: Mapping) -> bool:
    widened = part._replace(start=whole.start, limit=whole.limit, offset=whole.offset)
    return widened == whole and part.start - part.offset == whole.start - whole.offset


def _in_kernel(mapping: Mapping) -> Mapping:
    if mapping.path.startswith(KERNEL.encode()):
        # In place of an offset, it has the address of the symbol that its name ends with. That is 0 if it was hidden.
        path = mapping.path if mapping.offset else KERNEL.encode()
        return mapping._replace(path=path, start=mapping.offset, offset=0, is_kernel=True)
    path = mapping.path if is_module_path(mapping.path) else OTHER_KERNEL_CODE.encode()
    return mapping._replace(path=path, is_kernel=True)
