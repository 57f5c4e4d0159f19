"""Mappings as real writers make them, for the layouts of four linkers: right or unnamed, and never wrong."""

import random
import shutil
from typing import NamedTuple

import pytest

from stages.formats.pprof_reader import from_pprof
from stages.formats.pprof_schema import Pprof
from symbolizer import ExecutableId, Reason
from symbolizer.index import layout
from symbolizer.index.addresses import load_bias
from symbolizer.reasons import Quality
from tests.support.batches import Builder
from tests.support.binaries import compiler, linker_flags, objcopy, run
from tests.support.naming import build_id, functions_of, names_of, rewriter_for
from tests.support.tools import need

PAGE, HUGE_PAGE = 1 << 12, 1 << 21
LINKERS = ("bfd", "gold", "lld", "mold")
# The linker, its flags, and the bytes of code and of constants.
BUILDS = {
    **{f"{linker} small": (linker, "-pie", 0x5000, 0x2000) for linker in LINKERS},
    **{f"{linker} large": (linker, "-pie -rdynamic", 5 << 20, 0x3000) for linker in LINKERS},
    **{f"{linker} fixed": (linker, "-no-pie -rdynamic", 5 << 20, 0x3000) for linker in LINKERS},
    "lld tiny": ("lld", "-pie", 0x2000, 8),
    "bfd arm64": ("bfd", "-pie -rdynamic", 0x23000, 0x3000),
    "lld arm64": ("lld", "-pie -rdynamic", 0x23000, 0x13000),
}
MAIN = """#include <stdio.h>
int main(void) { FILE *f = fopen("/proc/self/maps", "r"); for (int c; (c = getc(f)) != EOF;) putchar(c); }"""


class Load(NamedTuple):
    offset: int
    address: int
    size: int
    is_code: bool


class Mapping(NamedTuple):
    """`bias` is the truth: what was added to the ELF addresses."""

    start: int
    limit: int
    offset: int
    bias: int


class Program:
    """Its code is small functions from end to end, so that a wrong translation gives a wrong name."""

    def __init__(self, directory, name):
        linker, flags, code_size, constants = BUILDS[name]
        self.is_arm64, self.is_fixed = "arm64" in name, "fixed" in name
        self.path = directory / "binary" / name.replace(" ", "-")
        lines = [
            f".globl f{n}; .type f{n}, %function; f{n}: .skip 2048; .size f{n}, 2048" for n in range(code_size >> 11)
        ]
        lines += [f".section .rodata; .skip {constants}", '.section .note.GNU-stack, "", %progbits']
        (directory / "code.s").write_text("\n".join(lines) + "\n")
        (directory / "main.c").write_text(MAIN)
        need(f"ld.{linker}-19", f"ld.{linker}")
        command = compiler("clang" if linker == "lld" else "gcc", self.is_arm64)
        flags = [*linker_flags(linker), *flags.split(), "-fPIE", "-Wl,--build-id=md5"]
        run(*command, *flags, "main.c", "code.s", "-o", self.path, cwd=directory)
        shutil.move(objcopy(self.path, "debug", "--only-keep-debug"), directory / "debug")

        self.id = build_id(self.path)
        self.functions = {start: name for name, (start, size) in functions_of(self.path).items() if size == 2048}
        rows = [line.split() for line in run("readelf", "-lW", self.path).splitlines() if " LOAD " in line]
        self.loads = [
            Load(int(row[1], 16), int(row[2], 16), int(row[5], 16), "E" in "".join(row[6:-1])) for row in rows
        ]
        (self.code,) = (load for load in self.loads if load.is_code)

    def pages(self, base, page=PAGE, first=None, last=None):
        """The code as the kernel maps it, or the segments from `first` to `last` as pprof merges them."""
        first, last = first or self.code, last or self.code
        end = last.address + last.size
        return Mapping(base + (first.address & -page), base + (end + page - 1 & -page), first.offset & -page, base)

    def add_frames(self, batch, mapping, chance, sent=None, **ids):
        """Adds frames inside `mapping`, with the range `sent` if it is given. Returns their true names."""
        start, limit, offset = sent or mapping[:3]
        index = batch.mapping("app", start, limit, offset, **(ids or {"gnu": self.id}))
        inside = [at for at in self.functions if mapping.start <= at + mapping.bias <= mapping.limit - 2048]
        chosen = chance.sample(inside, min(len(inside), 3))
        for address in chosen:
            batch.location(index, mapping.bias + address + chance.randrange(2048), kind=None)
        return [[self.functions[address]] for address in chosen]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Holds the directories `binary` and `debug`."""
    directory = tmp_path_factory.mktemp("mappings")
    for name in ("binary", "debug"):
        (directory / name).mkdir()
    return directory


@pytest.fixture(scope="module")
def programs(files):
    return {name: Program(files, name) for name in BUILDS}


def as_file_offsets(program, mapping):
    bias = program.code.offset - program.code.address
    return Mapping(mapping.offset, mapping.offset + mapping.limit - mapping.start, mapping.offset, bias)


def split_at_huge_pages(mapping):
    first, last = mapping.start + HUGE_PAGE - 1 & -HUGE_PAGE, mapping.limit & -HUGE_PAGE
    edges = [mapping.start, first, last, mapping.limit] if first < last else [0] * 4
    return {
        name: Mapping(start, limit, mapping.offset + start - mapping.start, mapping.bias)
        for name, start, limit in zip(("before", "on", "after"), edges, edges[1:], strict=False)
        if start < limit
    }


def forms(program, chance):
    """Each form's name, its mapping, and with which files it must be named."""
    page = chance.choice([PAGE, 1 << 14, 1 << 16]) if program.is_arm64 else PAGE
    base = 0 if program.is_fixed else 0x55D0_0000_0000 + chance.randrange(1 << 20) * page
    code, loads, both = program.code, program.loads, ("binary", "debug")
    plain = program.pages(base, page)
    exact = Mapping(base + code.address, base + code.address + code.size, code.offset, base)
    is_moved = not program.is_fixed
    yield "plain", plain, both
    yield "exact", exact, both
    yield "inclusive limit", plain._replace(limit=plain.limit - 1), both
    yield "ELF addresses", program.pages(0, page), both
    yield "file offsets", as_file_offsets(program, plain), both
    yield "exact file offsets", as_file_offsets(program, exact), both
    yield "file offsets without offset", as_file_offsets(program, plain)._replace(offset=0), ()
    yield "file offsets of the whole file", Mapping(0, loads[-1].offset + PAGE, 0, code.offset - code.address), ()
    stretched = plain._replace(start=plain.start - plain.offset, offset=0)
    yield "stretched to offset 0", stretched, ["binary"]

    position = loads.index(code)
    for first in loads[: position + 1]:
        for last in loads[position:]:
            # Where code begins in the file's first page, the offset does not tell it from the segment before.
            is_clear = not is_moved or plain.offset or not position
            yield "merged", program.pages(base, page, first, last), both if is_clear else ()

    if program.is_fixed:  # Node.js maps a part of its own code a second time
        again = 0x7F3A_4000_1000 - plain.start - 3 * PAGE
        part = Mapping(again + plain.start + 3 * PAGE, again + plain.start + 9 * PAGE, plain.offset + 3 * PAGE, again)
        yield "mapped twice", part, ["binary"]
        yield "mapped twice, without offset", part._replace(offset=0), ()
        inside, at = HUGE_PAGE + 5 * PAGE, 0x7F3A_4000_0000  # V8 often puts it at a multiple of 2 MiB
        for start in at, at - 9 * PAGE:
            part = Mapping(start, start + 9 * PAGE, plain.offset + inside, start - plain.start - inside)
            yield "mapped twice, at a huge page's edge", part, ["binary"]

    has_gap = code.address - loads[0].address != code.offset  # a debug file does not tell how wide it is
    for name, part in split_at_huge_pages(plain).items():
        is_clear = not is_moved or not has_gap or name != "on"
        is_aligned = is_moved and part.start % HUGE_PAGE == 0 and not part.offset
        yield f"{name} huge pages", part, () if is_aligned else both if is_clear else ["binary"]
        yield f"{name} huge pages, without offset", part._replace(offset=0), ()
        if name != "on":
            yield f"{name} huge pages, rewritten", part._replace(offset=part.offset + PAGE), ()
    for name, mapping in ("plain", plain), ("exact", exact):
        yield f"{name} without offset", mapping._replace(offset=0), () if is_moved else both
        shift = page * chance.choice([-1, 1, 2, 16, 512])
        if mapping.offset + shift >= 0:
            yield f"{name} rewritten", mapping._replace(offset=mapping.offset + shift), () if is_moved else both


@pytest.mark.parametrize("at_hand", ["binary", "debug"])
async def test_every_form_is_right_or_unnamed_and_the_clear_ones_are_named(programs, files, at_hand):
    chance, batch, cases = random.Random(16), Builder(), []
    for name, program in programs.items():
        for _ in range(8):
            for form, mapping, named_with in forms(program, chance):
                truths = program.add_frames(batch, mapping, chance)
                cases += [(f"{name}, {form}", truth, at_hand in named_with) for truth in truths]
    async with rewriter_for(files / at_hand) as rewriter:
        results = list(zip(cases, names_of(await rewriter.rewrite(batch.bytes())), strict=True))
    wrong = {case for (case, truth, _), names in results if names not in (truth, [])}
    unnamed = {case for (case, _, is_clear), names in results if is_clear and not names}
    assert (sorted(wrong), sorted(unnamed)) == ([], [])


@pytest.mark.parametrize("at_hand", ["binary", "debug"])
async def test_agents_send_elf_addresses_with_any_range_or_none(programs, files, at_hand):
    chance, batch, truths = random.Random(1), Builder(), []
    for program in programs.values():
        mapping, marked = program.pages(0), {"gnu": program.id, "htlhash": "ab" * 16}
        for sent in (0, 0, 0), (0, 2**64 - 1, 0), (mapping.start, 0, mapping.offset):
            truths += program.add_frames(batch, mapping, chance, sent)
            truths += program.add_frames(batch, mapping, chance, sent, **marked)
        for part in mapping, *split_at_huge_pages(mapping).values():
            truths += program.add_frames(batch, part, chance, **marked)
            truths += program.add_frames(batch, part._replace(offset=part.start), chance, **marked)  # a rewritten copy
    async with rewriter_for(files / at_hand) as rewriter:
        assert names_of(await rewriter.rewrite(batch.bytes())) == truths


@pytest.mark.parametrize("linker", LINKERS)
def test_the_plain_form_is_what_the_kernel_maps(programs, linker):
    program = programs[f"{linker} large"]
    rows = [line.replace("-", " ", 1).split() for line in run(program.path).splitlines() if str(program.path) in line]
    ((start, limit, _, offset, *_),) = (row for row in rows if "x" in row[2])
    assert program.pages(int(rows[0][0], 16))[:3] == (int(start, 16), int(limit, 16), int(offset, 16))


@pytest.mark.parametrize("at_hand", ["binary", "debug"])
@pytest.mark.parametrize("fault", ["no offset", "too long", "backwards", "no limit", "address outside"])
async def test_what_does_not_fit_stays_unnamed_and_says_why(programs, files, at_hand, fault):
    program, batch = programs["bfd small"], Builder()
    start, limit, offset, _ = mapping = program.pages(0x55D0_0000_0000)
    sent = {
        "no offset": (start, limit, 0),
        "too long": (start, limit + (1 << 20), offset),
        "backwards": (limit, start, offset),
        "no limit": (start, 0, offset),
        "address outside": (start + (1 << 20), limit + (1 << 20), offset),
    }
    program.add_frames(batch, mapping, random.Random(1), sent[fault])
    async with rewriter_for(files / at_hand) as rewriter:
        assert names_of(await rewriter.rewrite(batch.bytes())) == [[]] * 3
        assert [(report.unnamed, report.reason) for report in rewriter.report()] == [(3, Reason.MAPPING_MISMATCH)]


async def test_a_pprof_id_as_long_as_an_htlhash_says_nothing_about_addresses(programs, files):
    program, profile = programs["lld large"], Pprof(string_table=[b"", b"samples"])
    profile.string_table.append(program.id.encode())
    start, limit, offset, bias = as_file_offsets(program, program.pages(0))
    address, name = list(program.functions.items())[100]
    profile.sample_type.add(type=1)
    profile.mapping.add(id=1, memory_start=start, memory_limit=limit, file_offset=offset, build_id=2)
    profile.location.add(id=1, mapping_id=1, address=address + bias)
    async with rewriter_for(files / "binary") as rewriter:
        assert names_of(await rewriter.rewrite(from_pprof(profile.SerializeToString()))) == [[name]]


@pytest.mark.parametrize("base", [0, 0x55_0000_0000, 0xAAAA_C000_0000], ids=["ELF", "39 bits", "48 bits"])
@pytest.mark.parametrize("kind", ["native", None])
async def test_only_arm64_addresses_lose_their_signatures(programs, files, base, kind):
    bits = max(base.bit_length(), 39)
    signatures = [1 << bits, (1 << 55) - (1 << bits), 0x9A35 << 48]
    batch, truths = Builder(), []
    for name in "bfd arm64", "lld arm64", "bfd small":
        program = programs[name]
        mapping = batch.mapping("app", *program.pages(base)[:3], gnu=program.id)
        address, function = next(iter(program.functions.items()))
        for signature in signatures:
            batch.location(mapping, signature | base + address, kind)
            truths.append([function] if program.is_arm64 else [])
        batch.location(mapping, 2**64 - (1 << bits) | base + address, kind)  # the kernel's half
        truths.append([])
    async with rewriter_for(files / "binary") as rewriter:
        assert names_of(await rewriter.rewrite(batch.bytes())) == truths


@pytest.mark.parametrize("at_hand", ["binary", "debug"])
@pytest.mark.parametrize("from_profiler", [True, False])
async def test_a_mapping_far_larger_than_the_code_shows_that_the_file_is_another_build(
    programs, files, at_hand, from_profiler
):
    chance, batch = random.Random(2), Builder()
    for program in programs.values():
        mapping, ids = program.pages(0), {"gnu": program.id, **({"htlhash": "ab" * 16} if from_profiler else {})}
        length = mapping.limit - mapping.start
        program.add_frames(batch, mapping, chance, (mapping.start, mapping.start + 8 * length, mapping.offset), **ids)
        if from_profiler:  # a part that would fit is of that other build too
            program.add_frames(batch, mapping, chance, **ids)
    async with rewriter_for(files / at_hand) as rewriter:
        assert not any(names_of(await rewriter.rewrite(batch.bytes())))
        assert {report.reason for report in rewriter.report()} == {Reason.MAPPING_MISMATCH}


@pytest.mark.parametrize("at_hand", ["binary", "debug"])
async def test_the_profilers_mapping_may_hold_the_data_around_the_code(programs, files, at_hand):
    chance, batch, truths = random.Random(3), Builder(), []
    for program in programs.values():  # as under READ_IMPLIES_EXEC
        mapping = program.pages(0, first=program.loads[0], last=program.loads[-1])
        truths += program.add_frames(batch, mapping, chance, gnu=program.id, htlhash="ab" * 16)
    async with rewriter_for(files / at_hand) as rewriter:
        assert names_of(await rewriter.rewrite(batch.bytes())) == truths


@pytest.mark.parametrize("at_hand", ["binary", "debug"])
@pytest.mark.parametrize("limit", [0, 2**64 - 1])
@pytest.mark.parametrize("form", ["ELF addresses", "ELF addresses and a stray", "file offsets"])
async def test_the_addresses_decide_how_to_read_a_mapping_of_range_zero(programs, files, at_hand, limit, form):
    batch, truths = Builder(), []
    for program in programs.values():
        shift = program.code.offset - program.code.address if form == "file offsets" else 0
        mapping, starts = batch.mapping("app", 0, limit, 0, gnu=program.id), sorted(program.functions)
        for start in starts[:4] + starts[-4:]:  # the functions lie end to end, so only the edges tell
            batch.location(mapping, start + 8 + shift, kind=None)
            truths.append([program.functions[start]])
        if "stray" in form:
            batch.location(mapping, max(program.code.address - 8, 8), kind=None)
            truths.append([])
    async with rewriter_for(files / at_hand) as rewriter:
        once = await rewriter.rewrite(batch.bytes())
        assert names_of(once) == truths
        assert await rewriter.rewrite(once) is once


@pytest.mark.parametrize(
    ("length", "offset", "bias"),
    [(0x300, 0x80, 0x18C42C0), (0x304, 0x80, 0x18C42C0), (0x300, 0, None), (8, 0x80, None)],
)
def test_a_file_of_perf_inject_is_mapped_to_the_byte(length, offset, bias):
    """The segment and the mappings are those that `perf inject --jit` 6.1 wrote for Node.js."""
    load, code = layout.Load(0x80, 0x300, 0x80, 0x300, 5, 8), layout.Segment(0x80, 0x300, 0x80)
    image = layout.Image(ExecutableId(), Quality.NAMES, "EM_X86_64", True, 0x80, (code,), loads=(load,))
    assert load_bias(image, 0x18C4340, 0x18C4340 + length, offset) == bias
