"""Symbols without a size: named where their end is known, and never stretched over a function without a symbol."""

import pytest

from tests.support import binaries
from tests.support.binaries import address_of, compile_source, objcopy
from tests.support.indexes import frames_at, index_of, names_at

SOURCE = """\
.globl copy, fill
.type copy, @function
copy: {start}
  nop
  nop
  nop
  ret; {end}
.type hidden, @function
hidden: {start}; nop; nop; nop; ret; {end}
fill: {start}
  nop
  nop
  nop
  ret; {end}
.section .note.GNU-stack
"""
OWNERS = [name for name in ("copy", "hidden", "fill") for _ in range(4)]
ALL = [[name] for name in OWNERS]
EXPORTED = [[name] * (name != "hidden") for name in OWNERS]
NONE = [[]] * len(OWNERS)


def library(path, *flags, unwinds=False):
    directives = {"start": ".cfi_startproc" * unwinds, "end": ".cfi_endproc" * unwinds}
    path.with_suffix(".s").write_text(SOURCE.format(**directives))
    return compile_source(path, "int in_c(void) { return 1; }", "-xnone", path.with_suffix(".s"), "-shared", *flags)


def names(file, linked=None):
    start = address_of(linked or file, "copy")
    with index_of(file) as index:
        return [names_at(index, start + at) for at in range(len(OWNERS))]


@pytest.mark.parametrize(
    ("options", "unwinds", "expected"),
    [
        ("--strip-debug", False, ALL),
        ("--only-keep-debug", False, ALL),
        ("--strip-all", True, EXPORTED),
        ("--strip-all", False, NONE),
        ("--discard-all", True, EXPORTED),
        ("--discard-all", False, NONE),
        ("--strip-all --keep-symbol=copy", False, NONE),
    ],
)
def test_a_whole_table_or_an_unwind_range_gives_the_end(tmp_path, options, unwinds, expected):
    linked = library(tmp_path / "library", unwinds=unwinds)
    assert names(objcopy(linked, "cut", *options.split()), linked) == expected


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_a_table_that_the_linker_thinned_is_not_whole(tmp_path, linker):
    assert names(library(tmp_path / "library", "-Wl,-x", *binaries.linker_flags(linker))) == NONE


def test_unwind_ranges_are_found_without_section_headers(tmp_path):
    linked = library(tmp_path / "library", unwinds=True)
    assert names(binaries.without_section_headers(linked), linked)[:8] == EXPORTED[:8]


@pytest.mark.parametrize(("flags", "hidden"), [([], [("hidden", 9)]), (["-Wl,-x"], [])], ids=["whole", "thinned"])
def test_assembly_has_its_lines_and_they_give_an_end_too(tmp_path, flags, hidden):
    linked = library(tmp_path / "library", "-g", *flags)
    with index_of(linked) as index:
        frames = [frames_at(index, address_of(linked, "copy") + at) for at in range(len(OWNERS))]
    assert [[(frame.name, frame.line) for frame in stack] for stack in frames] == [
        *([("copy", line)] for line in range(4, 8)),
        *[hidden] * 4,
        *([("fill", line)] for line in range(11, 15)),
    ]
    assert frames[0][0].file.endswith("library.s")


def test_a_label_inside_a_function_names_nothing(tmp_path):
    source = """
    .globl sized, unwound
    sized: nop; first: nop; ret; .size sized, 3
    unwound: .cfi_startproc; nop; second: nop; ret; .cfi_endproc
    """
    linked = compile_source(tmp_path / "library", source, "-shared", "-Wa,--noexecstack", language="assembler")
    with index_of(linked) as index:
        found = [names_at(index, address_of(linked, "sized") + at) for at in range(6)]
    assert found == [["sized"]] * 3 + [["unwound"]] * 3


@pytest.mark.parametrize(
    "body",
    [
        "copy: nop; copy.loop: nop; ret",  # as NASM spells `.loop`
        'copy: nop; "..@7.next": nop; ret',
        ".type copy, @function; copy: nop; again: nop; ret",
        "copy: nop; .Lpart: nop; ret; .size copy, 3; .type .Lpart, @function; .size .Lpart, 2",
        "copy: nop; mark: nop; ret; .size copy, 3; .type mark, @function; .size mark, 1",
        "copy: mark: nop; nop; ret; .size copy, 3; .size mark, 1",
        "copy: __typeid_A_global_addr: nop; nop; ret; .size __typeid_A_global_addr, 1",
    ],
)
def test_local_labels_and_markers_are_no_functions(tmp_path, body):
    source = f".globl copy\n{body}\n.type brief, @function; brief: ret; .size brief, 1"
    flags = "-shared", "-Wa,--noexecstack,--keep-locals", "-Wl,--discard-none"
    linked = compile_source(tmp_path / "library", source, *flags, language="assembler")
    with index_of(linked) as index:
        assert [names_at(index, address_of(linked, "copy") + at) for at in range(4)] == [["copy"]] * 3 + [["brief"]]


def test_only_a_version_is_cut_off_at_an_at_sign(tmp_path):
    kept = [
        "shop.Lanes(@Vector(4, u32)).sum",
        "io.Writer(@TypeOf(x)).print",
        "example.com/m@v1.2.3/cart.Add",
        "on@exit",
    ]
    lines = [f'"{name}": ret; .size "{name}", 1' for name in kept]
    lines += [f".globl {name}; {name}: ret; .size {name}, 1" for name in ("old", "new")]
    lines += [".symver old, add@first, remove", ".symver new, add@@second, remove"]
    (script := tmp_path / "versions").write_text("first { global: add; }; second { global: add; } first;")
    flags = "-shared", "-Wa,--noexecstack", f"-Wl,--version-script={script}"
    linked = compile_source(tmp_path / "library", "\n".join(lines), *flags, language="assembler")
    with index_of(objcopy(linked, "debug", "--only-keep-debug")) as index:
        found = [names_at(index, address_of(linked, kept[0]) + at) for at in range(6)]
    assert found == [[name] for name in (*kept, "add", "add")]


def test_functions_that_begin_with_raw_bytes_are_not_taken_for_moved_code(tmp_path):
    """An assembler gives no line to such bytes. Many of the kernel's entry points begin so."""
    source = "".join(f".type f{n}, @function\nf{n}: .byte 0x90\nret\n.size f{n}, 2\n" for n in range(9))
    linked = compile_source(tmp_path / "library", source, "-g", "-shared", "-Wa,--noexecstack", language="assembler")
    with index_of(linked) as index:
        assert [(frame.name, frame.line) for frame in frames_at(index, address_of(linked, "f0") + 1)] == [("f0", 3)]
        assert index.image.notes == ()
