"""The C, C++ and Rust builds of the conformance matrix."""

import os
import re
import shutil
from bisect import bisect_left
from collections import Counter
from functools import partial
from pathlib import Path

from tests.conformance.harness import Case, Subject
from tests.conformance.oracles import code_sections, llvm_oracle, plt_oracle, sample_addresses
from tests.support import binaries, debian
from tests.support.binaries import link, llvm, objcopy, run

ADDRESSES = 3000
ADDRESSES_OF_A_LARGE_FILE = 20_000
LLVM, LLVM_BEFORE = "LLVM", "LLVM, on a twin"
HIGH_BASE = 0x1000_0000


def against(twin, files=None, oracle=LLVM_BEFORE, count=ADDRESSES):
    """The files to index, graded by what llvm-symbolizer says of their twin, or of the one file itself."""
    return Subject(files or [twin], llvm_oracle(twin, sample_addresses(twin, count)), oracle if files else LLVM)


def plain(directory, **build):
    return against(link(directory / "program", **build))


def changed(change, directory, **build):
    """`change` makes the files to index from the program."""
    program = link(directory / "program", **build)
    return against(program, list(change(program)))


def compressed(method):
    return partial(changed, lambda program: [objcopy(program, method, f"--compress-debug-sections={method}")])


def elfutils_debug_file(program):
    run("eu-strip", "-f", debug := program.with_name("debug"), "-o", program.with_name("stripped"), program)
    return [debug]


def split(directory, packer=None, **build):
    program = link(directory / "program", **build)
    units = binaries.objects(build.get("family", "gcc"), build["flags"], arm64=build.get("arm64", False))
    units = [path if "=single" in build["flags"] else path.with_suffix(".dwo") for path in units]
    if packer:
        run(llvm("dwp") if packer == "llvm" else "dwp", *units, "-o", package := directory / "package")
        units = [package]
    return against(program, [program, *units], LLVM)


def gc_sections(directory, linker, family="gcc", version=5, flags=""):
    """llvm-symbolizer takes discarded code at address 0 for live, so it is asked about a twin linked far above that."""
    flags = f"-gdwarf-{version} -DDEAD_CODE -ffunction-sections {flags}"
    build = partial(link, family=family, flags=flags, linker=linker)
    program = build(directory / "program", link_flags="-Wl,--gc-sections")
    base = "--image-base" if linker == "lld" else "-Ttext-segment"
    twin = build(directory / "twin", link_flags=f"-Wl,--gc-sections,{base}={HIGH_BASE:#x}")
    shift = code_sections(twin)[".text"].start - code_sections(program)[".text"].start
    expected = {address - shift: truth for address, truth in against(twin).expected.items()}
    return Subject([program], expected, LLVM_BEFORE)


def as_sums(form, directory):
    program = link(directory / "program", "clang", f"-g -mllvm -minimize-addr-in-v5={form}")
    return against(link(directory / "twin", "clang"), [program])


def symbols_only(change, directory, **build):
    program = link(directory / "program", **build)
    return against(objcopy(program, "symtab", "--strip-debug"), [change(program)])


def exported_only(directory, change=lambda stripped: stripped, **build):
    """The addresses come from all of the library's functions, so that those of its static ones must stay unnamed."""
    library = link(directory / "library.so", flags="-g -fPIC", link_flags="-shared", **build)
    stripped = objcopy(library, "stripped", "--strip-all")
    return Subject([change(stripped)], llvm_oracle(stripped, sample_addresses(library, ADDRESSES)), LLVM)


def plt_of_libstdcpp(directory, arm64):
    library = Path(run(*binaries.compiler("gcc", arm64), "-print-file-name=libstdc++.so.6").strip())
    return Subject([library], plt_oracle(library), "GNU objdump")


def partly_stripped(directory):
    """One file has the C++ unit's DWARF, and another only the symbols, which alone name the C functions."""
    units = [binaries.objects("gcc", "-g0")[0], binaries.objects("gcc", "-g")[1]]
    run("g++", *units, "-Wl,--build-id", "-o", program := directory / "program")
    dwarf = objcopy(program, "dwarf", "--strip-all", "--keep-section=.debug_*")
    return against(program, [dwarf, objcopy(program, "symtab", "--strip-debug")])


def rust(directory, flags="-g", separate=False):
    program = binaries.rust(flags)
    if separate:
        return against(program, list(binaries.separate(Path(shutil.copy(program, directory)))))
    return against(program, [program, *program.parent.glob("*.dw[op]")], LLVM)


def rust_for_arm64(directory):
    source, unit = Path(__file__).parent / "programs" / "relay.rs", directory / "relay.o"
    flags = "-O -g --crate-type=cdylib --emit=obj --target=aarch64-unknown-linux-gnu -Cpanic=abort"
    run("rustc", *flags.split(), source, "-o", unit, env=os.environ | {"RUSTC_BOOTSTRAP": "1"})
    run(*binaries.compiler("gcc", arm64=True), "-shared", unit, "-o", library := directory / "library.so")
    return against(library)


def large(fetch, directory):
    return against(fetch(), count=ADDRESSES_OF_A_LARGE_FILE)


def ceph_osd(directory):
    """llvm-symbolizer is no oracle in two places.

    It names NASM's code after the nearest local label, so the global symbol before that is right too. And it reads
    only the first unit that claims a thunk, where only a later one may have its inlined calls: those are left out.
    """
    subject = large(debian.ceph_osd_debug_file, directory)
    (file,), expected = subject.files, {}
    exported = [(int(at, 16), name) for at, name in re.findall(r"^(\w+) T (\S+)", run("nm", "-n", file), re.MULTILINE)]
    claims = Counter(
        re.findall(r"^\[0x(\w+), 0x(\w+)\)", run(llvm("dwarfdump"), "--debug-aranges", file), re.MULTILINE)
    )
    shared = [
        range(int(start, 16), int(end, 16)) for (start, end), count in claims.items() if count > 1 and int(start, 16)
    ]
    for address, truth in subject.expected.items():
        if not truth.frames and (before := bisect_left(exported, (address + 1,))):
            expected[address] = truth._replace(aliases=truth.aliases and truth.aliases | {exported[before - 1][1]})
        elif not (min(truth.aliases, default="").startswith("_ZT") and any(address in extent for extent in shared)):
            expected[address] = truth
    return subject._replace(expected=expected)


def _for_each_compiler():
    for family in ("gcc", "clang"):
        for arm64 in (False, True):
            build = {"family": family, "arm64": arm64}
            rows = {
                "C, DWARF 4": partial(plain, flags="-gdwarf-4", cpp=False),
                "C, DWARF 5": partial(plain, flags="-gdwarf-5", cpp=False),
                "C++, DWARF 4": partial(plain, flags="-gdwarf-4"),
                "C++, DWARF 5": plain,
                "C++, lld": partial(plain, linker="lld"),
                "C++, not PIE": partial(plain, link_flags="-no-pie"),
                "C++, LTO": partial(plain, flags="-g -flto", linker="bfd" if family == "gcc" else "lld"),
                "C++, debug file alone": partial(changed, lambda program: binaries.separate(program)[1:]),
                "C++, .dwo, DWARF 5": partial(split, flags="-g -gsplit-dwarf"),
                "C++, symtab only": partial(symbols_only, lambda program: objcopy(program, "only", "--strip-debug")),
                "C++, dynsym only": exported_only,
            }
            for name, prepare in rows.items():
                yield f"{family} {'arm64' if arm64 else 'x86-64'} {name}", partial(prepare, **build)


BUILDS = dict(_for_each_compiler()) | {
    "gcc, zlib sections": compressed("zlib"),
    "gcc, zstd sections": compressed("zstd"),
    "gcc, .zdebug sections": compressed("zlib-gnu"),
    "gcc, 64-bit DWARF": partial(plain, flags="-g -gdwarf64"),
    "gcc, type units": partial(plain, flags="-g -fdebug-types-section"),
    "gcc, -O0": partial(plain, flags="-g -O0"),
    "gcc, -g1": partial(plain, flags="-g1"),
    "gcc, gold": partial(plain, linker="gold"),
    "gcc, lld, not PIE": partial(plain, linker="lld", link_flags="-no-pie"),
    "gcc, static": partial(plain, link_flags="-static"),
    "gcc, hot and cold parts": partial(plain, flags="-g -O3 -freorder-blocks-and-partition -ffunction-sections"),
    "clang, hot and cold parts": partial(plain, family="clang", flags="-g -fbasic-block-sections=all", linker="lld"),
    "clang, ThinLTO": partial(plain, family="clang", flags="-g -flto=thin", linker="lld"),
    "clang, line tables only": partial(plain, family="clang", flags="-gline-tables-only"),
    "gcc, --gc-sections, GNU ld": partial(gc_sections, linker="bfd"),
    "gcc, --gc-sections, GNU ld, DWARF 4": partial(gc_sections, linker="bfd", version=4),
    "gcc, --gc-sections, lld": partial(gc_sections, linker="lld"),
    "gcc, --gc-sections, gold": partial(gc_sections, linker="gold"),
    "gcc, --gc-sections, gold, GCC's own line table": partial(gc_sections, linker="gold", flags="-gno-as-loc-support"),
    "clang, addresses as index and offset": partial(as_sums, "Form"),
    "clang, addresses as expressions": partial(as_sums, "Expressions"),
    "clang, --gc-sections, GNU ld": partial(gc_sections, linker="bfd", family="clang"),
    "clang, --gc-sections, lld": partial(gc_sections, linker="lld", family="clang"),
    "gcc, stripped file and debug file": partial(changed, binaries.separate),
    "gcc, debug file from eu-strip": partial(changed, elfutils_debug_file),
    "gcc, DWARF in one file and symbols in another": partly_stripped,
    "gcc, dwz with a common file": partial(changed, binaries.with_dwz),
    "gcc, dwz with a common file, DWARF 4": partial(changed, binaries.with_dwz, flags="-gdwarf-4"),
    "gcc, dwz with .debug_sup": partial(changed, lambda program: binaries.with_dwz(program, "--dwarf-5")),
    "gcc, .dwo, DWARF 4": partial(split, flags="-gdwarf-4 -gsplit-dwarf"),
    "gcc, .dwp, DWARF 4": partial(split, packer="gnu", flags="-gdwarf-4 -gsplit-dwarf"),
    "clang, .dwp, DWARF 4": partial(split, packer="llvm", family="clang", flags="-gdwarf-4 -gsplit-dwarf"),
    "clang, .dwp, DWARF 5": partial(split, packer="llvm", family="clang", flags="-g -gsplit-dwarf"),
    "clang, split DWARF in the object files": partial(split, family="clang", flags="-g -gsplit-dwarf=single"),
    "gcc, MiniDebugInfo": partial(symbols_only, binaries.with_mini_debug_info, link_flags="-rdynamic"),
    "gcc, dynsym only, no section headers": partial(exported_only, change=binaries.without_section_headers),
    "PLT of libstdc++, x86-64": partial(plt_of_libstdcpp, arm64=False),
    "PLT of libstdc++, arm64": partial(plt_of_libstdcpp, arm64=True),
    "rustc x86-64": rust,
    "rustc x86-64, v0 names, DWARF 5": partial(rust, flags="-g -Csymbol-mangling-version=v0 -Cdwarf-version=5"),
    "rustc x86-64, LTO": partial(rust, flags="-g -Clto=fat"),
    "rustc x86-64, line tables only": partial(rust, flags="-Cdebuginfo=line-tables-only"),
    "rustc x86-64, stripped file and debug file": partial(rust, separate=True),
    "rustc x86-64, .dwo": partial(rust, flags="-g -Csplit-debuginfo=unpacked"),
    "rustc x86-64, .dwp": partial(rust, flags="-g -Csplit-debuginfo=packed"),
    "rustc arm64, without std": rust_for_arm64,
    "Debian's ceph-mon": partial(large, debian.ceph_mon_debug_file),
    "Debian's ceph-osd": ceph_osd,
    "Debian's kernel": partial(large, debian.kernel_debug_file),
}


def cases():
    return [Case(name, prepare) for name, prepare in BUILDS.items()]
