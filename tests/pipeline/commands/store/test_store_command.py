"""`store list`, `show`, `remove` and `prune`."""

import json
import shutil
import time

import pytest

from tests.pipeline.commands.upload.in_process import command, upload
from tests.support.batches import Builder
from tests.support.stores import age
from tests.support.tools import cli
from tests.support.uploads import Program, digests, run, stored_files


def store_command(*arguments, store):
    return command("store", *arguments, store=store).stdout


def refusal(*arguments, store, status=1):
    return command("store", *arguments, store=store, status=status).stderr


def listed(*arguments, store):
    return {file["sha256"] for file in json.loads(store_command(*arguments, "--json", store=store))["files"]}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two programs that share a dwz file and one with split DWARF, all uploaded 100 days ago."""
    root = tmp_path_factory.mktemp("fleet")
    first, second = Program(root / "first"), Program(root / "second", "-DFACTOR=5")
    split = Program(root / "split", "-gsplit-dwarf", "-gdwarf-4")
    run("dwz", "-m", root / "common", first.debug, second.debug)
    files = {"first": first.stripped, "first.debug": first.debug, "second.debug": second.debug, "dwz": root / "common"}
    files |= {"split": split.full, "dwo": next((root / "split").glob("*.dwo"))}
    upload(*files.values(), store=(root / "store").as_uri())
    age(100, root / "store")
    return root / "store", files, first


@pytest.fixture
def files(fleet, tmp_path):
    shutil.copytree(fleet[0], tmp_path / "store")
    return fleet[1]


def test_list_gives_ids_names_offers_sizes_and_times(fleet, files, store):
    lines = [" ".join(line.split()) for line in store_command("list", store=store).splitlines()]

    digest, size = digests(files["first"]).pop(), files["first"].stat().st_size
    day = time.strftime("%Y-%m-%d", time.gmtime((fleet[0] / "v1" / "files" / digest).stat().st_mtime))
    (line,) = (line for line in lines if line.endswith(" app"))
    assert line.startswith(f"{fleet[2].gnu} {digest[:12]} nothing {size / 1000:.1f} kB {day}T")
    assert listed("list", store=store) == digests(*files.values())


def test_show_takes_any_id_or_a_digest_and_names_the_partners(fleet, files, store):
    (digest,) = digests(files["first"])

    assert listed("show", fleet[2].gnu.upper(), store=store) == digests(files["first"], files["first.debug"])
    for name in fleet[2].htlhash, digest, f"sha256:{digest}", digest[:12]:
        assert listed("show", name, store=store) == {digest}
    assert "app.debug" in store_command("show", digest, store=store).partition("used together with")[2]
    for name in "", "..", digest[:4]:
        assert "no file in" in refusal("remove", name, store=store)


def test_remove_leaves_shared_files_and_asks_before_it_takes_one(fleet, files, store, tmp_path):
    gone = listed("remove", fleet[2].gnu, store=store)

    assert gone == digests(files["first"], files["first.debug"])
    for part in digests(files["dwz"], files["dwo"]):
        assert "part of the DWARF of 1 other file" in refusal("remove", part, store=store)
        gone |= listed("remove", part, "--yes", store=store)
    assert stored_files(tmp_path / "store") == digests(files["second.debug"], files["split"])
    assert not gone & {path.name for path in (tmp_path / "store" / "v1").rglob("*")}


def test_prune_keeps_what_was_uploaded_again_and_all_that_it_needs(files, store, tmp_path):
    assert listed("prune", "--without-marks", "--older-than", "101d", "--yes", store=store) == set()
    assert listed("prune", "--without-marks", "--older-than", "99d12h", store=store) == digests(*files.values())
    assert stored_files(tmp_path / "store") == digests(*files.values())

    upload(files["first"], files["split"], store=store)

    assert listed("prune", "--without-marks", "--older-than", "720h", "--yes", store=store) == digests(
        files["second.debug"]
    )
    assert stored_files(tmp_path / "store") == digests(*files.values()) - digests(files["second.debug"])


def test_a_file_with_a_damaged_record_is_listed_and_can_be_removed(fleet, files, store, tmp_path):
    (digest,) = digests(files["first"])
    for record in (tmp_path / "store").glob(f"v1/ids/*/*/{digest}"):
        record.write_text("{")

    assert "its record is lost or damaged" in store_command("list", store=store)
    assert listed("remove", fleet[2].htlhash, store=store) == {digest}
    assert not list((tmp_path / "store" / "v1").rglob(digest))


def test_mistakes_are_named_and_create_nothing(store, tmp_path):
    assert "such as 90d" in refusal("prune", "--older-than", "30", store=store, status=2)
    assert "there is no directory" in refusal("list", store=store)
    assert not (tmp_path / "store").exists()


def test_a_removed_file_names_nothing_in_a_warm_cache_until_it_is_uploaded_again(program, store, tmp_path):
    batch = Builder()
    batch.process([batch.location(batch.mapping(gnu=program.gnu, htlhash=program.htlhash), program.address)])
    (tmp_path / "in.otlp").write_bytes(batch.bytes())

    def replayed():
        arguments = "--store", store, "--cache-dir", tmp_path / "cache", "--format", "folded", "--output", "-"
        return cli("replay", tmp_path / "in.otlp", *arguments, check=True).stdout

    upload(program.stripped, program.debug, "--index", store=store)
    assert "total;gross" in replayed()
    store_command("remove", *digests(program.debug), store=store)
    assert "total" not in replayed()
    upload(program.debug, store=store)
    assert "total;gross" in replayed()
