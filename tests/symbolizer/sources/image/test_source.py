"""The `image` source, as the configuration makes it, against Debian's docker-registry."""

import asyncio
import io
import json
import os
import shutil
import ssl
import threading
import zipfile

import pytest

from examples.registry import digest_of
from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.symbols import ConfiguredSources, open_pool
from symbolizer.executables import ExecutableId
from symbolizer.index.resolve import resolve
from symbolizer.reasons import Reason
from symbolizer.sources.hints import Hints
from tests.pipeline.otlp.harness import Authority
from tests.support.pools import eventually
from tests.support.registry import AUTH, layer
from tests.support.tools import cli
from tests.support.uploads import WITH_INLINES, Program, digests, htlhash, look_up, names_in, run, stored_files


@pytest.fixture
def front(fronts):
    return fronts()


@pytest.fixture
def stage(tmp_path, front):
    """Opens a pool whose last source is the front's images."""

    def stage(*first, cache="cache", is_stage=False, **image):
        sources = [*first, {"image": {"registries": [front.host]} | image}]
        config = SymbolizerConfig(sources=sources, cache={"directory": tmp_path / cache})
        return open_pool(config, configured=ConfiguredSources(is_stage))

    return stage


@pytest.fixture
def push(registry, front, request):
    """Pushes to a repository of this test's own, and returns the image's name."""
    repository = f"team/{abs(hash(request.node.nodeid))}"

    def push(*layers, tag="1", pinned=True):
        digest = registry.push(repository, tag, *layers)["digest"]
        return f"{front.host}/{repository}{f'@{digest}' if pinned else f':{tag}'}"

    return push


def ids_of(program):
    return ExecutableId(program.gnu)


async def names(pool, program, *images, ids=None, **hints):
    ids = ids or ids_of(program)
    pool.finder.hint({ids: Hints(images=images, **hints)})
    async with pool.lease([ids], None) as answers:
        if isinstance(answers[ids], Reason):
            return answers[ids]
        return [frame.name for frame in resolve([answers[ids]], [program.address]).frames()[0]]


async def until_named(pool, program, *images):
    async def is_named():
        return await names(pool, program, *images) == WITH_INLINES

    await eventually(is_named)


async def test_only_listed_registries_and_whole_path_components_are_asked(stage, front, fronts, program):
    unlisted = fronts()
    images = [f"{unlisted.host}/team/app:1", f"{front.host}/teammate/app:1", f"{front.host}/team/../x:1", "nginx", "é"]
    images += [f"{front.host}@{unlisted.host}/team/app:1", f"{unlisted.host}/{front.host}/team/app:1"]
    async with stage(registries=[f"{front.host}/team"]) as pool:
        assert await names(pool, program, *images) is Reason.NOT_FOUND
        assert front.requests == unlisted.requests == []

        await until_named(pool, program, *images, f"{front.host}/team/app:1")
        assert unlisted.requests == []


def test_a_bare_name_is_docker_hubs():
    config = SymbolizerConfig(
        sources=[{"image": {"registries": [name]}} for name in ("index.docker.io/library", "a.test")]
    )
    hub, other = ConfiguredSources().update(config.sources)

    assert hub.may_ask(Hints(images=("nginx",)))
    assert not hub.may_ask(Hints(images=("grafana/loki:3",)))
    assert not other.may_ask(Hints(images=("nginx", "team/app:1")))


@pytest.mark.parametrize("hints", [{"is_kernel": True}, {"file_names": ("linux-vdso.1.so",)}])
async def test_what_belongs_to_the_host_pulls_nothing(stage, front, program, hints):
    async with stage() as pool:
        assert await names(pool, program, f"{front.host}/team/app:1", **hints) is Reason.NOT_FOUND
    assert front.requests == []


async def test_a_layer_is_pulled_once_for_all_executables_images_and_processes(
    stage, push, front, program, other_program
):
    base = layer(program.full, other=other_program.full.read_bytes())
    images = [push(base, layer(note=tag.encode()), tag=tag) for tag in "ab"]
    async with stage() as one, stage() as two:
        asked = [(pool, each) for pool in (one, two) for each in (program, other_program)]
        answers = await asyncio.gather(*(names(*pair, images[at % 2]) for at, pair in enumerate(asked)))

    assert answers == [WITH_INLINES] * 4
    assert (front.pulls(base), front.pulls()) == (1, 3)


async def test_after_a_restart_a_known_layer_costs_no_request(stage, push, front, program, other_program):
    image = push(layer(note=b"a base that nobody needs"), layer(program.full, other=other_program.full.read_bytes()))
    async with stage() as pool:
        assert await names(pool, program, image) == WITH_INLINES
    assert front.pulls() == 1
    front.requests.clear()

    async with stage() as pool:
        assert await names(pool, other_program, image) == WITH_INLINES
    assert front.requests == []


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 100)], ids=["evicted", "damaged"])
async def test_a_file_that_is_lost_from_the_cache_is_pulled_again(
    stage, push, front, program, other_program, tmp_path, harm
):
    image = push(layer(program.full, other=other_program.full.read_bytes()))
    async with stage() as pool:
        await names(pool, program, image)
        harm(next((tmp_path / "cache" / "images").rglob(digests(other_program.full).pop())))

        assert await names(pool, other_program, image) == WITH_INLINES
    assert front.pulls() == 2


async def test_a_file_from_an_image_leads_to_its_debug_file_elsewhere(stage, push, program, tmp_path):
    (tmp_path / "debug").mkdir()
    shutil.copy(program.debug, tmp_path / "debug")
    async with stage({"directory": {"path": tmp_path / "debug"}}) as pool:
        by_hash = ExecutableId(htlhash=program.htlhash)
        assert await names(pool, program, push(layer(program.stripped)), ids=by_hash) == WITH_INLINES


async def test_split_dwarf_and_libraries_in_jars_are_found(stage, push, tmp_path):
    split, jar = Program(tmp_path / "split", "-gsplit-dwarf"), io.BytesIO()
    with zipfile.ZipFile(jar, "w") as archive:
        archive.write(split.full, "native/app")
    async with stage() as pool:
        image = push(layer(*(tmp_path / "split").glob("*.dwo")), layer(app=jar.getvalue()))
        assert await names(pool, split, image) == WITH_INLINES


async def test_a_program_without_a_build_id_is_joined_to_its_debug_file(stage, push, tmp_path):
    bare = Program(tmp_path / "bare", "-Wl,--build-id=none")
    run("objcopy", f"--add-gnu-debuglink={bare.debug}", bare.stripped)
    async with stage() as pool:
        image = push(layer(bare.debug), layer(bare.stripped))
        assert await names(pool, bare, image, ids=ExecutableId(htlhash=htlhash(bare.stripped))) == WITH_INLINES


async def test_each_platform_is_tried_and_the_one_that_fitted_goes_first(
    stage, registry, front, program, other_program
):
    unneeded = layer(note=b"for amd64")
    amd64 = registry.push("team/second", "amd64", unneeded)
    s390x = registry.push("team/second", "s390x", layer(program.full), architecture="s390x")
    registry.push_index("team/second", "1", amd64, s390x)
    async with stage(platforms=["linux/amd64", "linux/s390x"]) as pool:
        assert await names(pool, other_program, f"{front.host}/team/app:1") == WITH_INLINES
        assert await names(pool, program, f"{front.host}/team/second:1") == WITH_INLINES
    assert front.pulls(unneeded) == 0


async def test_a_tag_that_moved_serves_its_old_and_its_new_programs(
    stage, push, front, program, other_program, tmp_path
):
    third = Program(tmp_path / "third", "-DFACTOR=5")
    image = push(layer(program.full, third=third.full.read_bytes()), pinned=False)
    async with stage() as pool:
        assert await names(pool, program, image) == WITH_INLINES
        push(layer(other_program.full))

        assert await names(pool, other_program, image) == WITH_INLINES
        assert await names(pool, third, image) == WITH_INLINES
    assert front.pulls() == 2


async def test_a_wrong_hint_is_a_miss_that_says_why(stage, push, front, program, other_program):
    async with stage() as pool:
        assert await names(pool, program, push(layer(other_program.full))) is Reason.NOT_FOUND
        assert await names(pool, program, f"{front.host}/team/app:2", ids=ExecutableId("aa")) is Reason.NOT_FOUND
        assert "has no such image" in pool.explain(ExecutableId("aa")).detail


async def test_a_pull_is_pending_and_holds_up_neither_other_lookups_nor_closing(
    stage, push, front, program, other_program
):
    known = push(layer(other_program.full), tag="known")
    images = {ExecutableId(f"{at:040x}"): push(layer(note=b"%d" % at), tag=str(at)) for at in range(10)}
    async with stage() as pool:
        await names(pool, program, known)
        gate = front.hold_back_layers()
        pool.finder.hint({ids: Hints(images=(image,)) for ids, image in images.items()})
        await pool.finder.start_deferring(300)
        pool.finder.pending(images)
        await eventually(lambda: front.pulls() >= 3)

        assert await names(pool, other_program, known) == WITH_INLINES
        assert pool.finder.pending(images) == list(images)
    gate.set()


async def test_a_pull_that_takes_too_long_is_tried_again(stage, push, front, program):
    image, gate = push(layer(program.full)), front.hold_back_layers()
    async with stage(timeout="3s") as pool:
        assert await names(pool, program, image) is Reason.SOURCE_UNAVAILABLE
        assert "within the timeout of 3 s" in pool.explain(ids_of(program)).detail
        gate.set()
        await until_named(pool, program, image)


async def test_failing_images_do_not_shut_the_source(stage, front, program):
    front.intercept = lambda request: "/secret/" in request.path and (400, b"", {})
    async with stage() as pool:
        for at in range(8):
            reason = await names(pool, program, f"{front.host}/secret/{at}:1", ids=ExecutableId(f"{at:040x}"))
            assert reason is Reason.SOURCE_UNAVAILABLE
        assert await names(pool, program, f"{front.host}/team/app:1") == WITH_INLINES


async def test_a_renewed_pull_secret_is_used_without_a_restart(stage, registry, program, tmp_path):
    secret, image = tmp_path / ".dockerconfigjson", f"{registry.host}/team/app:1"
    secret.write_text(json.dumps({"auths": {registry.host: {"username": "ci", "password": "expired"}}}))
    async with stage(registries=[registry.host], credentials_file=secret) as pool:
        assert await names(pool, program, image) is Reason.NOT_FOUND
        status = pool.explain(ids_of(program))
        assert "refused our credentials" in status.detail and "expired" not in str(status)

        secret.write_text(json.dumps({"auths": {registry.host: {"auth": AUTH}}}))
        await until_named(pool, program, image)


async def test_a_registry_with_a_private_authority_is_trusted_only_with_its_certificate(
    stage, fronts, program, tmp_path
):
    authority, tls = Authority(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authority.cert_file, authority.key_file)
    host = fronts(tls=tls).host
    async with stage(registries=[host]) as pool:
        assert await names(pool, program, f"{host}/team/app:1") is Reason.SOURCE_UNAVAILABLE
        assert "set tls.ca_file" in pool.explain(ids_of(program)).detail
    async with stage(registries=[host], tls={"ca_file": authority.ca_file}) as pool:
        assert await names(pool, program, f"{host}/team/app:1") == WITH_INLINES


async def test_a_layer_that_is_not_what_its_digest_says_gives_no_name(stage, push, front, program):
    genuine = layer(program.full)
    image = push(genuine)
    front.intercept = lambda request: (
        digest_of(genuine) in request.path and (200, genuine[:4] + b"time" + genuine[8:], {})
    )
    async with stage() as pool:
        assert await names(pool, program, image) is Reason.SOURCE_UNAVAILABLE
        assert "does not match its digest" in pool.explain(ids_of(program)).detail


async def test_limits_leave_out_what_is_too_large_until_they_are_raised(
    stage, push, front, program, other_program, monkeypatch
):
    image = push(layer(large=program.full.read_bytes() + bytes(1 << 20), small=other_program.full.read_bytes()))
    async with stage(max_layer_bytes=100) as pool:
        assert await names(pool, program, image) is Reason.TOO_LARGE
        assert "max_layer_bytes" in pool.explain(ids_of(program)).detail and front.pulls() == 0
    with monkeypatch.context() as patch:
        patch.setattr("symbolizer.sources.archives.pulling.MOST_FILES_IN_AN_ARCHIVE", 1)
        async with stage(cache="other") as pool:
            assert await names(pool, other_program, image) is Reason.TOO_LARGE
    async with stage(max_disk_bytes="1MiB") as pool:
        assert await names(pool, program, image) is Reason.TOO_LARGE
        assert "max_disk_bytes" in pool.explain(ids_of(program)).detail
        assert await names(pool, other_program, image) == WITH_INLINES
    async with stage() as pool:
        assert await names(pool, program, image) == WITH_INLINES


async def test_pulled_files_stay_within_max_disk_bytes(stage, push, program, tmp_path):
    for at in range(4):
        async with stage(max_disk_bytes="1MiB") as pool:
            image = push(layer(large=program.full.read_bytes() + bytes([at]) * 200_000), tag=str(at))
            await names(pool, program, image, ids=ExecutableId(f"{at:040x}"))

    kept = [path.stat().st_size for path in (tmp_path / "cache" / "images").rglob("*") if path.is_file()]
    assert 200_000 < sum(kept) <= 1 << 19


async def test_copies_in_a_store_spare_other_replicas_the_pull(stage, push, front, program, other_program, tmp_path):
    (store := tmp_path / "store").mkdir()
    image, copy_to = push(layer(program.stripped, program.debug, other_program.full)), {"url": store.as_uri()}
    async with stage(copy_to=copy_to) as pool:
        await names(pool, program, image)
    assert stored_files(store) == digests(program.stripped, program.debug, other_program.full)
    assert await names_in(store.as_uri(), program) == WITH_INLINES

    async with stage(cache="second", copy_to=copy_to) as pool:
        assert await names(pool, other_program, image) == WITH_INLINES
    assert front.pulls() == 1


@pytest.mark.parametrize("is_stage", [True, False])
async def test_a_stage_marks_the_copies_that_it_uses(stage, push, program, other_program, tmp_path, is_stage):
    (store := tmp_path / "store").mkdir()
    image, copy_to = push(layer(program.full, other_program.debug)), {"url": store.as_uri()}
    async with stage(copy_to=copy_to) as pool:
        await names(pool, program, image, ids=(ids := ExecutableId(program.gnu, "", htlhash(program.full))))
    shutil.rmtree(store / "seen", ignore_errors=True)

    async with stage(copy_to=copy_to, is_stage=is_stage) as pool:
        await names(pool, program, image, ids=ids)
    marked = {path.name for path in store.glob("seen/*") if len(path.name) == 64}
    assert marked == (digests(program.full) if is_stage else set())


async def test_a_store_that_is_down_costs_no_name(stage, push, program, tmp_path):
    async with stage(copy_to={"url": (tmp_path / "unmounted").as_uri()}) as pool:
        assert await names(pool, program, push(layer(program.full))) == WITH_INLINES


@pytest.fixture
def impostor(program, tmp_path):
    """Another program, with other names, that was given the first one's build id."""
    return Program(tmp_path / "impostor", f"-Wl,--build-id=0x{program.gnu}", "-Dgross=stolen")


@pytest.mark.parametrize("file", ["debug", "full"])
async def test_an_image_without_the_file_that_ran_names_nothing(stage, push, program, impostor, tmp_path, file):
    (store := tmp_path / "store").mkdir()
    ids, wrong = ExecutableId(program.gnu, "", program.htlhash), push(layer(getattr(impostor, file)), tag="wrong")
    async with stage(copy_to={"url": store.as_uri()}) as pool:
        assert await names(pool, program, wrong, ids=ids) is Reason.NOT_FOUND
        assert "not the file that ran" in pool.explain(ids).detail
    assert not list(store.glob("v1/ids/*/*/*"))

    async with stage() as pool:
        right = push(layer(program.debug), layer(program.stripped), tag="right")
        assert await names(pool, program, wrong, right, ids=ids) == WITH_INLINES


@pytest.mark.parametrize("has_htlhash", [True, False])
async def test_a_copy_from_one_image_never_names_the_program_of_another(
    stage, push, program, impostor, tmp_path, has_htlhash
):
    (store := tmp_path / "store").mkdir()
    copy_to, forged = {"url": store.as_uri()}, tmp_path / "forged"
    run(
        "objcopy",
        "--strip-debug",
        "--redefine-sym",
        "gross=stolen",
        "--redefine-sym",
        "main=taken",
        program.full,
        forged,
    )
    forged = forged if has_htlhash else impostor.full
    theirs, ours = push(layer(forged), tag="theirs"), push(layer(program.stripped), tag="ours")
    async with stage(copy_to=copy_to) as pool:
        assert await names(pool, program, theirs, ids=ExecutableId(program.gnu, "", htlhash(forged))) != WITH_INLINES

    ids = ExecutableId(program.gnu, "", program.htlhash)
    if not has_htlhash:
        ids, ours = ids_of(program), push(layer(program.full), tag="whole")
    for replica in "first", "second":  # the first one publishes the victim's own file
        async with stage({"store": copy_to}, cache=replica, copy_to=copy_to) as pool:
            assert await names(pool, program, ours, ids=ids) in (
                [[], Reason.NOT_FOUND] if has_htlhash else [WITH_INLINES]
            )


async def test_a_copy_of_a_debug_file_names_the_program_beside_which_it_lay(stage, push, program, tmp_path):
    (store := tmp_path / "store").mkdir()
    ids = ExecutableId(program.gnu, "", program.htlhash)
    async with stage(copy_to={"url": store.as_uri()}) as pool:
        await names(pool, program, push(layer(program.stripped, program.debug)), ids=ids)
    assert (await look_up(store.as_uri(), ids, program.address))[0] == WITH_INLINES

    removed = await asyncio.to_thread(cli, "store", "remove", program.gnu, "--yes", "--store", store.as_uri())
    assert (removed.returncode, list(store.glob("v1/ids/*/*/*"))) == (0, []), removed.stderr


async def test_only_the_files_that_a_profile_took_are_published(stage, push, front, program, other_program, tmp_path):
    (store := tmp_path / "store").mkdir()
    image = push(layer(program.stripped, program.debug, other=other_program.debug.read_bytes()))
    async with stage(copy_to={"url": store.as_uri()}) as pool:
        assert await names(pool, program, image, ids=ExecutableId(program.gnu, "", program.htlhash)) == WITH_INLINES

    assert await names_in(store.as_uri(), program) == WITH_INLINES
    assert (await look_up(store.as_uri(), ids_of(other_program), other_program.address))[0] is Reason.NOT_FOUND

    front.requests.clear()
    uploaded = await asyncio.to_thread(cli, "upload", image, "--store", store.as_uri())
    assert (uploaded.returncode, front.requests) == (0, []), uploaded.stderr
    assert await names_in(store.as_uri(), other_program) == WITH_INLINES


@pytest.mark.parametrize("is_in_a_directory", [False, True])
async def test_a_dwp_below_its_program_is_used_wherever_the_program_was_found(stage, push, tmp_path, is_in_a_directory):
    split = Program(tmp_path / "split", "-gsplit-dwarf", "-gdwarf-4")
    run("dwp", "-e", "full", "-o", "full.dwp", cwd=tmp_path / "split")
    (tmp_path / "symbols").mkdir()
    if is_in_a_directory:
        shutil.copy(split.full, tmp_path / "symbols")
    image = push(layer(tmp_path / "split" / "full.dwp"), layer(split.full))
    async with stage({"directory": {"path": tmp_path / "symbols"}}) as pool:
        assert await names(pool, split, image, ids=ExecutableId(split.gnu, "", htlhash(split.full))) == WITH_INLINES


@pytest.mark.parametrize("refused", ["/manifests/", "/blobs/"])
async def test_a_refusal_is_a_miss(stage, push, front, program, refused):
    image = push(layer(program.full))
    front.intercept = lambda request: refused in request.path and (403, b"", {})
    async with stage() as pool:
        assert await names(pool, program, image) is Reason.NOT_FOUND
        assert "wants credentials" in pool.explain(ids_of(program)).detail


async def test_a_digest_is_tried_under_each_of_its_names(stage, push, front, program):
    front.intercept = lambda request: "/elsewhere/" in request.path and (403, b"", {})
    image = push(layer(program.full))
    others = [f"{front.host}/elsewhere/{at}@{image.partition('@')[2]}" for at in range(5)]
    async with stage() as pool:
        assert await names(pool, program, *others, image) == WITH_INLINES


async def test_a_tag_is_looked_up_once_in_a_while_and_a_move_is_still_noticed(stage, push, front, program):
    image = push(layer(note=b"no library"), pinned=False)
    async with stage() as pool:
        for at in range(40):
            assert await names(pool, program, image, ids=ExecutableId(f"{at:040x}")) is Reason.NOT_FOUND
        assert len(front.requests) < 10

        push(layer(program.full))
        await until_named(pool, program, image)


async def test_slow_layers_do_not_stop_other_pulls(stage, push, front, program):
    slow, gate = [layer(note=b"slow %d" % at) for at in range(3)], threading.Event()
    held = tuple(map(digest_of, slow))
    front.intercept = lambda request: request.path.endswith(held) and not gate.wait(120) and (503, b"", {})
    hints = {ExecutableId(f"{at:040x}"): Hints(images=(push(blob, tag=str(at)),)) for at, blob in enumerate(slow)}
    async with stage() as pool:
        pool.finder.hint(hints)
        await eventually(lambda: front.pulls() >= 2)

        assert await asyncio.wait_for(names(pool, program, push(layer(program.full))), 60) == WITH_INLINES
    gate.set()
