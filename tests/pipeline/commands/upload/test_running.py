"""`upload --running`, on processes that the tests start and on a /proc of their own making."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from pipeline.commands.upload.running import RunningFiles
from symbolizer.executables import ExecutableId
from symbolizer.packages.unpack import Unpacker
from tests.pipeline.commands.upload.in_process import command, line_of, upload
from tests.support.tools import COMMAND, ROOT, need
from tests.support.uploads import WITH_INLINES, digests, look_up, run, sha256, stored_files

# It needs no libc, so that there is little to upload.
WAITER = """
extern int total(void *);
static long call(long number, long descriptor) {
    char byte = 10;
    __asm__ volatile("syscall" : "+a"(number) : "D"(descriptor), "S"(&byte), "d"(1) : "rcx", "r11", "memory");
    return number;
}
void _start(void) { call(1, 1); call(0, 0); call(60, 0); total(0); }
"""
WITHOUT_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can read a deleted library, or give up capabilities")


@pytest.fixture(autouse=True)
def cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def built(tmp_path_factory, program):
    directory = tmp_path_factory.mktemp("built")
    (directory / "waiter.c").write_text(WAITER)
    gcc = "gcc", "-O2", "-g", "-fcf-protection=none", "-nostdlib", "-Wl,--build-id"
    run(*gcc, "-shared", "-fPIC", program.full.with_name("app.c"), "-o", "libapp.so", cwd=directory)
    run(*gcc, "-no-pie", "waiter.c", "-L.", "-lapp", "-Wl,-rpath,$ORIGIN", "-o", "waiter", cwd=directory)
    return directory


@pytest.fixture
def app(built, tmp_path):
    return shutil.copytree(built, tmp_path / "my app")


@contextmanager
def started(*program):
    """The arguments that select this process. It ends when its input closes."""
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        yield "--running", "--pid", str(process.pid)


@as_root
def test_deleted_and_replaced_files_are_taken_as_they_run_and_so_is_the_vdso(app, built, store, tmp_path):
    with started(app / "waiter") as process:
        (app / "waiter").unlink()
        (app / "waiter.c").replace(app / "libapp.so")
        files = json.loads(upload(*process, "--json", store=store).stdout)["files"]
        with open(f"/proc/{process[-1]}/maps") as maps, open(f"/proc/{process[-1]}/mem", "rb", 0) as memory:
            start, end = (int(n, 16) for n in next(line for line in maps if "[vdso]" in line).split()[0].split("-"))
            vdso = os.pread(memory.fileno(), end - start, start)

    assert stored_files(tmp_path / "store") > digests(built / "waiter", built / "libapp.so") | {sha256(vdso)}
    library = next(file for file in files if file["file"].endswith("my app/libapp.so (deleted)"))
    address = int(run("nm", built / "libapp.so").partition(" T total")[0][-16:], 16)
    assert asyncio.run(look_up(store, ExecutableId(htlhash=library["htlhash"]), address))[0] == WITH_INLINES


@pytest.mark.parametrize("privileges", [pytest.param(WITHOUT_CAPABILITIES, marks=as_root), []], ids=["none", "ours"])
def test_files_that_exist_only_in_another_mount_namespace(app, built, store, tmp_path, privileges):
    script = 'mount -t tmpfs none "$1" && cp "$2"/* "$1" && shift 2 && exec "$@"'
    namespace = need("unshare"), "-m" if os.geteuid() == 0 else "-Urm", "sh", "-c", script, "sh", app, built
    (app / "libapp.so").write_bytes(b"\x7fELF, but the host's file of that name")

    with started(*namespace, *privileges, app / "waiter") as process:
        subprocess.run([*privileges, *COMMAND, "upload", *process, "--store", store], check=True)

    assert stored_files(tmp_path / "store") > digests(built / "waiter", built / "libapp.so")


@as_root
def test_what_may_not_be_read_is_reported_and_the_rest_is_uploaded(app, built, store, tmp_path):
    with started(*WITHOUT_CAPABILITIES, app / "waiter") as ours, started(built / "waiter") as privileged:
        (app / "waiter").unlink()
        (app / "libapp.so").unlink()
        arguments = [*WITHOUT_CAPABILITIES, *COMMAND, "upload", *ours, *privileged, "--store", store]
        done = subprocess.run(arguments, capture_output=True, text=True)

    assert done.returncode == 1
    assert f"1 process (pid {privileged[-1]}): permission denied: run as root" in done.stderr
    assert "libapp.so (deleted): it cannot be read: Operation not permitted: run as root" in done.stderr
    assert stored_files(tmp_path / "store") > digests(built / "waiter")


def test_a_second_run_reads_and_writes_nothing_but_notices_a_removal_and_renews_daily(app, store, tmp_path):
    def written():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "store").rglob("*") if path.is_file()}

    with started(app / "waiter") as process:
        upload(*process, store=store)
        before = written()
        # With this limit, any file that was read would be an error.
        second = upload(*process, "--max-file-size", "10", store=store)
        assert "0 uploaded (0 bytes), 4 already there" in second.stderr
        assert written() == before

        (memory,) = (tmp_path / "cache").rglob("*.json")
        known = json.loads(memory.read_text())
        memory.write_text(json.dumps({key: [*rest, time - 90000] for key, (*rest, time) in known.items()}))
        command("store", "remove", *digests(app / "waiter"), store=store)
        third = upload(*process, store=store)

    assert line_of(third, f"{process[-1]}!{app}/waiter").startswith("uploaded")
    renewed = {path.name for path in (tmp_path / "store" / "seen").iterdir()}
    assert renewed == stored_files(tmp_path / "store")


def test_all_processes_are_listed_and_those_that_end_or_run_no_file_are_no_error(built, tmp_path):
    def process(pid, *files):
        (tmp_path / "proc" / pid / "map_files").mkdir(parents=True)
        lines = ["00001000-00002000 rwxp 00000000 00:00 0 \n"]
        for number, (permissions, path) in enumerate(files, 4):
            lines.append(f"00{number}00000-00{number}01000 {permissions} 00000000 08:01 7    {path}\n")
            (tmp_path / "proc" / pid / "map_files" / f"{number}00000-{number}01000").symlink_to(path)
        (tmp_path / "proc" / pid / "maps").write_text("".join(lines))

    os.mkfifo(tmp_path / "device")
    process("10", ("r-xp", built / "waiter"), ("r--p", built / "libapp.so"), ("r-xs", tmp_path / "device"))
    process("11", ("r-xp", built / "waiter"), ("r-xs", built / "waiter.c"), ("r-xp", tmp_path / "unmapped"))
    process("self", ("r-xp", built / "libapp.so"))
    (tmp_path / "proc" / "12").mkdir()

    running = RunningFiles([], tmp_path / "proc")
    shutil.rmtree(tmp_path / "proc" / "10")
    found = [item for signature in running.files for item in running.read(signature, Unpacker(tmp_path, 1 << 20))]

    assert ([item.label for item in found], running.problems) == ([f"pid 11!{built}/waiter"], [])
    assert RunningFiles([13], tmp_path / "proc").problems[0].detail == "there is no such process"


def test_systemd_accepts_the_units(tmp_path):
    units = shutil.copytree(ROOT / "configs" / "systemd", tmp_path / "units")
    service = units / "otlp-symbolizer-upload.service"
    service.write_text(service.read_text().replace("/opt/otlp-symbolizer/bin/otlp-symbolizer", sys.executable))

    done = subprocess.run([need("systemd-analyze"), "verify", *units.iterdir()], capture_output=True, text=True)

    assert done.returncode == 0
    assert "otlp-symbolizer" not in done.stderr  # an unknown key is only a warning
