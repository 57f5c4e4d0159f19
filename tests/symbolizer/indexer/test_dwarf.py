"""What the conformance matrix cannot show: missing companions, stale DWARF, depth, and our reading of a SymCache."""

import posixpath
import shutil
import struct

import pytest
from symbolic.symcache import SymCache

from symbolizer.indexer.dwarf import symcache
from symbolizer.indexer.dwarf.prepass import Companions, prepare
from symbolizer.indexer.dwarf.scratch import open_scratch
from symbolizer.indexer.elf.file import ElfFile
from symbolizer.indexer.symbol_map import SymbolMap
from symbolizer.reasons import Quality
from tests.conformance.harness import grade, llvm_oracle, sample_addresses
from tests.conformance.oracles import functions_of
from tests.support import binaries
from tests.support.binaries import address_of, compile_source, link, objcopy, run
from tests.support.indexes import damaged, frames_at, index_of, names_at


def graded(index, twin):
    return grade(index, llvm_oracle(twin, sample_addresses(twin, 2000)))


def converted(program):
    with open_scratch(program.parent) as scratch:
        prepare(ElfFile.open(program), Companions(), SymbolMap(()), scratch)
        return bytes(symcache.convert(scratch, 0))


def test_without_symbols_the_index_says_what_symbolic_says(tmp_path):
    program = link(tmp_path / "program")
    reference, compared = SymCache.from_bytes(converted(program)), 0
    with index_of(objcopy(program, "dwarf", "--strip-all", "--keep-section=.debug_*")) as index:
        for address in sample_addresses(program, 1000):
            if theirs := reference.lookup(address):
                expected = [(frame.symbol, posixpath.normpath(frame.full_path), frame.line) for frame in theirs]
                assert [(frame.system_name, frame.file, frame.line) for frame in frames_at(index, address)] == expected
                compared += 1
    assert compared > 900


@pytest.mark.parametrize("at", [4, 44], ids=["version", "count of files"])
def test_a_symcache_of_another_layout_is_refused(tmp_path, at):
    changed = bytearray(converted(link(tmp_path / "program")))
    changed[at] -= 1
    with pytest.raises(symcache.UnsupportedSymbolic, match="installed symbolic"):
        symcache.parse(bytes(changed), 0)


def test_the_path_to_a_dwz_file_is_never_followed(tmp_path):
    program = link(tmp_path / "program")
    debug, common = binaries.with_dwz(program)
    assert bytes(common) in debug.read_bytes()
    with index_of(debug) as index:
        result = graded(index, program)
        assert "dwz file with build id" in index.image.notes[0]
    assert result.partial > result.total / 10
    assert result.wrong == result.unnamed == 0


def test_a_dwz_file_with_another_id_is_not_used(tmp_path):
    (tmp_path / "other").mkdir()
    debug, _ = binaries.with_dwz(program := link(tmp_path / "program"))
    _, stranger = binaries.with_dwz(link(tmp_path / "other" / "program", flags="-gdwarf-4"))
    with index_of(debug, stranger) as index:
        assert "is missing" in index.image.notes[0]
        assert graded(index, program).wrong == 0


def test_paths_to_dwo_files_are_never_followed(tmp_path):
    flags = "-g -gsplit-dwarf"
    program = link(tmp_path / "program", flags=flags)
    assert all(path.with_suffix(".dwo").exists() for path in binaries.objects("gcc", flags))
    with index_of(program) as index:
        result = graded(index, program)
        assert index.image.quality is Quality.NAMES
        assert "2 of 2 split DWARF units" in index.image.notes[0]
        assert frames_at(index, address_of(program, "checksum"))[0].file.endswith("codec.c")
    assert result.partial > result.total / 10
    assert result.wrong == result.unnamed == 0


def test_a_damaged_dwo_file_costs_only_its_unit(tmp_path):
    flags = "-g -gsplit-dwarf"
    program = link(tmp_path / "program", flags=flags)
    codec, shop = (path.with_suffix(".dwo") for path in binaries.objects("gcc", flags))
    shutil.copy(shop, tmp_path)
    with index_of(program, codec, damaged(tmp_path / shop.name, ".debug_info.dwo", b"\xff" * 99, at=60)) as index:
        assert "1 of 2 split DWARF units" in index.image.notes[0]
        assert max(len(frames_at(index, address_of(program, "round_10") + at)) for at in range(99)) > 2


def test_stale_dwarf_never_overrules_the_symbol_table(tmp_path):
    """As after a tool that moves functions and leaves DWARF alone."""
    program = link(tmp_path / "program")
    start, end = next(extent for extent, names in functions_of(program).items() if "round_11" in names)
    victim = address_of(program, "round_10")
    symbol, moved = struct.pack("<QQ", start, end - start), struct.pack("<QQ", victim + 32, 16)
    head, _, tail = program.read_bytes().rpartition(symbol)
    program.write_bytes(head + moved + tail)
    with index_of(program) as index:
        names = [names_at(index, victim + at) for at in (31, 32, 47, 48)]
    assert names[1] == names[2] == ["round_11"]
    assert names[0][-1] == names[3][-1] == "round_10"


def test_an_inline_chain_of_200_arrives_whole(tmp_path):
    lines = ["static volatile int sink;", "#define INLINE static inline __attribute__((always_inline))"]
    lines += ["INLINE void step0(void) { sink = 1; }"]
    lines += [f"INLINE void step{depth}(void) {{ step{depth - 1}(); }}" for depth in range(1, 200)]
    program = compile_source(tmp_path / "program", "\n".join([*lines, "int main(void) { step199(); }"]), "-g", "-O2")
    with index_of(program) as index:
        frames = max((frames_at(index, address_of(program, "main") + at) for at in range(12)), key=len)
    expected = [*(f"step{depth}" for depth in range(200)), "main"]
    assert [(frame.name, frame.line) for frame in frames] == [(name, 3 + at) for at, name in enumerate(expected)]


def test_a_32_bit_library(tmp_path):
    source = "static inline int twice(volatile int *n) { return *n * 2; }\nint use(int *n) { return twice(n) + 1; }"
    library = compile_source(tmp_path / "library", source, "-g", "-O2", "-m32", "-shared", "-nostdlib")
    with index_of(library) as index:
        assert graded(index, library).misses == []
        assert ["twice", "use"] in [names_at(index, address_of(library, "use") + at) for at in range(12)]


@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
@pytest.mark.parametrize("form", ["Form", "Expressions"])
def test_addresses_that_clang_writes_as_sums(tmp_path, form, split):
    flags = f"-gdwarf-5 -mllvm -minimize-addr-in-v5={form}" + " -gsplit-dwarf" * split
    program, twin = link(tmp_path / "program", "clang", flags), link(tmp_path / "twin", "clang")
    units = [path.with_suffix(".dwo") for path in binaries.objects("clang", flags) if split]
    with index_of(program, *units) as index:
        assert index.image.notes == ()
        assert graded(index, twin).misses == []


COLD_START = """extern volatile long sink;
static inline long tax(long x) { if (__builtin_expect(x == 77, 0)) { sink = 1; throw x; } sink = x + 2; return sink; }
static __attribute__((noinline)) long scale(long x) { sink = x; return sink * 11; }
long total(long x) { return scale(tax(x)) + tax(x + 1); }
long again(long x) { return scale(tax(x)) - tax(x + 1); }
"""


@pytest.mark.parametrize("flag", ["-fno-function-sections", "-ffunction-sections"])
def test_a_cold_part_without_a_row_of_its_own_keeps_its_inlined_call(tmp_path, flag):
    library = compile_source(tmp_path / "library", COLD_START, "-O2", "-g", "-shared", "-fPIC", flag, language="c++")
    with index_of(library) as index:
        for name, line in (("total", 4), ("again", 5)):
            inner, outer = frames_at(index, address_of(library, f"_Z5{name}l.cold"))
            assert (inner.name, outer.name, outer.line) == ("tax", f"{name}(long)", line)
            assert inner.line in (0, 2)  # never the line of the function before it


@pytest.mark.parametrize("flag", ["-gno-as-loc-support", "-gas-loc-support"])
@pytest.mark.parametrize("one_section", [False, True], ids=["a section each", "one section"])
def test_code_that_gold_discards_lends_nothing_to_live_code(tmp_path, flag, one_section):
    """gold resolves an address in a discarded section to its offset there, which may be that of live code."""
    place = '__attribute__((section(".text.unused")))' * one_section
    count, size = (60, 15) if one_section else (1, 900)
    body = "".join(f"sink = twice(x) * {n + 3} + sink;\n" for n in range(size))
    dead = "".join(f"{place} long unused{n}(long x) {{\n{body}return {n}; }}\n" for n in range(count))
    live = "".join(
        f"__attribute__((noinline)) long live{n}(long x) {{ return sink = x * {n + 5}; }}\n" for n in range(20)
    )
    main = f"int main(int c) {{ return {' + '.join(f'live{n}(c)' for n in range(20))}; }}"
    source = (
        f"volatile long sink;\nstatic inline long twice(long x) {{ return x + sink; }}\n{dead}#line 5000\n{live}{main}"
    )
    flags = "-O2", "-g", flag, "-ffunction-sections", "-pie", "-fuse-ld=gold", "-Wl,--gc-sections"
    program = compile_source(tmp_path / "program", source, *flags)
    extents = {min(names): range(*extent) for extent, names in functions_of(program).items()}
    with index_of(program) as index:
        for n in range(20):
            stacks = {tuple((f.name, f.line) for f in frames_at(index, address)) for address in extents[f"live{n}"]}
            assert stacks == {((f"live{n}", 5000 + n),)}


CGO = """package main

// #cgo CFLAGS: -O2 -g
// static volatile int sink;
// static inline void store(int value) { sink = value; }
// __attribute__((noinline)) static void hidden(int value) { store(value * 3); }
// void in_c(int value) { hidden(value); hidden(value + 1); }
import "C"

func main() { C.in_c(1) }
"""


def test_c_code_in_a_cgo_binary_gets_its_own_name_or_none(tmp_path):
    (tmp_path / "main.go").write_text(CGO)
    run("go", "build", "-o", program := tmp_path / "program", "main.go", cwd=tmp_path)
    stripped, debug = binaries.separate(program)
    hidden, go_main = address_of(program, "hidden"), address_of(program, "main.main")
    forms = [(stripped, debug), (objcopy(program, "symtab", "--strip-debug"),), (stripped,)]
    for files, expected in zip(forms, (["store", "hidden"], ["hidden"], []), strict=True):
        with index_of(*files) as index:
            assert max((names_at(index, hidden + at) for at in range(8)), key=len) == expected
            assert [(frame.name, frame.start_line) for frame in frames_at(index, go_main)] == [("main.main", 10)]
