"""Stripped Go binaries, each against the DWARF of its unstripped twin."""

import re
import subprocess

from tests.conformance.harness import Case, Subject, Truth, llvm_oracle, sample_addresses
from tests.support.binaries import llvm, run
from tests.support.collector import SOURCE, collector_binary
from tests.support.golang import RELEASES, GoBuild, Twins
from tests.support.tools import cached, need

ADDRESSES = 5000
# The linkers of these releases cut type arguments out of the table, so that only DWARF has them.
_ELIDING_RELEASES = ("1.18", "1.19", "1.20")

BUILDS = {f"Go {release}": GoBuild(release) for release in RELEASES} | {
    "PIE": GoBuild(mode="pie"),
    "cgo": GoBuild(cgo=True),
    "cgo PIE, lld": GoBuild(mode="pie", cgo=True, lld=True),
    "c-shared": GoBuild(mode="c-shared", cgo=True),
    "arm64": GoBuild(arch="arm64"),
    "arm64 cgo, several text sections": GoBuild(arch="arm64", cgo=True, ldflags="-debugtextsize=262144"),
    "386": GoBuild(arch="386"),
    "Go 1.17 PIE": GoBuild("1.17", "pie"),
    "Go 1.17 cgo PIE, lld": GoBuild("1.17", "pie", cgo=True, lld=True),
    "Go 1.24 cgo PIE, GNU ld": GoBuild("1.24", "pie", cgo=True),
    "Go 1.24 cgo PIE, lld": GoBuild("1.24", "pie", cgo=True, lld=True),
}
HEADERLESS_BUILDS = {
    "No section headers": GoBuild(),
    "No section headers, cgo PIE, lld": BUILDS["cgo PIE, lld"],
    "No section headers, embeds a Go binary": GoBuild(embeds=GoBuild()),
}


def cases():
    return [
        *(Case(name, lambda _, build=build: _subject(build.twins(), build.release)) for name, build in BUILDS.items()),
        Case("Embeds a Go binary", lambda _: _subject(GoBuild(embeds=GoBuild()).twins())),
        *(Case(name, _without_section_headers(build)) for name, build in HEADERLESS_BUILDS.items()),
        Case("cgo, unstripped", lambda _: _unstripped(BUILDS["cgo PIE, lld"].twins().full)),
        Case("The test Collector", lambda _: _subject(_collector_twins(), count=20 * ADDRESSES)),
    ]


def _subject(twins, release=None, count=ADDRESSES):
    """A stripped file need not name its C code, but may give it no other function's name."""
    go_code = _go_code(twins.full)
    expected = {}
    for address, truth in _oracle(twins.full, count).items():
        if address not in go_code:
            truth = Truth([], truth.aliases | {name for name, _, _ in truth.frames[-1:]})
        elif release in _ELIDING_RELEASES:
            truth = truth._replace(frames=[(re.sub(r"\[.*\]", "[...]", n), *place) for n, *place in truth.frames])
        expected[address] = truth
    return Subject([twins.stripped], expected, "llvm-symbolizer")


def _unstripped(file):
    return Subject([file], _oracle(file, ADDRESSES), "llvm-symbolizer")


def _oracle(file, count):
    """The sample, and every byte of the program's own functions: its generics, and its C."""
    own = re.findall(r"^(\w+) (\w+) [tT] (?:main\.|checksum|_cgo_\w+_Cfunc)", _symbols(file), re.MULTILINE)
    addresses = {address for start, size in own for address in range(int(start, 16), int(start, 16) + int(size, 16))}
    return llvm_oracle(file, sorted(addresses.union(sample_addresses(file, count))))


def _go_code(file):
    start, end = (re.search(rf"^(\w+) .* runtime\.{name}$", _symbols(file), re.MULTILINE) for name in ("text", "etext"))
    return range(int(start[1], 16), int(end[1], 16))


def _symbols(file):
    return run(llvm("nm"), "--print-size", "--defined-only", file)


def _without_section_headers(build):
    def prepare(directory):
        full, stripped = build.twins()
        run(llvm("objcopy"), "--strip-sections", stripped, directory / "headerless")
        return _subject(Twins(full, directory / "headerless"))

    return prepare


def _collector_twins():
    def build(directory):
        subprocess.run([need("go"), "build", "-buildvcs=false", "-o", directory / "full", "."], cwd=SOURCE, check=True)

    stripped = collector_binary()
    return Twins(cached(f"{stripped.parent.name}-unstripped", build) / "full", stripped)
