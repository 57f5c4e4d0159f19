"""Builds that other symbolizers are known to misname: folded, moved, cut down, in assembly, or of the kernel."""

import re
import shutil
from functools import partial
from itertools import pairwise
from pathlib import Path

from tests.conformance.harness import Case, Subject, Truth
from tests.conformance.native import ADDRESSES, HIGH_BASE, LLVM_BEFORE, against, changed
from tests.conformance.oracles import code_sections, functions_of, llvm_oracle
from tests.support import binaries, debian, rewritten
from tests.support.binaries import compile_source, extract, link, objcopy, run

TWINS, BODIES = 120, 60


def folded(directory, folder, **build):
    """The frames of any one twin are right, as they are before folding, with or without the innermost line."""
    make = partial(rewritten.folded, count=TWINS, distinct=BODIES, **build)
    program, twin = make(directory / "program", folder), make(directory / "twin", None)
    before = {name: range(*extent) for extent, names in functions_of(twin).items() for name in names if "work_" in name}
    truths = llvm_oracle(twin, [address for extent in before.values() for address in extent])
    expected = {}
    for (start, end), names in functions_of(program).items():
        if (name := min(names)) in before:
            body = int(re.search(r"work_(\d+)", name)[1]) % BODIES
            twins = [before[f"work_{number}"] for number in range(body, TWINS, BODIES)]
            for at in range(end - start):
                stacks = [truths[extent[at]].frames for extent in twins]
                stacks += [[(frames[0][0], "", 0), *frames[1:]] for frames in stacks]
                expected[start + at] = Truth(stacks[0], frozenset(), tuple(stacks))
    return Subject([program], expected, LLVM_BEFORE)


def moved(directory, **build):
    earlier, later = (
        link(directory / f"{at:x}", link_flags=f"-Wl,-Ttext={at:#x}", **build) for at in (HIGH_BASE, HIGH_BASE + 0x1000)
    )
    return against(objcopy(later, "symtab", "--strip-debug"), [rewritten.with_dwarf_of(earlier, later)])


def rust_extract(directory):
    return against(program := binaries.rust(), [extract(program, directory)])


def musl(directory):
    """All of its libc. Here a symbol without a size must name the code up to the next symbol."""
    program = directory / "program"
    archive = "-Wl,--whole-archive", debian.musl_archive(), "-Wl,--no-whole-archive"
    run("gcc", "-static", "-nostdlib", "-Wl,-ememcpy,--unresolved-symbols=ignore-all", *archive, "-lgcc", "-o", program)
    subject, sized = against(program), {start for start, _ in functions_of(program)}
    symbols = re.findall(r"^(\w+) [tTW] (\S+)", run("nm", "-n", program), re.MULTILINE)
    for start, end in pairwise(sorted({int(address, 16) for address, _ in symbols})):
        if start not in sized and start in code_sections(program)[".text"]:
            names = frozenset(name for address, name in symbols if int(address, 16) == start)
            subject.expected.update(dict.fromkeys(range(start, end), Truth([(min(names), "", 0)], names)))
    return subject


def retpoline(directory, binding, size):
    """No disassembler labels these slots. Each caller is a lone jump, whose target is the slot."""
    source = "".join(f"void f{n}(void); void to_f{n}(void) {{ f{n}(); }}" for n in range(150))
    flags = "-O2", "-shared", "-fPIC", *binaries.linker_flags("lld"), f"-Wl,-z,retpolineplt,-z,{binding}"
    library = compile_source(directory / "library", source, *flags)
    jumps = re.findall(r"<to_(\w+)>:\n.*jmp +([0-9a-f]+)", run("objdump", "-d", library))
    expected = {int(slot, 16) + at: Truth([(f"{name}@plt", "", 0)]) for name, slot in jumps for at in range(size)}
    return Subject([library], expected, "GNU objdump")


def cold_starts(directory, flag):
    """GCC gives these cold parts no row. LLVM shows their neighbour's line or none, and we show none."""
    source = """extern volatile long sink;
    static inline long tax(long x) { if (__builtin_expect(x == 77, 0)) { sink = 1; throw x; } return sink = x + 2; }
    static __attribute__((noinline)) long scale(long x) { sink = x; return sink * 11; }
    """
    source += "".join(f"long total{n}(long x) {{ return scale(tax(x)) + tax(x + {n + 1}); }}\n" for n in range(30))
    library = compile_source(directory / "library", source, "-O2", "-g", "-shared", "-fPIC", flag, language="c++")
    subject = against(library)
    for address, truth in subject.expected.items():
        if any(name.endswith(".cold") for name in truth.aliases):
            (name, _, _), *callers = truth.frames
            subject.expected[address] = truth._replace(alternatives=([(name, "", 0), *callers],))
    return subject


def odd_symbols(directory):
    """Names with an `@`, as Zig writes them, with a marker or a local label in each function."""
    names = [f"shop.Lanes(@Vector({n}, u32)).sum" for n in range(150)]
    shapes = (
        '"{0}": .fill 8, 1, 0x90; mark{1}: .fill 8, 1, 0x90; .size "{0}", 16; .size mark{1}, 1',
        '"{0}": .fill 8, 1, 0x90; "{0}.loop": .fill 8, 1, 0x90',
    )
    source = "\n".join(shapes[n % 2].format(name, n) for n, name in enumerate(names))
    library = compile_source(directory / "library", source, "-shared", "-Wa,--noexecstack", language="assembler")
    start = binaries.address_of(library, names[0])
    return Subject([library], {start + at: Truth([(names[at // 16], "", 0)]) for at in range(16 * 150)}, "The source")


def jump_table(directory):
    """Under control-flow integrity each slot has its function's name, and LLVM's markers lie on the first."""
    source = "".join(f"static long step{n}(long x) {{ return x * {n + 2}; }}\n" for n in range(260))
    source += f"long (*volatile steps[])(long) = {{{', '.join(f'step{n}' for n in range(260))}}};"
    source += "int main(int c, char **v) { return steps[c](c); }"
    flags = ["-O2", "-g", "-flto", "-fvisibility=hidden", "-fsanitize=cfi-icall", "-fno-sanitize-ignorelist"]
    program = compile_source(directory / "program", source, *flags, *binaries.linker_flags("lld"), family="clang")
    slots = re.findall(r"^(\w+) t (step\d+)$", run("nm", program), re.MULTILINE)
    expected = {int(slot, 16) + at: Truth([(name, "", 0)]) for slot, name in slots for at in range(8)}
    return Subject([program], expected, "GNU nm")


def kernel_module(directory):
    """GNU ld relocates the twin, which also puts its `.text` at an address of its own."""
    module, twin = Path(shutil.copy(debian.kernel_module(), directory)), directory / "twin"
    (script := directory / "script").write_text(f"SECTIONS {{ .text {HIGH_BASE:#x} : {{ *(.text) }} }}")
    run("ld", "-T", script, "--unresolved-symbols=ignore-all", "--noinhibit-exec", module, "-o", twin)
    truths, text = against(twin, count=2 * ADDRESSES).expected, code_sections(twin)[".text"]
    return Subject([module], {at - HIGH_BASE: truth for at, truth in truths.items() if at in text}, LLVM_BEFORE)


BUILDS = {
    "Folded by gold": partial(folded, folder="gold"),
    "Folded by gold, static functions": partial(folded, folder="gold", linkage=rewritten.STATIC),
    "Folded by lld": partial(folded, folder="lld"),
    "Folded by lld, clang": partial(folded, folder="lld", family="clang"),
    "Folded by GCC": partial(folded, folder="gcc", linkage=rewritten.STATIC),
    "Moved code, gcc": moved,
    "Moved code, clang, line tables only": partial(moved, family="clang", flags="-gline-tables-only"),
    "No build id, stripped file and debug file": partial(changed, binaries.separate, link_flags="-Wl,--build-id=none"),
    "An agent's extract of C++": partial(changed, lambda program: [extract(program)]),
    "An agent's extract of Rust": rust_extract,
    "Retpoline PLT, lazy": partial(retpoline, binding="lazy", size=32),
    "Retpoline PLT, bound at once": partial(retpoline, binding="now", size=16),
    "Cold parts without a row": partial(cold_starts, flag="-fno-function-sections"),
    "Cold parts without a run of lines": partial(cold_starts, flag="-ffunction-sections"),
    "Names with @, markers and local labels": odd_symbols,
    "A jump table of control-flow integrity": jump_table,
    "Debian's musl, static": musl,
    "A module of Debian's kernel": kernel_module,
}


def cases():
    return [Case(name, prepare) for name, prepare in BUILDS.items()]
