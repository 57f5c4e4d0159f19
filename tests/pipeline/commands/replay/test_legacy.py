"""The profiles that gperftools and jemalloc write, with `go tool pprof` and `jeprof` as oracles."""

import os
import re
import struct
from collections import Counter
from pathlib import Path

import pytest

from stages.errors import MalformedBatch
from stages.formats.legacy import from_legacy
from stages.formats.pprof_schema import Pprof
from tests.support.binaries import compile_source, run
from tests.support.tools import cli, unavailable

SOURCE = """
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
volatile long sum;
void *volatile kept;
__attribute__((noinline)) void spin(void) { for (long i = 0; i < 1000000; i++) sum += i; }
__attribute__((noinline)) void large(void) { for (int i = 0; i < 9; i++) kept = malloc(1 << 20); sum++; }
__attribute__((noinline)) void small(void) { for (int i = 0; i < 9000; i++) kept = malloc(1000); sum++; }
__attribute__((noinline)) void freed(void) { for (int i = 0; i < 900; i++) free(kept = malloc(50000)); sum++; }
int main(int count, char **words) {
    while (getenv("CPUPROFILE") && clock() < CLOCKS_PER_SEC / 10) spin();
    large(); small(); freed();
}
"""
MAPS = b"1000-2000 r-xp 00001000 fe:00 12 /bin/my app\n2000-3000 r-xp 00002000 fe:00 12 /bin/my app\n"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_source(tmp_path_factory.mktemp("program") / "app", SOURCE, "-O1", "-g", "-fno-omit-frame-pointer")


def profile_with(library, settings, program, directory):
    path = Path(run("gcc", f"-print-file-name={library}").strip())
    if not path.exists():
        unavailable(f"{library} is not installed")
    run(program, env=os.environ | settings | {"LD_PRELOAD": str(path)}, cwd=directory)
    return max(directory.glob("stored*"))


def folded(stored, kind):
    """With a cache of its own, or this machine's libraries would name frames in other tests."""
    flags = "--cache-dir", stored.with_name("cache"), "--sample-type", kind, "--format", "folded", "--output", "-"
    done = cli("replay", stored, "--root", "/", *flags)
    assert done.returncode == 0, done.stderr
    return {stack: int(weight) for stack, weight in (line.rsplit(" ", 1) for line in done.stdout.splitlines())}


def by_leaf(stacks, names=("spin", "large", "small", "freed")):
    totals = Counter()
    for stack, weight in stacks.items():
        totals[stack.rpartition(";")[2]] += weight
    return {name: totals[name] for name in names if totals[name]}


def by_pprof(program, stored, kind):
    unit = ["-unit=bytes"] * kind.endswith("space")
    top = run("go", "tool", "pprof", "-top", "-nodefraction=0", *unit, f"-sample_index={kind}", program, stored)
    return by_leaf({name: int(flat) for flat, name in re.findall(r"^ *(\d+)B? .*% +(\S+)$", top, re.MULTILINE)})


def test_a_cpu_profile_has_the_samples_that_pprof_finds_and_keeps_main(tmp_path, program):
    stored = profile_with("libprofiler.so.0", {"CPUPROFILE": "stored"}, program, tmp_path)
    stacks = folded(stored, "samples")
    assert by_leaf(stacks) == by_pprof(program, stored, "samples")
    assert max(stacks, key=stacks.get).endswith(";main;spin")


@pytest.mark.parametrize("sampling", [b"heapprofile", b"heap_v2/65536"])
def test_a_tcmalloc_profile_has_the_bytes_that_pprof_finds(tmp_path, program, sampling):
    stored = profile_with("libtcmalloc.so.4", {"HEAPPROFILE": "stored"}, program, tmp_path)
    stored.write_bytes(stored.read_bytes().replace(b"heapprofile", sampling, 1))
    for kind, names in {"inuse_space": {"large", "small"}, "alloc_objects": {"large", "small", "freed"}}.items():
        ours = by_leaf(folded(stored, kind))
        assert (ours.keys(), ours) == (names, pytest.approx(by_pprof(program, stored, kind), abs=1))


def test_a_jemalloc_profile_has_the_bytes_that_jeprof_finds(tmp_path, program):
    settings = {"MALLOC_CONF": "prof:true,prof_final:true,prof_accum:true,lg_prof_sample:16,prof_prefix:stored"}
    stored = profile_with("libjemalloc.so.2", settings, program, tmp_path)
    for kind in ("inuse_space", "alloc_space"):
        text = run("jeprof", "--text", "--show_bytes", f"--{kind}", program, stored)
        expected = by_leaf({name: int(total) for total, name in re.findall(r"(\d+) +\S+% (\S+)$", text, re.MULTILINE)})
        assert len(expected) > 1 and by_leaf(folded(stored, kind)) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("word", ["<Q", ">Q", "<I"])
@pytest.mark.parametrize("repeated", [[], [0x1100], [0x9999, 0x1100]], ids=["plain", "leaf twice", "after a handler"])
def test_a_cpu_profile_of_any_machine_has_its_leaf_once_and_its_callers_at_their_calls(word, repeated):
    stack = [0x1100, *repeated, 0x2200]
    words = [0, 3, 0, 10_000, 0, 5, len(stack), *stack, 0, 1, 0]
    profile = Pprof.FromString(from_legacy(struct.pack(f"{word[0]}{len(words)}{word[1]}", *words) + MAPS))
    [sample], [mapping] = profile.sample, profile.mapping
    assert [profile.location[at - 1].address for at in sample.location_id] == [0x1100, 0x21FF]
    assert list(sample.value) == [5, 50_000_000]
    assert (profile.string_table[mapping.filename], mapping.memory_limit) == (b"/bin/my app", 0x3000)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (struct.pack("<8Q", 0, 3, 0, 100, 0, 1, 2**60, 5), "cut off"),
        (b"heap_v2/4096\n@ 0x1100\n  t*: 1: 8 [0: 0]\n", "cut off"),
        (b"heap_v2/4096\n@ 0x11zz\nMAPPED_LIBRARIES:\n", "line 2 is damaged"),
        (b"heap profile: 1: 8 [1: 8] @ heap/1048576\n\n# runtime.MemStats\n", "debug=1"),
    ],
)
def test_what_cannot_be_read_says_why(data, said):
    with pytest.raises(MalformedBatch, match=said):
        from_legacy(data)


def test_pprofs_other_legacy_formats_are_told_by_name(replay, tmp_path):
    starts = {
        "debug=1": b"goroutine profile: total 4\n1 @ 0x43a\n",
        "debug=2": b"goroutine 1 [running]:\nmain.main()\n",
        "contention": b"--- mutex:\ncycles/second=1\n",
        "threads": b"--- threadz 1 ---\n",
        "Java heap": b"--- heapz 1 ---\n",
        "Java CPU": struct.pack("<5Q", 0, 3, 1, 100, 0),
    }
    for number, start in enumerate(starts.values()):
        (tmp_path / str(number)).write_bytes(start)
    said = replay(*range(len(starts)), "--output", "out", status=1).stderr.splitlines()
    assert [word in line and "JSON" not in line for word, line in zip(starts, said, strict=False)] == [True] * len(
        starts
    )
