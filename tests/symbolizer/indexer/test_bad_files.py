"""A truncated, corrupt or hostile file costs only its own names, and the child is held to its limits."""

import random
import re
import struct
from contextlib import suppress

import pytest

from symbolizer import NoSymbols
from symbolizer.acquire.jobs import BuildLimits, build_index, estimate_build_memory
from symbolizer.executables import FileFacts, Unusable
from symbolizer.indexer.build import Builder
from symbolizer.indexer.elf.file import ElfFile, MalformedFile
from symbolizer.indexer.inspection import inspect_file
from symbolizer.reasons import Quality, Reason
from tests.support import binaries
from tests.support.binaries import address_of, link, objcopy, run
from tests.support.indexes import damaged, frames_at, index_of, names_at


@pytest.fixture
def program(tmp_path):
    return link(tmp_path / "program")


def with_a_cycle_of_origins(program):
    """Inlined calls that are each other's origin, which `symbolic` follows until its stack overflows."""
    listing = run("readelf", "--debug-dump=info", program)
    pattern = r"<(\w+)>: Abbrev Number: \d+ \(DW_TAG_inlined_subroutine\)\n +<(\w+)> +DW_AT_abstract_origin"
    calls = [(int(entry, 16), int(origin, 16)) for entry, origin in re.findall(pattern, listing)[:20]]
    info = bytearray((elf := ElfFile.open(program)).contents(elf.section(".debug_info")))
    for (entry, _), (_, origin) in zip(calls, [*calls[1:], calls[0]], strict=True):
        struct.pack_into("<I", info, origin, entry)
    return damaged(program, ".debug_info", info)


def compressed(program):
    return objcopy(program, "zlib", "--compress-debug-sections=zlib")


BROKEN_DWARF = {
    "unit header": lambda program: damaged(program, ".debug_info", b"\xfe" * 12),
    "entries": lambda program: damaged(program, ".debug_info", b"\xff" * 200, at=100),
    "compressed stream": lambda program: damaged(compressed(program), ".debug_info", bytes(99), at=24),
    "claims 1 TiB": lambda program: damaged(compressed(program), ".debug_info", struct.pack("<Q", 1 << 40), at=8),
    "crashes symbolic": with_a_cycle_of_origins,
}


@pytest.mark.parametrize("damage", BROKEN_DWARF)
def test_broken_dwarf_falls_back_to_the_symbol_table(program, damage):
    with index_of(BROKEN_DWARF[damage](program)) as index:
        assert frames_at(index, address_of(program, "checksum")) == [("checksum", "checksum", "", 0, 0)]
        assert index.image.quality is Quality.NAMES
        assert index.image.notes[0].startswith("DWARF is unusable: ")


def test_broken_mini_debug_info_leaves_the_exported_names(tmp_path):
    program = link(tmp_path / "program", link_flags="-rdynamic")
    with index_of(damaged(binaries.with_mini_debug_info(program), ".gnu_debugdata", bytes(50), at=40)) as index:
        assert names_at(index, address_of(program, "checksum")) == ["checksum"]
        assert index.image.notes[0].startswith("MiniDebugInfo is unusable: ")


def test_a_truncated_file_is_malformed_alone_and_harmless_beside_a_whole_one(program):
    (half := program.with_name("half")).write_bytes(program.read_bytes()[:20_000])
    with pytest.raises(NoSymbols, match="20000 bytes") as failure:
        index_of(half)
    assert failure.value.reason is Reason.MALFORMED
    with index_of(half, program) as index:
        assert index.image.quality is Quality.LINES_AND_INLINES


def test_damaged_headers_raise_nothing_unforeseen(program):
    whole, chance, outcomes = objcopy(program, "symtab", "--strip-debug").read_bytes(), random.Random(1), set()
    for _ in range(100):
        data = bytearray(whole)
        for _ in range(12):
            data[chance.randrange(-2000, 1000)] = chance.choice([0, 1, 0x80, 0xFF])
        (file := program.with_name("flipped")).write_bytes(data)
        outcomes.add(type(inspect_file(file)))
        with suppress(MalformedFile, NoSymbols):
            Builder([ElfFile(bytes(data))]).write(program.with_name("index"))
    assert outcomes == {FileFacts, Unusable}


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"timeout": 0.01}, "longer than its limit of 0.01 s"),
        ({"max_file_size": 1000}, "larger than the limit of 1,000 bytes"),
        ({"max_memory": 1 << 20}, "more than its limit of 1 MiB"),
    ],
    ids=str,
)
def test_a_limit_ends_the_build_with_too_large(program, limit, words):
    with pytest.raises(NoSymbols, match=words) as failure:
        index_of(program, **limit)
    assert failure.value.reason is Reason.TOO_LARGE
    assert not list(program.parent.glob("*.index"))


async def test_a_full_disk_is_a_passing_failure(program):
    (output := program.with_name("index")).symlink_to("/dev/full")
    with pytest.raises(NoSymbols, match="No space left") as failure:
        await build_index([program], output, BuildLimits())
    assert failure.value.reason is Reason.SOURCE_UNAVAILABLE


def test_the_memory_estimate_grows_with_the_files(program):
    assert estimate_build_memory([program, program]) > estimate_build_memory([program, program.with_name("gone")])


@pytest.mark.parametrize("change", ["data[:4] + bytes([99]) + data[5:]", "data + bytes(8)", "data[:100]"])
def test_an_unknown_format_of_symbolic_is_an_error_and_gives_no_index(program, tmp_path, monkeypatch, change):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        "from symbolizer.indexer.dwarf import symcache\n"
        "convert = symcache.convert\n"
        f"symcache.convert = lambda *arguments: (lambda data: {change})(bytes(convert(*arguments)))\n"
    )
    monkeypatch.syspath_prepend(site)
    with pytest.raises(NoSymbols, match="the installed symbolic") as failure:
        index_of(program)
    assert failure.value.reason is Reason.SOURCE_UNAVAILABLE  # the file is not to blame
    assert not program.with_name("program.index").exists()
