"""`--root` on folders that these tests lay out: files without ids, links, JIT maps and kernels."""

import json
import os
import re
import shutil
import struct
import time

import pytest

from pipeline.commands.replay.root.folder import Root
from pipeline.commands.replay.root.jit import JitMap
from tests.support import perf
from tests.support.binaries import address_of, compile_source, linker_flags, run, separate
from tests.support.naming import build_id
from tests.support.perf import IN_KERNEL, mmap, pipe, sample
from tests.support.tools import cli

BASE, TEXT, MODULE = 0x5555_0000_0000, 0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_C000_0000
WITHOUT_ID = "-O1", "-fno-toplevel-reorder", "-Wl,--build-id=none"
SOURCE = """volatile long sum;
static inline __attribute__((always_inline)) void add(void) { sum++; }
void work(void) { add(); }
void pad(void) { __asm__(".skip %d"); }
int main(void) { work(); }
"""


@pytest.fixture
def place(tmp_path):
    """Gives the path of a file under the root, and writes it if there is content."""

    def place(path, content=None):
        (file := tmp_path / "root" / path).parent.mkdir(parents=True, exist_ok=True)
        if content is not None:
            file.write_bytes(content)
        return file

    place("any")
    return place


@pytest.fixture
def replay(tmp_path):
    """Gives the folded stacks without their process, and the report's rows by file name."""

    def replay(data, *flags):
        (tmp_path / "in").write_bytes(data)
        options = "--root", "root", "--cache-dir", "cache", "--output", "out.folded", "--report", "-"
        done = cli("replay", "in", *options, *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        stacks = [line.split(";", 1)[-1] for line in (tmp_path / "out.folded").read_text().splitlines()]
        return stacks, {row["file_name"]: row for row in json.loads(done.stdout)["executables"]}

    return replay


def in_work(program, path, pid, **identity):
    """The records of a process that maps this program's code as the kernel does, and is sampled in `work`."""
    headers = run("readelf", "-lW", program)
    offset, start, size = (int(n, 16) for n in re.search(r"LOAD +(\S+) (\S+) \S+ \S+ (\S+) R E", headers).groups())
    base, first, end = BASE * ("DYN" in headers), start & -4096, (start + size + 4095) & -4096
    mapped = mmap(1, pid, path, base + first, end - first, offset & -4096, **identity)
    return perf.execute(0, pid, "x") + mapped + sample(2, pid, base + address_of(program, "work"))


@pytest.mark.parametrize("flags", [["-pie"], ["-no-pie"], ["-pie", "gold"], ["-pie", "lld"]], ids=" ".join)
def test_a_file_without_an_id_is_believed_unless_its_segments_contradict_the_mapping(place, replay, tmp_path, flags):
    flags = "-g", "-O1", "-Wl,--build-id=none", flags[0], *linker_flags([*flags, "bfd"][1])
    ran = compile_source(tmp_path / "ran", SOURCE % 20000, *flags)
    shutil.copy(ran, place("same"))
    shutil.copy(ran, place("replaced"))
    compile_source(place("larger"), SOURCE % 60000, *flags)
    compile_source(place("smaller"), SOURCE % 1, *flags)
    paths = "/same", "/larger", "/smaller", "/missing", "/replaced (deleted)"
    stacks, rows = replay(pipe(*(in_work(ran, path, pid) for pid, path in enumerate(paths, 1))))
    assert [stack for stack in stacks if "[" not in stack] == ["work;add 1"]
    assert [rows[path[1:]]["unnamed_samples"] for path in paths] == [0, 1, 1, 1, 1]
    assert all("segments do not fit" in rows[name]["detail"] for name in ("larger", "smaller"))


def test_a_rebuild_without_an_id_is_not_named_from_the_index_of_the_last(place, replay):
    """Only the middle of the file changes, so both builds have one htlhash."""
    program = compile_source(place("app"), SOURCE % 9000, "-O1", "-Wl,--build-id=none")
    program.write_bytes(program.read_bytes() + bytes(4096))
    data = pipe(in_work(program, "/app", 1))
    assert replay(data)[0] == ["work 1"]
    program.write_bytes(program.read_bytes().replace(b"work\0", b"play\0"))
    assert replay(data)[0] == ["play 1"]


def test_code_that_is_mapped_again_is_named_even_at_the_edge_of_a_huge_page(place, replay):
    """Node.js maps a part from the middle of its code a second time, wherever there is room."""
    padding = f'__asm__(".text; .skip {3 << 20}");'
    flags = "-O1", "-no-pie", "-fno-toplevel-reorder"
    program = compile_source(place("node"), padding + SOURCE % (3 << 20), *flags)
    offset, start = address_of(program, "work") - 0x400000, 0x7F00_0020_0000
    mapped = mmap(1, 7, "/node", start, 0x3000, offset & -4096, build_id=build_id(program))
    assert replay(pipe(mapped, sample(2, 7, start + offset % 4096)))[0] == ["work 1"]


def test_a_part_of_the_code_is_believed_once_the_whole_has_fitted(place, replay):
    program = compile_source(place("app"), f'__asm__(".text; .skip {1 << 17}");' + SOURCE % 9000, *WITHOUT_ID)
    offset, start = address_of(program, "work"), 0x7F00_0001_0000
    again = mmap(3, 7, "/app", start, 0x1000, offset & -4096) + sample(4, 7, start + offset % 4096)
    smaller = mmap(5, 8, "/app", BASE + 0x1000, 0x1000, 0x1000) + sample(6, 8, BASE + 0x1050)
    assert replay(pipe(again))[0] == ["[app] 1"]
    assert sorted(replay(pipe(in_work(program, "/app", 7), again, smaller))[0]) == ["[app] 1", "work 2"]


def test_a_file_of_this_machine_that_was_written_after_the_profile_needs_an_id(replay, tmp_path):
    program = compile_source(tmp_path / "app", SOURCE % 1, *WITHOUT_ID)
    data = pipe(in_work(program, str(program), 1))
    assert replay(data, "--root", "/")[0] == ["work 1"]
    os.utime(program, (time.time() + 3600,) * 2)
    stacks, rows = replay(data, "--root", "/")
    assert (stacks, "written after the profile" in rows["app"]["detail"]) == (["[app] 1"], True)


def test_an_id_that_perf_cut_short_still_matches(place, replay):
    program = compile_source(place("app"), SOURCE % 1, "-O1", f"-Wl,--build-id=0x{'12345678' * 8}")
    assert replay(pipe(in_work(program, "/app", 1, build_id="12345678" * 5)))[0] == ["work 1"]


def test_a_forked_child_has_its_own_generated_code_and_what_it_inherited(place, replay):
    place("tmp/perf-7.map", b"1000 10 before_the_fork\n1100 10 only_in_parent\n")
    place("tmp/perf-8.map", b"1100 10 only_in_child\n")
    records = mmap(1, 7, "//anon", 0x1000, 0x1000), perf.fork(2, 8, 7), mmap(3, 8, "//anon", 0x1000, 0x800)
    samples = sample(4, 8, 0x1004), sample(5, 8, 0x1104), sample(6, 7, 0x1104)
    assert replay(pipe(*records, *samples))[0] == ["before_the_fork 1", "only_in_child 1", "only_in_parent 1"]


def test_a_base_is_not_named_from_a_file_without_an_id_that_was_built_after_it(place, replay, tmp_path):
    data = pipe(in_work(compile_source(place("app"), SOURCE % 1, "-O1", "-Wl,--build-id=none"), "/app", 1))
    (tmp_path / "old").write_bytes(data)
    assert replay(data, "--base", "old")[0] == ["work 1 1"]
    os.utime(tmp_path / "old", (1000, 1000))
    assert sorted(replay(data, "--base", "old")[0]) == ["[app] 1 0", "work 0 1"]


@pytest.mark.parametrize("debug", ["usr/lib/debug/.build-id/{}.debug", "usr/lib/debug/bin/app.debug", "bin/.debug/app"])
def test_debug_files_are_found_in_the_usual_places(place, replay, tmp_path, debug):
    program = compile_source(tmp_path / "app", SOURCE % 1, "-g", "-O1")
    stripped, symbols = separate(program)
    own = build_id(program)
    stripped.rename(place("bin/app"))
    symbols.rename(place(debug.format(f"{own[:2]}/{own[2:]}")))
    assert replay(pipe(in_work(program, "/bin/app", 1, build_id=own)))[0] == ["work;add 1"]


def test_no_path_or_link_leads_out_of_the_root(place, tmp_path):
    (outside := tmp_path / "outside").write_text("outside")
    inside, root = place("usr/lib/real", b"inside"), Root(tmp_path / "root")
    links = {"lib": "/usr/lib", "usr/up": "../../../..", "absolute": outside, "relative": "../outside", "loop": "loop"}
    for name, target in links.items():
        place(name).symlink_to(target)
    os.mkfifo(place("fifo"))
    assert {root.file(path) for path in ("/lib/real", "/../lib/../lib/real", "/usr/up/lib/real")} == {inside}
    for path in ("/absolute", "/relative", "../outside", "/usr/up/outside", str(outside), "/loop", "/fifo", "/a\0"):
        assert root.file(path) is None, path


def test_a_jit_map_names_only_what_it_is_sure_of():
    code = JitMap(
        b"0x100 0x10 first one\r\n100 10 first one\nrubbish\n200 20 old\n210 20 new\n300 0 empty\n400 10 cut o"
    )
    names = [code.name_at(address) for address in (0xFF, 0x100, 0x10F, 0x110, 0x200, 0x210, 0x220, 0x300, 0x400)]
    assert names == [b"", b"first one", b"first one", b"", b"old", b"", b"new", b"", b""]


def kallsyms(text=TEXT, module=MODULE):
    rows = (text, "T _text"), (text + 16, "T schedule"), (text + 16, "T __sched_text_start"), (text + 64, "T _etext")
    rows += (text + 128, "D data"), (module + 16, "t ext4_read\t[ext4]"), (module + 64, "t xfs_read\t[xfs]")
    return "".join(f"{address:016x} {rest}\n" for address, rest in rows).encode()


def note(digits):
    return struct.pack("<III4s", 4, 20, 3, b"GNU") + bytes.fromhex(digits * 20)


@pytest.mark.parametrize(
    ("recorded", "running", "text", "expected"),
    [
        ("ab", "ab", TEXT + (2 << 20), "schedule"),
        ("", "ab", TEXT, "schedule"),
        ("ab", "cd", TEXT, "another build"),
        ("", "ab", TEXT + (2 << 20), "Nothing shows"),
        ("ab", "ab", 0, "hides its addresses"),
    ],
    ids=["another boot", "this boot", "another kernel", "no id and moved", "hidden"],
)
def test_the_kernel_is_named_only_if_it_is_certainly_the_one(place, replay, recorded, running, text, expected):
    place("proc/kallsyms", kallsyms(text))
    place("sys/kernel/notes", note(running))
    stacks, rows = replay(pipe(perf.kernel(TEXT, 64, recorded * 20), sample(1, 7, IN_KERNEL, TEXT + 20)))
    if expected == "schedule":
        assert stacks == ["schedule 1"]
    else:
        assert (stacks, expected in rows["[kernel.kallsyms]"]["detail"]) == (["[kernel.kallsyms] 1"], True)


@pytest.mark.parametrize(("running", "stacks"), [("ab", ["[ext4.ko] 1", "ext4_read 1"]), ("cd", ["[ext4.ko] 2"])])
def test_a_module_is_relocated_if_it_is_the_same_build(place, replay, running, stacks):
    place("proc/kallsyms", kallsyms(module=MODULE + 0x5000))
    place("proc/modules", b"ext4 4096 1 - Live 0x%x (E)\n" % (MODULE + 0x5000))
    place("sys/module/ext4/notes/.note.gnu.build-id", note(running))
    mapped = mmap(0, -1, "[ext4]", MODULE, 4096, build_id="ab" * 20, misc=perf.KERNEL_MODE)
    samples = (sample(1, 7, IN_KERNEL, MODULE + offset) for offset in (20, 70))
    assert replay(pipe(mapped, *samples))[0] == stacks


def test_a_kernels_debug_file_names_it_with_inlined_calls_and_no_list_of_symbols(place, replay):
    at = f"-Wl,-Ttext-segment={TEXT - 0x1000:#x},-Ttext={TEXT:#x},--defsym=_text={TEXT:#x},--entry=main"
    flags = "-g", "-O1", "-fcf-protection=none", "-nostdlib", "-static", "-fno-pie", "-no-pie", "-mcmodel=kernel", at
    vmlinux, moved = compile_source(place("usr/lib/debug/boot/vmlinux-6.1"), SOURCE % 1, *flags), 6 << 20
    data = pipe(
        perf.kernel(TEXT + moved, 4096, build_id(vmlinux)), sample(1, 7, IN_KERNEL, address_of(vmlinux, "work") + moved)
    )
    assert replay(data + perf.execute(0, 7, "x"))[0] == ["work;add 1"]
