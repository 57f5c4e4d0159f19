"""`upload` as a step of CI: --require, --dry-run, --json, and the report of what was skipped."""

import asyncio
import json
import re

import pytest

from symbolizer import ExecutableId, Pool, StoreSource, resolve
from tests.pipeline.commands.upload.in_process import command, upload
from tests.support.stores import TraceOfDwarf, age, as_the_first_release_wrote, records_of
from tests.support.uploads import WITH_INLINES, Program, digests, htlhash, names_in, run, stored_files, tar

LINES = "--require", "lines_and_inlines"


def test_a_stripped_binary_fails_until_its_partner_is_in_the_store(program, store, tmp_path):
    run("strip", "--strip-debug", program.full, "-o", tmp_path / "names")

    done = upload(program.stripped, "--require", "names", store=store, status=1)
    assert f"error: {program.stripped}: it offers nothing" in done.stderr
    assert stored_files(tmp_path / "store") == digests(program.stripped)

    upload(tmp_path / "names", "--require", "names", store=store)
    assert "it offers names only" in upload(program.stripped, *LINES, store=store, status=1).stderr
    upload(program.debug, store=store)
    upload(program.stripped, *LINES, store=store)


@pytest.fixture(scope="module")
def twice(tmp_path_factory):
    return TraceOfDwarf(tmp_path_factory.mktemp("twice"))


def test_a_trace_of_dwarf_does_not_pass_and_its_share_is_shown(twice, store):
    done = upload(twice.trace, *LINES, store=store, status=1)

    for text in done.stdout, done.stderr, command("store", "list", store=store).stdout:
        assert re.search(r"names only \(lines for \d% of its code\)", text)
    upload(twice.trace, "--require", "names", store=store)


def test_a_partner_that_the_first_release_recorded_is_measured(twice, store, tmp_path):
    upload(twice.trace, store=store)
    as_the_first_release_wrote(tmp_path / "store")
    assert "share not measured" in command("store", "list", store=store).stdout
    (shown,) = json.loads(command("store", "show", twice.gnu, "--json", store=store).stdout)["files"]
    assert shown["offers"] == "names" and 0 < shown["line_share"] < 0.1

    for flags in ["--dry-run"], []:
        assert "it offers names only" in upload(twice.stripped, *LINES, *flags, store=store, status=1).stderr

    records = records_of(tmp_path / "store", *digests(twice.trace))
    assert {(record["name"], record["offers"]) for record in records} == {("trace", "names")}


@pytest.mark.parametrize("both_are_old", [True, False])
async def test_a_stage_looks_past_a_record_of_the_first_release_that_claims_too_much(
    twice, store, tmp_path, both_are_old
):
    await asyncio.to_thread(upload, twice.trace, *[twice.whole] * both_are_old, store=store)
    as_the_first_release_wrote(tmp_path / "store")
    if not both_are_old:
        await asyncio.to_thread(upload, twice.whole, store=store)
    ids = ExecutableId(twice.gnu)

    async with Pool([StoreSource(store)], tmp_path / "cache") as pool, pool.lease([ids]) as handles:
        ((frame,),) = resolve([handles[ids]], [twice.address]).frames()

    assert (frame.name, frame.line) == ("work_0", 1)


def test_another_program_with_the_same_id_is_no_partner(store, tmp_path):
    first, second = (Program(tmp_path / n, "-Wl,--build-id=0x0123456789abcdef", f"-DFACTOR={n}") for n in ("3", "77"))

    done = upload(first.stripped, second.full, second.debug, *LINES, store=store, status=1)

    assert f"error: {first.stripped}: it offers nothing" in done.stderr


def test_a_partner_that_lacks_its_dwz_file_does_not_pass(store, tmp_path):
    first, second = Program(tmp_path / "first"), Program(tmp_path / "second", "-DFACTOR=5")
    run("dwz", "-m", tmp_path / "common", first.debug, second.debug)

    done = upload(first.stripped, first.debug, *LINES, store=store, status=1)

    assert f"error: {first.stripped}: its dwz file" in done.stderr
    upload(first.stripped, tmp_path / "common", *LINES, "--dry-run", store=store)


def test_a_dry_run_judges_with_what_is_given_and_what_is_stored_and_writes_nothing(program, store, tmp_path):
    upload(program.stripped, *LINES, "--dry-run", store=store, status=1)
    done = upload(program.stripped, program.debug, *LINES, "--dry-run", "--index", store=store)
    assert done.stdout.count("would upload") == 2
    assert not (tmp_path / "store").exists()

    upload(program.debug, store=store)
    before = sorted(tmp_path.rglob("*"))
    upload(program.stripped, *LINES, "--dry-run", store=store)
    assert "1 already there" in upload(program.debug, "--dry-run", store=store).stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_json_tells_of_files_skips_and_errors_and_so_does_the_summary(program, store, tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    contents = {f"{n}.txt": b"text" for n in range(30)} | {"a.7z": b"7z\xbc\xaf\x27\x1c", "src.tar": tar({"a": b"b"})}
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    (folder / "link").symlink_to(program.full)
    run("gcc", "-c", program.full.with_name("app.c"), "-o", folder / "app.o")

    done = upload(folder, program.stripped, program.debug, "./gone", *LINES, "--json", store=store, status=1)

    result = json.loads(done.stdout)
    assert result["files"][0] == {
        "file": str(program.stripped),
        "status": "uploaded",
        "sha256": digests(program.stripped).pop(),
        "size": program.stripped.stat().st_size,
        "role": "executable",
        "offers": "nothing",
        "gnu": program.gnu,
        "go": "",
        "htlhash": program.htlhash,
        "offers_with_partners": "lines_and_inlines",
        "line_share": 0.0,
        "line_share_with_partners": 1.0,
        "meets_requirement": True,
        "notes": ["joined to a file that offers lines and inlines"],
    }
    assert (result["ok"], [error["file"] for error in result["errors"]]) == (False, ["./gone"])
    named = {name for group in result["skipped"] for name in group["files"]}
    assert named == {str(folder / name) for name in ("a.7z", "src.tar", "link", "app.o")}
    assert "skipped 30 files (neither ELF nor an archive)\n" in done.stderr
    assert f"which must be unpacked first): {folder}/a.7z\n" in done.stderr


@pytest.mark.parametrize(("arguments", "message"), [((), "give a PATH"), (("x", "--pid", "5"), "needs --running")])
def test_a_mistake_on_the_command_line_exits_2(store, arguments, message):
    assert message in upload(*arguments, store=store, status=2).stderr


def test_files_without_a_build_id_are_partners_by_their_debuglink_and_prune_keeps_both(store, tmp_path):
    program = Program(tmp_path / "built", "-Wl,--build-id=none")
    run("objcopy", f"--add-gnu-debuglink={program.debug}", program.stripped)

    upload(program.stripped, *LINES, "--dry-run", store=store, status=1)
    upload(program.stripped, program.debug, *LINES, "--dry-run", store=store)
    assert "only a program whose .gnu_debuglink names it" in upload(program.debug, "--index", store=store).stdout
    upload(program.stripped, *LINES, store=store)
    program.htlhash = htlhash(program.stripped)
    assert asyncio.run(names_in(store, program)) == WITH_INLINES

    age(2, tmp_path / "store")
    upload(program.stripped, *LINES, store=store)
    command("store", "prune", "--older-than", "1d", "--yes", "--without-marks", store=store)
    assert stored_files(tmp_path / "store") == digests(program.stripped, program.debug)
