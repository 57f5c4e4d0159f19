"""A spread of the conformance matrix, and proof that its judge can fail. `make conformance` runs all of it."""

import pytest

from tests.conformance import native, unusual
from tests.conformance.harness import Case, Result, Truth, judge, run_case

SPREAD = [
    "gcc x86-64 C++, DWARF 5",
    "gcc x86-64 C++, LTO",
    "gcc x86-64 C++, debug file alone",
    "gcc x86-64 C++, .dwo, DWARF 5",
    "gcc x86-64 C++, symtab only",
    "gcc arm64 C, DWARF 4",
    "clang x86-64 C++, lld",
    "clang, line tables only",
    "clang, .dwp, DWARF 5",
    "gcc, zlib sections",
    "gcc, zstd sections",
    "gcc, .zdebug sections",
    "gcc, lld, not PIE",
    "gcc, --gc-sections, GNU ld",
    "gcc, DWARF in one file and symbols in another",
    "gcc, dwz with a common file",
    "gcc, dwz with .debug_sup",
    "gcc, .dwp, DWARF 4",
    "gcc, MiniDebugInfo",
    "gcc, dynsym only, no section headers",
    "PLT of libstdc++, x86-64",
    "PLT of libstdc++, arm64",
    "Retpoline PLT, lazy",
    "Retpoline PLT, bound at once",
    "rustc x86-64, .dwp",
    "A jump table of control-flow integrity",
]


@pytest.mark.parametrize("name", SPREAD)
def test_agrees_with_the_oracle(name, tmp_path):
    result = run_case(Case(name, (native.BUILDS | unusual.BUILDS)[name]), tmp_path)
    assert result.passed, "\n".join(result.misses[:3])


INNER, OUTER = ("inner", "/src/a.h", 3), ("outer", "/src/a.c", 9)


@pytest.mark.parametrize(
    ("frames", "verdict"),
    [
        ([INNER, OUTER], "right"),
        ([INNER, ("outer.cold", "src/./a.c", 9)], "right"),
        ([INNER, ("alias", "/src/a.c", 9)], "right"),
        ([INNER, ("outer", "/src/a.c", 10)], "partial"),
        ([INNER, ("outer", "/src/aa.c", 9)], "partial"),
        ([OUTER], "partial"),
        ([], "unnamed"),
        ([INNER], "wrong"),
        ([INNER, INNER, OUTER], "wrong"),
        ([INNER, ("outer@plt", "/src/a.c", 9)], "wrong"),
    ],
)
def test_the_judge(frames, verdict):
    assert judge(frames, Truth([INNER, OUTER], frozenset({"alias"}))) == verdict


def test_a_folded_function_may_have_any_twins_frames():
    truth = Truth([OUTER], frozenset({"twin"}), ([("twin", "/src/a.c", 20)],))
    assert [judge([("twin", "/src/a.c", line)], truth) for line in (20, 21)] == ["right", "partial"]


def test_naming_padding_is_wrong():
    assert judge([OUTER], Truth([])) == "wrong"


@pytest.mark.parametrize("counts", [(1999, 0, 0, 0), (9999, 0, 0, 1), (9949, 30, 21, 0)])
def test_a_row_that_falls_short_fails(counts):
    assert not Result("", *counts, []).passed
