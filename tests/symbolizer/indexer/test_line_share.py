"""A file and its index offer lines only if most of the program's own code has them."""

import pytest

from symbolizer.executables import ExecutableId
from symbolizer.indexer.elf.file import ElfFile
from symbolizer.indexer.elf.ids import read_ids
from symbolizer.indexer.inspection import inspect_file
from symbolizer.reasons import Quality
from tests.support import binaries
from tests.support.binaries import address_of, compile_source, link, objcopy, run
from tests.support.indexes import frames_at, index_of
from tests.support.tools import need


def judged(file, directory):
    """The quality, and the share by the file's facts and by its index."""
    (copy := directory / "judged").write_bytes(file.read_bytes())
    facts = inspect_file(copy)
    with index_of(copy) as index:
        assert index.image.quality is facts.quality
        assert index.image.line_share == pytest.approx(facts.line_share, abs=0.1)
    return facts.quality, facts.line_share


@pytest.mark.parametrize("family", ["gcc", "clang"])
def test_one_object_with_dwarf_offers_names_only_and_keeps_its_lines(tmp_path, family):
    vendor = compile_source(tmp_path / "vendor.o", "int helper(int x) { return x + 1; }", "-g", "-c", family=family)
    run("g++", *binaries.objects("gcc", "-g0"), vendor, "-o", program := tmp_path / "program")
    quality, share = judged(program, tmp_path)
    assert quality is Quality.NAMES
    assert 0 < share < 0.01
    with index_of(program) as index:
        assert frames_at(index, address_of(program, "helper"))[0].line == 1


@pytest.mark.parametrize(
    "flags", ["-gdwarf-4", "-gdwarf-5", "-gdwarf-4 -ffunction-sections", "-g -ffunction-sections -gz", "-g -gdwarf64"]
)
def test_units_that_are_not_listed_by_address_count(tmp_path, flags):
    program = link(tmp_path / "program", family="clang", flags=flags)
    assert not ElfFile.open(program).debug_section("aranges")
    assert judged(program, tmp_path) == (Quality.LINES_AND_INLINES, pytest.approx(1, abs=0.02))


def test_without_symbols_all_of_the_code_counts(tmp_path):
    dwarf = objcopy(link(tmp_path / "program"), "dwarf", "--strip-all", "--keep-section=.debug_*")
    assert judged(dwarf, tmp_path)[0] is Quality.LINES_AND_INLINES


@pytest.mark.parametrize(
    ("source", "language", "flag"),
    [
        ('#include <stdio.h>\nint main(void) { printf("%f", 1.0); }', "c", "-static"),
        ("int main(int c, char **) { if (c) throw c; }", "c++", "-static"),
        ("int main(int c, char **) { if (c) throw c; }", "c++", "-static-libstdc++"),
        ('#include <stdio.h>\nint main(void) { printf("%f", 1.0); }', "c", "-static -fuse-ld=mold"),
        ("int main(int c, char **) { if (c) throw c; }", "c++", "-static -fuse-ld=mold"),
    ],
)
def test_a_static_runtime_without_dwarf_does_not_count(tmp_path, source, language, flag):
    if "mold" in flag:
        need("ld.mold")
    program = compile_source(tmp_path / "program", source, "-O2", "-g", *flag.split(), language=language)
    assert judged(program, tmp_path)[0] is Quality.LINES_AND_INLINES


@pytest.mark.parametrize(("flags", "quality"), [("-g", Quality.LINES_AND_INLINES), ("-Cdebuginfo=0", Quality.NAMES)])
def test_the_dwarf_of_rusts_standard_library_does_not_count(tmp_path, flags, quality):
    assert inspect_file(binaries.rust(flags)).has_dwarf
    assert judged(binaries.rust(flags), tmp_path)[0] is quality


@pytest.mark.parametrize(("crate", "mangling"), [("test", []), ("object", ["-Csymbol-mangling-version=v0"])])
def test_a_crate_that_is_called_like_one_of_the_runtimes_counts(tmp_path, crate, mangling):
    run(
        "rustc",
        "-O",
        *mangling,
        "--crate-name",
        crate,
        "-",
        "-o",
        tmp_path / crate,
        input='fn main() { println!("x") }',
    )
    assert inspect_file(tmp_path / crate).quality is Quality.NAMES


@pytest.mark.parametrize(
    ("prefix", "flags"), [("__pyx_f", "-shared"), ("_work", "-pie"), ("work", "-static -fuse-ld=mold")]
)
def test_own_functions_are_not_taken_for_the_runtimes(tmp_path, prefix, flags):
    if "mold" in flags:
        need("ld.mold")
    main = compile_source(tmp_path / "main.o", "int main(void) { return 0; }", "-g", "-c")
    source = "".join(f"long {prefix}{n}(long x) {{ return x * {n}; }}" for n in range(120))
    program = compile_source(tmp_path / "program", source, "-xnone", main, *flags.split())
    assert inspect_file(program).quality is Quality.NAMES


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("-B gobuildid", ("gnu", "go")),
        ("-B gobuildid -buildid=v1.2", ()),
        ("-B 0xabcdef0123456789 -buildid=none", ("gnu",)),
    ],
)
def test_a_go_id_set_by_hand_identifies_nothing_and_nor_does_its_gnu_id(tmp_path, flags, kept):
    (tmp_path / "main.go").write_text("package main\nfunc main() {}")
    run("go", "build", f"-ldflags=-s -w {flags}", "-o", program := tmp_path / "program", "main.go", cwd=tmp_path)
    ids = read_ids(ElfFile.open(program))
    assert all(ids)
    assert ids.identifying() == ExecutableId(**{name: getattr(ids, name) for name in (*kept, "htlhash")})
