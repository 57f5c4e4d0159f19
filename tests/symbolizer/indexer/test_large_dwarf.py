"""DWARF goes through a scratch file, and what is over a limit costs only the lines."""

import asyncio
import struct
import zlib
from contextlib import asynccontextmanager

import pytest

from symbolizer import DirectorySource, NoSymbols, Pool, Settings
from symbolizer.acquire.jobs import BuildLimits, build_index
from symbolizer.index.reader import Index
from symbolizer.indexer.elf.file import ElfFile
from symbolizer.indexer.elf.ids import read_ids
from symbolizer.reasons import Quality, Reason
from tests.support.binaries import address_of, link, objcopy
from tests.support.indexes import frames_at, index_of

MIB = 1 << 20


@pytest.fixture
def program(tmp_path):
    return link(tmp_path / "program")


def padded(program, name, size):
    """With so many zeros after a section's contents, in a small file."""
    elf, deflater = ElfFile.open(program), zlib.compressobj(1)
    contents = elf.contents(elf.debug_section(name))
    pieces = [deflater.compress(contents), *(deflater.compress(bytes(MIB)) for _ in range(size // MIB))]
    section = program.with_name("section")
    section.write_bytes(b"".join([b"ZLIB", struct.pack(">Q", len(contents) + size), *pieces, deflater.flush()]))
    return objcopy(program, "padded", f"--remove-section=.debug_{name}", f"--add-section=.zdebug_{name}={section}")


async def test_sections_larger_than_memory_are_read_and_their_disk_is_reserved(program, tmp_path):
    file, held = padded(program, "str", 200 * MIB), []
    (cache := tmp_path / "cache").mkdir()

    @asynccontextmanager
    async def reserve(size):
        held.append(size)
        yield
        held.append(-size)

    assert await build_index([file], cache / "index", BuildLimits(max_memory=150 * MIB), reserve)
    with Index(cache / "index") as index:
        assert index.image.quality is Quality.LINES_AND_INLINES
    assert 200 * MIB <= sum(size for size in held if size > 0) < 400 * MIB
    assert sum(held) == 0
    assert [path.name for path in cache.iterdir()] == ["index"]


async def test_a_killed_build_leaves_no_scratch_file(program, tmp_path):
    file, is_writing = padded(program, "str", 64 * MIB), asyncio.Event()
    (cache := tmp_path / "cache").mkdir()

    @asynccontextmanager
    async def reserve(_):
        is_writing.set()
        await asyncio.Event().wait()
        yield

    build = asyncio.create_task(build_index([file], cache / "index", BuildLimits(), reserve))
    await is_writing.wait()
    build.cancel()
    await asyncio.wait([build])
    assert not list(cache.iterdir())


def test_without_the_memory_for_lines_the_symbols_are_used_and_the_need_is_told(program):
    file = padded(program, "line", 160 * MIB)
    with index_of(file, max_memory=150 * MIB) as index:
        assert frames_at(index, address_of(program, "checksum")) == [("checksum", "checksum", "", 0, 0)]
        assert index.image.quality is Quality.NAMES
        needed = index.image.memory_for_lines
        assert f"need about {needed // MIB:,} MiB of memory, and a build may use 150 MiB" in index.image.notes[0]
    with index_of(file, max_memory=needed) as index:
        assert (index.image.quality, index.image.memory_for_lines) == (Quality.LINES_AND_INLINES, None)


def test_dwarf_that_inflates_past_the_limit_on_a_file_costs_only_the_lines(program):
    file = padded(program, "str", 8 * MIB)
    with index_of(file, max_file_size=4 * MIB) as index:
        assert index.image.quality is Quality.NAMES
        assert "limit of 4,194,304 bytes" in index.image.notes[0]
    with pytest.raises(NoSymbols) as failure:
        index_of(
            objcopy(objcopy(file, "debug", "--only-keep-debug"), "bare", "--strip-all", "--keep-section=*debug_*"),
            max_file_size=4 * MIB,
        )
    assert failure.value.reason is Reason.TOO_LARGE


async def test_an_index_without_lines_is_kept_until_there_is_more_memory(program, tmp_path):
    (symbols := tmp_path / "symbols").mkdir()
    ids = read_ids(ElfFile.open(padded(program, "line", 160 * MIB).rename(symbols / "program")))
    for memory, quality, built in (
        (150, Quality.NAMES, 1),
        (150, Quality.NAMES, 0),
        (600, Quality.LINES_AND_INLINES, 1),
    ):
        async with Pool(
            [DirectorySource(symbols)], tmp_path / "cache", Settings(build_memory_bytes=memory * MIB)
        ) as pool:
            async with asyncio.timeout(120):
                while True:  # the cached index serves while a better one is built
                    async with pool.lease([ids], None) as handles:
                        if handles[ids].image.quality is quality:
                            break
                    await asyncio.sleep(0.05)
            assert sum(pool.statistics().builds.values()) == built
