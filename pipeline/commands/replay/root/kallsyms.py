"""The kernel's own list of its symbols. Each boot moves the kernel and its modules, so a list is relocated."""

import posixpath
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import itemgetter
from pathlib import Path

from pipeline.commands.replay.binaries import is_same_id
from pipeline.commands.replay.root.folder import Root, read_text
from stages.formats.perf.names import KERNEL
from stages.samples.completing import Mapped

NameAt = Callable[[int], bytes]  # nothing for an address without a name

_GNU_NOTE = re.compile(rb"\x04\0\0\0(.)\0\0\0\x03\0\0\0GNU\0", re.DOTALL)
# The linker's marks on the edges of sections, which share their address with a function or with none.
_MARK = re.compile(rb"_text_(start|end)$|^_[se]?(init)?text$|^__(start|stop)_")


class NoKernelSymbols(Exception):
    """Says in a sentence why a list cannot name a mapping."""


class Kallsyms:
    def __init__(self, text: bytes) -> None:
        self._text, self._digits = text, max(text.find(b" ", 0, 17), 0)
        self._address_of_line = itemgetter(slice(self._digits))

    @cached_property
    def _lines(self) -> list[bytes]:
        """They stay text, since a profile asks for few of them."""
        return sorted(self._text.split(b"\n")[:-1], key=self._address_of_line)

    def address_of(self, symbol: str) -> int:
        """0 if it is not listed, or if the addresses were hidden from whoever read the list."""
        end = self._text.find(b" %b\n" % symbol.encode(errors="replace")) - 2  # its type lies between
        digits = self._text[max(end - self._digits, 0) : max(end, 0)]
        return int(digits, 16) if re.fullmatch(rb"[0-9a-f]+", digits) else 0

    def moved_by(self, distance: int, module: bytes = b"") -> NameAt:
        """For a recording in which this code lay `distance` higher."""
        return lambda address: self._name_at(address - distance, [b"[%b]" % module] if module else [])

    def _name_at(self, address: int, owner: list[bytes]) -> bytes:
        """Of several names for one function it gives the last, as perf does."""
        lines, key = self._lines, b"%0*x" % (self._digits, max(address, 0))
        end = bisect_right(lines, key, key=self._address_of_line) if len(key) == self._digits else 0
        for at in range(end - 1, max(end - 64, 0) - 1, -1):
            if self._address_of_line(lines[at]) != self._address_of_line(lines[end - 1]):
                break
            fields = lines[at].split()
            if len(fields) > 2 and fields[1] in b"tTwW" and fields[3:] == owner and not _MARK.search(fields[2]):
                return fields[2] if end < len(lines) or owner else b""  # the last symbol of all has no end
        return b""


class KernelSymbols:
    """The lists at hand: the running kernel's under `--root`, and the copies in perf's build-id caches."""

    def __init__(self, root: Root | None, directories: Sequence[Path]) -> None:
        self._root, self._directories = root, directories
        self._copies: dict[Path, Kallsyms] = {}

    def names_for(self, mapping: Mapped, kernel: Mapped | None) -> NameAt | None:
        """`kernel` is the mapping of the kernel itself. None where there is no list. Raises `NoKernelSymbols`."""
        if not mapping.path.startswith(KERNEL):
            return self._of_module(self._root, mapping, kernel) if self._root and ".ko" in mapping.path else None
        if not (anchor := mapping.path.removeprefix(KERNEL)):
            raise NoKernelSymbols("The kernel's addresses were hidden from perf record. Record as root.")
        for symbols in self._copies_of(mapping.ids.gnu):
            if address := symbols.address_of(anchor):
                return symbols.moved_by(mapping.start - address)
        return self._running.moved_by(self._distance_of_running(self._root, mapping)) if self._root else None

    @cached_property
    def _running(self) -> Kallsyms:
        return Kallsyms(self._root.read("/proc/kallsyms") if self._root else b"")

    def _copies_of(self, gnu: str) -> list[Kallsyms]:
        if not re.fullmatch("[0-9a-f]{4,128}", gnu):
            return []
        places = f"{KERNEL}/{gnu}/kallsyms", f".build-id/{gnu[:2]}/{gnu[2:]}/kallsyms"
        files = [file for folder in self._directories for place in places if (file := folder / place).is_file()][:1]
        self._copies.update({file: Kallsyms(read_text(file)) for file in files if file not in self._copies})
        return [self._copies[file] for file in files]

    def _distance_of_running(self, root: Root, kernel: Mapped) -> int:
        build_id = running_kernel_id(root)
        if kernel.ids.gnu and build_id and not is_same_id(kernel.ids.gnu, build_id):
            raise NoKernelSymbols(f"The kernel under --root is another build ({build_id}).")
        if not (address := self._running.address_of(kernel.path.removeprefix(KERNEL))):
            raise NoKernelSymbols("Under --root, /proc/kallsyms is missing, or hides its addresses from this user.")
        # Without both ids, only a kernel that begins and ends at the very same bytes is the one that ran.
        is_this_boot = address == kernel.start and kernel.limit in map(self._running.address_of, ("_etext", "_edata"))
        if not ((kernel.ids.gnu and build_id) or is_this_boot):
            raise NoKernelSymbols("Nothing shows that /proc/kallsyms under --root is of the kernel that was recorded.")
        return kernel.start - address

    def _of_module(self, root: Root, mapping: Mapped, kernel: Mapped | None) -> NameAt:
        name = posixpath.basename(mapping.path).partition(".ko")[0].replace("-", "_")
        module = name.encode(errors="replace")
        loaded = re.search(rb"^%b \d+ .* 0x([0-9a-f]+)" % re.escape(module), root.read("/proc/modules"), re.MULTILINE)
        if not (loaded and (address := int(loaded[1], 16))):
            raise NoKernelSymbols("Under --root, /proc/modules lacks this module, or hides its address from this user.")
        build_id = _id_in(root.read(f"/sys/module/{name}/notes/.note.gnu.build-id"))
        if mapping.ids.gnu and build_id:
            is_same = is_same_id(mapping.ids.gnu, build_id)
        else:
            is_same = bool(kernel and not self._distance_of_running(root, kernel) and address == mapping.start)
        if not is_same:
            raise NoKernelSymbols("Nothing shows that the module under --root is the one that was recorded.")
        return self._running.moved_by(mapping.start - address, module)


def running_kernel_id(root: Root) -> str:
    return _id_in(root.read("/sys/kernel/notes"))


def _id_in(notes: bytes) -> str:
    return notes[note.end() :][: note[1][0]].hex() if (note := _GNU_NOTE.search(notes)) else ""
