"""From a file in a directory to a leased index, with an empty cache."""

import asyncio
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.huge_program import dwarf_bytes, huge_program
from benchmarks.inputs import debug_file, pool_over
from benchmarks.measure import BARE_INTERPRETER, Cost, compared, cost_of, cpu_seconds, interleave, limited
from symbolizer.acquire.budget import KEPT_FOR_SERVING
from symbolizer.acquire.child import dismiss_spares
from symbolizer.acquire.jobs import inspect_files
from symbolizer.reasons import Quality
from tests.support.collector import collector_binary
from tests.support.debian import ceph_mon_debug_file, ceph_osd_debug_file
from tests.support.tools import need

_MEMORY_OF_A_POD = 3 << 30  # the chart's limit


def cold_cost(file, *limit):
    """In a process of its own, since a peak of memory cannot be reset."""
    return Cost(*json.loads(subprocess.check_output([sys.executable, "-m", __name__, file, *map(str, limit)])))


def with_peak_heap(measure):
    """Its result, and the most anonymous memory that any process below ours held, in MB. Mapped files do not count."""
    with ThreadPoolExecutor(1) as thread:
        result, peak = thread.submit(measure), 0
        while wait([result], timeout=0.02).not_done:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    peak = max(peak, memory.rss - memory.shared)
    return result.result(), peak / 1e6


def beside_gsymutil(scratch):
    gsymutil, peer = need("llvm-gsymutil-19", "llvm-gsymutil"), "`llvm-gsymutil`, one thread"
    for name, file in (("ceph-mon", ceph_mon_debug_file()), ("ceph-osd", ceph_osd_debug_file())):
        convert = [gsymutil, "--convert", file, "-o", scratch / "gsym", "--num-threads=1", "--quiet"]
        ours, theirs = interleave(3, partial(cold_cost, file), partial(cost_of, convert))
        (cpu, _, memory), (peer_cpu, _, peer_memory) = zip(*ours, strict=True), zip(*theirs, strict=True)
        yield compared(f"First index of {name}'s debug file", "s", cpu, peer_cpu, peer, 1)
        yield compared("Peak memory of that, with mapped files", "MB", memory, peer_memory, peer, 1)
    _, heap = with_peak_heap(partial(cold_cost, file))
    yield compared("Peak heap of that", "MB", [heap], [dwarf_bytes(file) / 1e6], "the DWARF that it reads", 1)


def of_a_huge_program(_):
    """The build fails unless it gives lines and inlined calls."""
    file, limit = huge_program(), _MEMORY_OF_A_POD - KEPT_FOR_SERVING
    cost, heap = with_peak_heap(partial(cold_cost, file, limit))
    work = f"Peak heap for the first index of a program with {dwarf_bytes(file) / 1e9:.1f} GB of DWARF"
    yield limited(work, "MB", [heap], limit // 10**6, note=f"{cost.cpu:.0f} s of CPU")


def of_the_collector(_):
    ours, bare = interleave(5, lambda: cold_cost(collector_binary()), lambda: cost_of(BARE_INTERPRETER).cpu)
    cpu, _, memory = zip(*ours, strict=True)
    work = "First index of a stripped Collector"
    yield compared(work, "s", cpu, bare, "a bare interpreter's start", 60, is_charted=False)
    yield limited("Peak memory of that", "MB", memory, 150)


def beside_pyelftools(_):
    """Why symbol tables are read as columns."""
    from elftools.elf.elffile import ELFFile

    from symbolizer.indexer.elf.file import ElfFile
    from symbolizer.indexer.elf.symbols import static_table

    name, file = debug_file()

    def timed(read):
        started = time.process_time()
        assert read()
        return 1e3 * (time.process_time() - started)

    with open(file, "rb") as stream:
        ours, theirs = interleave(
            3,
            lambda: timed(static_table(ElfFile.open(file)).functions),
            lambda: timed(lambda: list(ELFFile(stream).get_section_by_name(".symtab").iter_symbols())),
        )
    yield compared(f"The symbol table of {name}", "ms", ours, theirs, "pyelftools", None, is_charted=False)


async def index_once(file, scratch, memory=None):
    [facts] = await inspect_files([file])
    await dismiss_spares()  # starting a child is part of the cost
    (scratch / "symbols").mkdir()
    shutil.copy(file, scratch / "symbols")
    builds = {"max_memory_bytes": memory} if memory else {}
    cpu, wall = cpu_seconds(os.getpid()), time.monotonic()
    async with (
        pool_over(scratch / "symbols", scratch / "cache", builds=builds) as pool,
        pool.lease([facts.ids], None) as handles,
    ):
        assert handles[facts.ids].image.quality is Quality.LINES_AND_INLINES
        cpu, wall = cpu_seconds(os.getpid()) - cpu, time.monotonic() - wall
    return Cost(cpu, wall, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(asyncio.run(index_once(Path(sys.argv[1]), Path(directory), *map(int, sys.argv[2:])))))
