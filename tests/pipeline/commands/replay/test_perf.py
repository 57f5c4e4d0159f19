"""What perf records of programs that these tests start, with `perf script` as the oracle."""

import gzip
import json
import os
import re
import shutil
import time
from collections import Counter

import pytest

from examples.demo_capture import batches
from tests.support.binaries import compile_source, run
from tests.support.perf import record, samples_of, script
from tests.support.tools import cli

PLUGIN = "volatile long sum; void NAME(void) { for (long i = 0; i < 300000; i++) sum += i; }"
SOURCE = r"""
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
volatile long sum;
#define BUSY(work) for (clock_t end = clock() + CLOCKS_PER_SEC / 40; clock() < end;) work
static inline __attribute__((always_inline)) void inlined(void) { for (long i = 0; i < 300000; i++) sum += i; }
__attribute__((noinline)) void spin(void) { inlined(); getppid(); sum++; }
__attribute__((noinline)) void *in_thread(void *unused) { BUSY(spin()); return 0; }
__attribute__((noinline)) void in_child(void) { BUSY(spin()); }
__attribute__((noinline)) void in_plugin(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    BUSY(((void (*)(void))dlsym(library, name))());
    dlclose(library);
}
__attribute__((noinline)) void in_generated_code(void) {
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), name[40];
#ifdef __x86_64__
    memcpy(code, "\xb9\0\0\x08\0\xff\xc9\x75\xfc\xc3", 10);  /* counts down, and returns */
#else
    memcpy(code, "\0\x01\xa0\xd2\0\x04\0\xf1\xe1\xff\xff\x54\xc0\x03\x5f\xd6", 16);
    __builtin___clear_cache(code, code + 16);
#endif
    sprintf(name, "tmp/perf-%d.map", getpid());
    FILE *map = fopen(name, "w");
    fprintf(map, "%lx 10 JS:*countDown app.js:1\n", (long)code);
    fclose(map);
    BUSY(((void (*)(void))code)());
}
int main(int count, char **words) {
    pthread_t thread;
    if (count > 1) { BUSY(spin()); return 0; }
    pthread_create(&thread, 0, in_thread, 0);
    pthread_join(thread, 0);
    if (!fork()) { in_child(); execl("./twin", "twin", "again", NULL); }
    wait(0);
    in_plugin("./first.so", "first");
    in_plugin("./second.so", "second");  /* where the first lay */
    in_generated_code();
    BUSY(getppid());
}
"""
FLAGS = "-O1", "-g", "-fno-omit-frame-pointer"
CLOCK = "-e", "cpu-clock", "-F", 2000


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("app")
    (directory / "tmp").mkdir()
    for name in ("first", "second"):
        compile_source(directory / f"{name}.so", PLUGIN.replace("NAME", name), *FLAGS, "-shared", "-fPIC")
    compile_source(directory / "twin", SOURCE.replace("spin", "spin_again"), *FLAGS, "-pthread")
    return compile_source(directory / "app", SOURCE, *FLAGS, "-pthread")


@pytest.fixture(scope="module")
def recorded(app):
    return record(app.with_name("perf.data"), *CLOCK, "-g", app)


def replay(directory, *arguments, status=0, **options):
    result = cli("replay", *arguments, "--cache-dir", directory / "cache", **options)
    assert result.returncode == status, result.stderr
    return result


def named(recording, *flags, cache=None):
    output = recording.with_suffix(".otlp")
    said = replay(cache or recording.parent, recording, *flags, "--output", output).stderr
    return samples_of(batches(output)), said


def assert_agree(ours, theirs, app):
    """perf names a return address as it is, and the C library's functions by other aliases."""
    assert len(ours) == len(theirs) > 100
    assert len({mine.time - other.time for mine, other in zip(ours, theirs, strict=True)}) == 1
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine.pid, mine.tid, mine.thread, mine.weight) == (other.pid, other.tid, other.thread, other.weight)
        assert len(mine.frames) == max(len(other.frames), 1)
        for depth, (frame, expected) in enumerate(zip(mine.frames, other.frames, strict=False)):
            if expected.path.startswith(str(app.parent)) and expected.names and "@plt" not in expected.names[0]:
                assert (frame.path, frame.names[-1:]) == (expected.path, expected.names)
            elif depth == 0 and expected.names:
                assert frame.names, expected


def leaves(samples):
    return Counter(name for one in samples for name in one.frames[0].names[:1])


def test_threads_children_programs_and_plugins_are_named_as_perf_names_them(app, recorded):
    ours, _ = named(recorded, "--root", "/")
    theirs = script(recorded)
    assert_agree(ours, theirs, app)
    assert {"inlined", "first", "second"} <= leaves(ours).keys()
    assert {name for one in ours for name in one.frames[0].names} >= {"spin", "spin_again"}
    in_kernel = [
        mine.frames[0].names == other.frames[0].names
        for mine, other in zip(ours, theirs, strict=True)
        if other.frames and other.frames[0].path == "[kernel.kallsyms]" and other.frames[0].names
    ]
    assert sum(in_kernel) >= 0.9 * len(in_kernel)  # the rest have several names
    assert ours[-1].time == recorded.stat().st_mtime_ns


@pytest.mark.parametrize(
    ("flags", "as_pipe"),
    [(["-g", "-z"], False), (["-g", "-z"], True), (["--buildid-mmap", "-d", "--sample-cpu"], False)],
    ids=["compressed", "a compressed pipe", "ids in mmap records, and no call chains"],
)
def test_each_form_is_read_as_perf_reads_it(app, flags, as_pipe):
    recording = record(app.with_name("form.data"), *CLOCK, *flags, app, as_pipe=as_pipe)
    assert_agree(named(recording, "--root", "/")[0], script(recording), app)


def test_a_file_may_come_compressed_through_standard_input(app, recorded):
    options = "--root", "/", "--format", "folded", "--output", "-"
    piped = replay(app.parent, "-", *options, input=gzip.compress(recorded.read_bytes()), text=False).stdout
    assert b"\ntwin;" in piped and piped == replay(app.parent, recorded, *options, text=False).stdout


@pytest.mark.parametrize("events", ["cpu-clock,page-faults/period=1/,task-clock", "{cpu-clock,page-faults}:S"])
def test_each_event_is_a_sample_type_that_parca_can_query(app, events):
    recording = record(app.with_name("events.data"), "-e", events, "-k", "mono", "--no-inherit", app, "briefly")
    os.utime(recording, (0, 0))
    ours, said = named(recording)
    totals, expected = Counter(), Counter()
    for counter, samples in ((totals, ours), (expected, script(recording))):
        for one in samples:
            counter[one.kind] += one.weight
    assert sorted(totals.values()) == sorted(expected.values())
    assert totals.keys() == (
        {"cpu_clock", "page_faults"} if "{" in events else {"samples", "page_faults", "task_clock"}
    )
    assert abs(ours[0].time / 1e9 - time.time()) < 3600 and "time of day" not in said


def test_copied_stacks_keep_their_leaves_and_say_why(app):
    recording = record(app.with_name("dwarf.data"), *CLOCK, "--call-graph", "dwarf,512", app, "briefly")
    ours, said = named(recording, "--root", "/")
    assert leaves(ours)["inlined"] > len(ours) / 2
    assert "--call-graph dwarf" in said and "-fno-omit-frame-pointer" in said


def test_each_process_is_a_service_and_the_report_says_what_is_missing(app, recorded, tmp_path):
    result = replay(tmp_path, recorded, "--output", tmp_path / "out.json", "--report", "-")
    [batch], report = map(json.loads, (tmp_path / "out.json").read_text().splitlines()), json.loads(result.stdout)
    described = [
        {one["key"]: one["value"] for one in each["resource"]["attributes"]} for each in batch["resourceProfiles"]
    ]
    assert [one["service.name"]["stringValue"] for one in described] == ["app", "app", "twin"]
    theirs, rows = script(recorded), {row["path"]: row for row in report["executables"]}
    assert report["samples"] == len(theirs)
    for path in map(str, (app, app.with_name("first.so"))):
        assert rows[path]["unnamed_samples"] == sum(path in {frame.path for frame in one.frames} for one in theirs)
    assert "jit_code: " in result.stderr and "add --root /." in result.stderr


def test_another_machine_names_it_from_perfs_cache_or_a_store(app, recorded, tmp_path):
    here, _ = named(recorded, "--root", "/")
    assert leaves(named(recorded, "--symbols", app.parent / "perf-cache", cache=tmp_path / "1")[0]) == leaves(here)
    store = (tmp_path / "store").as_uri()
    assert cli("upload", app, "--store", store).returncode == 0
    assert "inlined" in leaves(named(recorded, "--store", store, cache=tmp_path / "2")[0])


def test_a_copy_of_the_machines_files_names_its_program_and_its_generated_code(app, recorded, tmp_path):
    root = tmp_path / "root"
    (copy := root / app.parent.relative_to("/")).mkdir(parents=True)
    shutil.copytree(app.parent / "tmp", root / "tmp", dirs_exist_ok=True)
    run("objcopy", "--only-keep-debug", app, copy / "symbols.dbg")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={copy / 'symbols.dbg'}", app, copy / "app")
    shutil.copy(app.with_name("second.so"), copy / "first.so")
    ours, said = named(recorded, "--root", root, cache=tmp_path)
    assert {"inlined", "JS:*countDown app.js:1"} <= leaves(ours).keys()
    assert not {"first", "second"} & {
        name for one in ours if "first" in one.frames[0].path for name in one.frames[0].names
    }
    assert not any(frame.names for one in ours for frame in one.frames if re.search("libc|kernel|twin", frame.path))
    assert "is another build" in said


def test_a_program_without_an_id_that_is_mapped_whole_is_named(tmp_path):
    """As older linkers lay a file out: the first segment is code, and the data lies megabytes behind it."""
    layout = "-Wl,-z,noseparate-code,-z,max-page-size=0x200000,--build-id=none"
    program = compile_source(tmp_path / "old", SOURCE, *FLAGS, "-pthread", layout)
    assert "inlined" in leaves(named(record(tmp_path / "perf.data", *CLOCK, program, "briefly"), "--root", "/")[0])
