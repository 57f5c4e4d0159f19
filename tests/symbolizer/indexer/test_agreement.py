"""DWARF against the symbol table: functions that were folded into one, and code that was moved."""

import pytest

from symbolizer.index.resolve import resolve
from symbolizer.reasons import Quality
from tests.conformance.oracles import functions_of
from tests.support import binaries
from tests.support.binaries import address_of, compile_source, objcopy
from tests.support.indexes import frames_at, index_of
from tests.support.rewritten import STATIC, folded, owners, program_of, with_dwarf_of


def stacks_in_work(index, program):
    """For each byte of the `work_N`, its symbols and our frames."""
    extents = {extent: names for extent, names in functions_of(program).items() if "work_" in min(names)}
    return [
        (names, frames) for extent, names in extents.items() for frames in resolve([index], range(*extent)).frames()
    ]


@pytest.mark.parametrize(
    ("folder", "build"),
    [
        ("gold", {}),
        ("gold", {"linkage": STATIC}),
        ("gold", {"linkage": STATIC, "language": "c++"}),
        ("lld", {}),
        ("lld", {"family": "clang", "language": "c++"}),
        ("lld", {"family": "clang", "flags": "-gline-tables-only"}),
        ("gcc", {"linkage": ""}),
        ("gcc", {"linkage": "", "flags": "-g -Os"}),
        ("gcc", {"linkage": STATIC}),
        ("gcc", {"linkage": STATIC, "language": "c++"}),
    ],
    ids=str,
)
def test_all_frames_of_a_folded_function_are_one_twins(tmp_path, folder, build):
    program = folded(tmp_path / "program", folder, **build)
    with index_of(program) as index:
        stacks = [frames for _, frames in stacks_in_work(index, program)]
        assert index.image.notes == ()
    assert [frames for frames in stacks if len(owners(frames)) != 1] == []
    assert len({frames[1].line for frames in stacks if len(frames) == 2} - {0}) == 2  # six functions, two bodies


def test_of_folded_local_instances_the_symbol_is_that_of_the_one_that_dwarf_describes(tmp_path):
    source = """namespace {
    struct Longer { long n; long count() { return n * 7; } };
    struct Brief { long n; long total() { return n * 7; } };
    long use(Longer *p) { return p->count(); }
    long use(Brief *p) { return p->total(); }
    template <class T> __attribute__((noinline)) long get(T *p) { return use(p) + 1; }
    }
    int main(int, char **v) { return get((Longer *) v) * get((Brief *) v[1]); }"""
    flags = "-O2", "-g", "-fno-ipa-sra", "-ffunction-sections", "-Wl,--icf=all", *binaries.linker_flags("lld")
    program = compile_source(tmp_path / "program", source, *flags, language="c++")
    (extent,) = (extent for extent, names in functions_of(program).items() if "3get" in min(names))
    with index_of(program) as index:
        inner, *_, outer = max(resolve([index], range(*extent)).frames(), key=len)
    assert outer.system_name in functions_of(program)[extent]
    assert {"count": "Longer", "total": "Brief"}[inner.name] in outer.name


def test_instances_of_one_template_keep_their_lines_when_folded(tmp_path):
    source = """template <class T> __attribute__((noinline)) long get(T **p) {
      return (long) p[3] * 7;
    }
    int main(int, char **v) { return get(v) + get((int **) v) + get((long **) v); }"""
    flags = "-O2", "-g", "-ffunction-sections", "-Wl,--icf=all", *binaries.linker_flags("lld")
    program = compile_source(tmp_path / "program", source, *flags, language="c++", family="clang")
    assert (address := address_of(program, "_Z3getIiElPPT_")) == address_of(program, "_Z3getIlElPPT_")
    with index_of(program) as index:
        assert [frame.line for frame in frames_at(index, address)] == [2]


@pytest.mark.parametrize(
    ("shift", "build"),
    [
        (0x10, {}),
        (0x100, {}),
        (0x10000, {}),
        (0x100, {"language": "c++"}),
        (0x100, {"flags": ["-gsplit-dwarf"]}),
    ],
    ids=str,
)
def test_dwarf_of_code_that_has_moved_is_left_out(tmp_path, shift, build):
    """Functions are aligned to 0x100, so that each moves exactly to where DWARF has another."""
    source, flags = program_of(30, 30, STATIC), ["-O2", "-g", "-falign-functions=256", *build.get("flags", ())]
    flags += ["-falign-functions=16"] * ("flags" in build)  # without names, only lines that fit no function can tell
    earlier, later = (
        compile_source(tmp_path / name, source, *flags, f"-Wl,-Ttext={at:#x}", language=build.get("language", "c"))
        for name, at in (("earlier", 0x10000), ("later", 0x10000 + shift))
    )
    with index_of(with_dwarf_of(earlier, later)) as index:
        assert all(
            [(f.system_name, f.line) for f in frames] == [(min(names), 0)]
            for names, frames in stacks_in_work(index, later)
        )
        assert index.image.quality is Quality.NAMES
        assert "disagree about where functions lie" in " ".join(index.image.notes)


def test_two_functions_that_swapped_places_cost_only_their_own_lines(tmp_path):
    program = compile_source(tmp_path / "program", program_of(30, 30), "-O2", "-g")
    swapped = objcopy(program, "swapped", "--redefine-sym=work_1=work_10", "--redefine-sym=work_10=work_1")
    with index_of(swapped) as index:
        stacks = stacks_in_work(index, swapped)
        assert "about where 2 functions lie" in index.image.notes[0]
    assert all(len(owners(frames)) == 1 and frames[-1].name in names for names, frames in stacks)
    assert {frames[-1].name for _, frames in stacks if not frames[-1].line} == {"work_1", "work_10"}


def test_a_misplaced_function_leaves_the_line_table_in_use_for_the_others(tmp_path):
    (assembly := tmp_path / "plain.s").write_text(".globl plain\nplain:\nnop\nret\n.size plain, 2\n")
    program = compile_source(
        tmp_path / "program", program_of(30, 30), "-O2", "-g", "-xnone", assembly, "-Wa,--noexecstack"
    )
    swapped = objcopy(program, "swapped", "--redefine-sym=work_1=work_10", "--redefine-sym=work_10=work_1")
    with index_of(swapped) as index:
        assert "about where 2 functions lie" in index.image.notes[0]
        assert [(frame.name, frame.line) for frame in frames_at(index, address_of(swapped, "plain"))] == [("plain", 3)]
        assert not frames_at(index, address_of(swapped, "work_1"))[0].line


def test_a_replaced_weak_function_and_renamed_symbols_leave_dwarf_in_use(tmp_path):
    (strong := tmp_path / "strong.s").write_text(".globl hook; hook: ret; .size hook, 1")
    source = "__attribute__((weak)) void hook(void) {}\nint main(void) { hook(); }"
    program = compile_source(tmp_path / "program", source, "-g", "-xnone", strong, "-Wa,--noexecstack")
    for file, name in ((program, "main"), (objcopy(program, "prefixed", "--prefix-symbols=x_"), "x_main")):
        with index_of(file) as index:
            assert [(frame.name, frame.line) for frame in frames_at(index, address_of(file, name))] == [(name, 2)]
            assert index.image.notes == ()
