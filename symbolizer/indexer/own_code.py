"""A sample of a program's own code, by which its lines are judged.

The runtime that is linked in says nothing about how the program was built: Rust's standard library always has DWARF,
and a static libc never has. It can be most of a small program, so it is left out.
"""

import re

import numpy as np

from symbolizer.common.columns import Mask, Words
from symbolizer.indexer.elf.file import ElfFile
from symbolizer.indexer.elf.symbols import RawTable

_SAMPLES = 1024
_MOST_EXAMINED = 8 * _SAMPLES  # functions, whose names are read one by one
_RUST_CRATES = (
    rb"core|alloc|std|std_detect|test|proc_macro|compiler_builtins|panic_unwind|panic_abort|unwind|__rustc"
    rb"|addr2line|gimli|object|miniz_oxide|adler2?|memchr|hashbrown|rustc_demangle"
)
_RUNTIME = re.compile(
    rb"_(?:start|init|fini)$|_dl_|_Unwind_|_+interceptor_|__[a-z]+[dstx][cfi]\d?$|__[a-z]*san"
    rb"|__(?:libc|do|cxa|gxx|gcc|gcov|llvm|clang|cpu|x86|aarch64|stack_chk|rust|rdl)[_.]"
    rb"|_Z(?:Th\w+?_|Tv\w+?_\w+?_|GTt|Z)?N?K?(?:S[tabsiod]|9__gnu_cxx|10__cxxabiv1|n[wa]|d[la]|\d+_txnal_)"
    rb"|_R.*?\d_?(?:%(crates)s)(?![a-z_])|_ZN(?:\d+(?:%(crates)s)\d|.*?\$(?:%(crates)s)\.\.).*17h[0-9a-f]{16}E"
    rb"|(?:abort|atexit|frame_dummy|(?:de)?register_tm_clones|call_weak_fn|rust_\w+)$"
    rb"|.*\.cold(?:\.\d+)?$" % {b"crates": _RUST_CRATES}  # gathered from all libraries, and hardly ever run
)
_RESERVED = re.compile(rb"_(?![ZR]|D\d|_\w+_MOD_|_pyx_)")  # by C. Other languages' compilers begin their names so too
_RUST_MAIN = re.compile(rb"(_ZN\d+[a-z_]\w*?)4main17h|_RNv(Cs\w+?)4main(?:$|\.)")
_LONGEST_STATIC_RUN = 64
_RUST = re.compile(rb"_R[NI]|_ZN.*17h[0-9a-f]{16}E")
_LIBC_ENTRY, _CPP_LIBRARY_ENTRY = b"__libc_start_main", b"__gxx_personality_v0"


def sample_own_code(elf: ElfFile, table: RawTable | None) -> Words:
    """Ascending addresses, each of which stands for as many bytes. `table` is the file's `.symtab`."""
    if table and table.is_function().any():
        starts, sizes = _own_functions(table)
    else:
        text = [(s.address, s.address + s.size) for s in elf.sections if s.name == ".text" and s.size]
        starts, ends = np.array(text or elf.code_ranges, np.uint64).reshape(-1, 2).T
        sizes = ends - starts
    ends = np.cumsum(sizes, dtype=np.float64)
    places = (np.arange(_SAMPLES) + 0.5) * ends[-1] / _SAMPLES
    function = ends.searchsorted(places)
    return np.sort(starts[function] + (places - (ends - sizes)[function]).astype(np.uint64))


def share_of(has_lines: Mask) -> float:
    return round(float(has_lines.mean()), 3)


def _own_functions(table: RawTable) -> tuple[Words, Words]:
    """Their starts and sizes. In the runtime's own libraries, where little else is left, all functions count."""
    chosen = np.flatnonzero(table.is_function())
    chosen = chosen[table.addresses[chosen].argsort(kind="stable")]
    addresses, entries = table.addresses[chosen], table.entries[chosen]
    starts, first, alias_of = np.unique(addresses, return_index=True, return_inverse=True)
    sizes = entries["size"][first].astype(np.uint64)

    step = -(-len(starts) // _MOST_EXAMINED)
    examined = np.flatnonzero(alias_of % step == 0)
    names = [table.name_at(offset) for offset in entries["name"][examined].tolist()]
    linked_in = dict(zip(names, addresses[examined].tolist(), strict=True))
    is_rust = any(map(_RUST.match, names))
    has_libraries = _LIBC_ENTRY in linked_in or _CPP_LIBRARY_ENTRY in linked_in
    # The program's crate may be called like one that the standard library uses.
    own_crates = [found[1] or found[2] for found in map(_RUST_MAIN.match, names) if found]

    def is_of_the_runtime(name: bytes) -> bool:
        if name == b"main":
            return is_rust  # its compiler makes it up
        is_known = _RUNTIME.match(name) or (has_libraries and _RESERVED.match(name))
        return bool(is_known) and not any(crate in name for crate in own_crates)

    is_runtime = np.zeros(len(starts), np.bool_)
    is_runtime[alias_of[examined][list(map(is_of_the_runtime, names))]] = True
    position = np.arange(len(starts))
    is_own = ~is_runtime & (position % step == 0)
    if _LIBC_ENTRY in linked_in:  # libc comes last on the linker's command line, and this is needed first
        is_own &= starts < linked_in[_LIBC_ENTRY]
    if has_libraries and not is_rust:
        # The libraries' static functions have ordinary names. Each goes with a global function that soon follows it.
        is_global = np.zeros(len(starts), np.bool_)
        is_global[alias_of[entries["info"] >> 4 != 0]] = True
        if not is_global.any():  # mold makes every symbol of a static program local
            is_global = is_runtime | (starts == linked_in.get(b"main", 0))
        anchors = np.append(np.flatnonzero(is_global), len(starts) - 1)
        following = anchors[anchors.searchsorted(position)]
        is_own &= ~(is_runtime[following] & (following - position <= _LONGEST_STATIC_RUN))
    return (starts[is_own], sizes[is_own]) if is_own.any() else (starts, sizes)
