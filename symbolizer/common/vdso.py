"""The vdso, a library that the kernel maps into each process and that no file holds."""

import ctypes
import re
from pathlib import Path


def own_vdso() -> bytes:
    """The kernel gives all 64-bit processes the same one. So ours serves, and no other process's memory is read."""
    found = re.search(rb"^(\w+)-(\w+) .* \[vdso\]$", Path("/proc/self/maps").read_bytes(), re.MULTILINE)
    return ctypes.string_at(int(found[1], 16), int(found[2], 16) - int(found[1], 16)) if found else b""
