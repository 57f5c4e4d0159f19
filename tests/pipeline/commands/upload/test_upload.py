"""The `upload` command, and what a stage then finds in the store."""

import gzip
import os
import re
import shutil
import subprocess

import pytest

from symbolizer.executables import ExecutableId
from symbolizer.reasons import Reason
from tests.pipeline.commands.upload.in_process import line_of
from tests.support.tools import COMMAND, cli
from tests.support.uploads import (
    WITH_INLINES,
    Program,
    digests,
    htlhash,
    look_up,
    names_in,
    oci_layout,
    run,
    stored_files,
    tar,
)


def upload(*arguments, store, status=0, **options):
    done = cli("upload", *arguments, "--store", store, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


async def test_a_stripped_binary_is_joined_to_its_debug_file_even_by_htlhash_alone(program, store):
    done = upload(program.stripped, program.debug, store=store)

    assert line_of(done, program.debug) == f"uploaded lines and inlines {program.gnu} {program.debug}"
    assert line_of(done, program.stripped).endswith("(joined to a file that offers lines and inlines)")
    for ids in ExecutableId(htlhash=program.htlhash), ExecutableId(gnu=program.gnu):
        assert (await look_up(store, ids, program.address))[0] == WITH_INLINES


async def test_what_is_there_is_skipped_and_a_weaker_file_replaces_nothing(program, store, tmp_path):
    run("strip", "--strip-debug", program.full, "-o", tmp_path / "names")
    upload(program.full, store=store)
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "store").rglob("*") if path.is_file()}

    done = upload(program.full, tmp_path / "names", store=store)

    assert line_of(done, program.full).startswith("skipped lines and inlines")
    assert line_of(done, tmp_path / "names").startswith("uploaded names only")
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert await names_in(store, program) == WITH_INLINES


@pytest.mark.parametrize("lost", ["v1/ids/gnu/*/*", "v1/files/*"])
async def test_uploading_again_repairs_a_store(program, store, tmp_path, lost):
    upload(program.debug, store=store)
    next((tmp_path / "store").glob(lost)).write_bytes(b"{")
    assert isinstance(await names_in(store, program), Reason)

    upload(program.debug, store=store)

    assert await names_in(store, program) == WITH_INLINES


async def test_uploads_at_the_same_time_do_not_race(program, store, tmp_path):
    files = [program.stripped, program.debug]
    jobs = [subprocess.Popen([*COMMAND, "upload", *order, "--store", store]) for order in (files, files[::-1])]

    assert [job.wait() for job in jobs] == [0, 0]
    assert stored_files(tmp_path / "store") == digests(*files)
    assert await names_in(store, program) == WITH_INLINES


async def test_two_programs_with_one_id_show_as_a_collision(store, tmp_path):
    first, second = (Program(tmp_path / n, "-Wl,--build-id=0x0123456789abcdef", f"-DFACTOR={n}") for n in ("3", "77"))

    done = upload(first.full, second.full, store=store)

    assert done.stdout.count("a different program in the store has the same build id") == 2
    assert (await look_up(store, ExecutableId(first.gnu), first.address))[0] is Reason.AMBIGUOUS_ID


async def test_two_programs_that_bazel_built_each_get_their_own_names(store, tmp_path):
    binaries = {}
    for name in ("first", "second"):
        (tmp_path / "main.go").write_text(
            f"package main\n//go:noinline\nfunc {name}() {{}}\nfunc main() {{ {name}() }}"
        )
        run("go", "build", "-ldflags=-w -buildid=redacted", "-o", name, "main.go", cwd=tmp_path)
        binaries[name] = tmp_path / name

    assert upload(*binaries.values(), store=store).stdout.count("its Go id is redacted") == 2

    for name, binary in binaries.items():
        address = int(re.search(rf"(\w+) T main\.{name}", run("nm", binary))[1], 16)
        ids = ExecutableId(re.search(r"Build ID: (\w{40})", run("readelf", "-n", binary))[1], "redacted")
        assert (await look_up(store, ids._replace(htlhash=htlhash(binary)), address))[0] == [f"main.{name}"]
    assert (await look_up(store, ids, address))[0] is Reason.AMBIGUOUS_ID


async def test_a_dwz_file_is_asked_for_and_then_joined(store, tmp_path):
    first, second = Program(tmp_path / "first"), Program(tmp_path / "second", "-DFACTOR=5")
    run("dwz", "-m", tmp_path / "common", first.debug, second.debug)

    assert "its dwz file" in upload(first.debug, store=store).stdout
    assert "shared DWARF (dwz)" in upload(tmp_path / "common", store=store).stdout
    assert await names_in(store, first) == WITH_INLINES


@pytest.mark.parametrize("kind", ["dwo", "dwp"])
async def test_split_dwarf_is_asked_for_and_then_joined(store, tmp_path, kind):
    program = Program(tmp_path / "built", "-gsplit-dwarf", "-gdwarf-4")
    run("dwp", "-e", "full", "-o", "full.dwp", cwd=tmp_path / "built")

    assert "files of 1 of its units are not in the store" in upload(program.full, store=store).stdout
    done = upload(*(tmp_path / "built").glob(f"*.{kind}"), program.full, store=store)

    assert "split DWARF" in done.stdout
    assert "not in the store" not in done.stdout
    shutil.rmtree(tmp_path / "built")
    assert await names_in(store, program) == WITH_INLINES


async def test_with_index_a_stage_builds_nothing(program, store, tmp_path):
    stripped_alone = Program(
        tmp_path / "alone", "-static", "-nostdlib", "-Wl,-e,main", "-fno-asynchronous-unwind-tables"
    ).stripped

    done = upload(program.stripped, program.debug, stripped_alone, "--index", store=store)

    assert line_of(done, stripped_alone).startswith("uploaded nothing")
    assert "1 new index" in done.stderr
    assert "0 new indexes" in upload(program.stripped, program.debug, "--index", store=store).stderr

    ids = ExecutableId(program.gnu, "", program.htlhash)
    assert await look_up(store, ids, program.address) == (WITH_INLINES, {"fetched": 1})


def test_a_directory_is_searched_with_its_archives_but_not_through_links(program, other_program, tmp_path):
    for name, data in oci_layout({"bin/app": program.stripped.read_bytes()}).items():
        (tmp_path / "image" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "image" / name).write_bytes(data)
    (tmp_path / "debug.gz").write_bytes(gzip.compress(program.debug.read_bytes()))
    (tmp_path / "link").symlink_to(other_program.full)
    (tmp_path / "door").symlink_to(other_program.full.parent)
    os.mkfifo(tmp_path / "pipe")
    run("gcc", "-c", program.full.with_name("app.c"), "-o", tmp_path / "app.o")

    upload(tmp_path, store=(tmp_path / "store").as_uri())

    assert stored_files(tmp_path / "store") == digests(program.stripped, program.debug)


def test_standard_input_and_a_name_that_tries_to_steer_the_terminal(program, store, tmp_path):
    (tmp_path / "saved").write_bytes(tar({"layer.tar": tar({"\x1b[2J[bold]\n\udcff": program.full.read_bytes()})}))

    with (tmp_path / "saved").open("rb") as saved:
        done = upload("-", store=store, stdin=saved)

    assert done.stdout.splitlines()[1].endswith(r"standard input!layer.tar!\x1b[2J[bold]\n\udcff")


def test_each_bad_input_is_named_and_the_others_are_uploaded(program, store, tmp_path):
    (tmp_path / "notes.txt").write_text("text")
    (tmp_path / "half").write_bytes(program.full.read_bytes()[:5000])
    anonymous = Program(tmp_path / "anonymous", "-Wl,--build-id=none").debug
    run("strip", anonymous)  # with symbols, a .gnu_debuglink could name it
    inputs = ["biuld/app", "notes.txt", "half", anonymous, "docker://me:hunter2@host.test/app", program.full]

    done = upload(*inputs, store=store, status=1, cwd=tmp_path)

    assert "biuld/app: there is no such file or directory" in done.stderr
    assert "notes.txt: it is not an ELF file, a tar archive" in done.stderr
    assert "half: it has 5000 bytes" in done.stderr
    assert f"{anonymous}: it has no build id" in done.stderr
    assert "docker://host.test/app: it is not an image reference" in done.stderr
    assert stored_files(tmp_path / "store") == digests(program.full)


def test_a_store_that_cannot_be_written_ends_the_run_with_the_cause(program, store, tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "v1").write_text("in the way")

    assert upload(program.full, store=store, status=1).stderr.endswith(f"{store}: not a directory\n")


def test_finding_nothing_at_all_fails(store, tmp_path):
    assert "no executable or debug file" in upload(tmp_path, store=store, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "url", "message"),
    [
        ((), "symbols", "a store's URL is s3://BUCKET/PREFIX"),
        (("--option", "region"), "file:///unused", "KEY=VALUE"),
        (("--max-file-size", "big"), "file:///unused", "expected a size"),
        (("--platform", "arm64"), "file:///unused", "OS/ARCH"),
    ],
)
def test_a_mistake_on_the_command_line_exits_2(program, arguments, url, message):
    assert message in upload(program.full, *arguments, store=url, status=2).stderr
