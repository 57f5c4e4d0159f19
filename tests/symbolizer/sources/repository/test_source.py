"""The `apt` and `rpm` sources, as the configuration makes them."""

import asyncio
import json
import shutil
import ssl
import threading

import pytest
import trustme

from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.symbols import open_pool
from symbolizer.executables import ExecutableId
from symbolizer.index.resolve import resolve
from symbolizer.reasons import Reason
from symbolizer.sources.hints import Hints
from tests.support.batches import Builder, frames_of
from tests.support.pools import eventually
from tests.support.tools import cli, need
from tests.support.uploads import SOURCE, WITH_INLINES, Program, names_in, run
from tests.symbolizer.sources.repository.repositories import Apt, Rpm, served

pytestmark = pytest.mark.usefixtures("quick_sources")
only_apt, only_rpm = (pytest.mark.parametrize("repository", [kind], indirect=True) for kind in (Apt, Rpm))


@pytest.fixture(params=[Apt, Rpm])
def repository(request, tmp_path):
    return request.param(tmp_path)


@pytest.fixture
def server(repository):
    with served(repository.root) as server:
        yield server


@pytest.fixture
def stage(repository, server, tmp_path):
    def stage(*first, cache="cache", missing="5m", **keys):
        ((kind, section),) = repository.section(server.url).items()
        retry_after = {"missing": missing, "failed": "200ms"}
        sources = [*first, {kind: section | keys}]
        return open_pool(
            SymbolizerConfig(sources=sources, cache={"directory": tmp_path / cache}, retry_after=retry_after)
        )

    return stage


@pytest.fixture
def package(repository, program):
    built = repository.add("app", [program.gnu], program.debug)
    repository.publish()
    return built


def ids_of(program):
    return ExecutableId(program.gnu)


async def names(pool, program, ids=None):
    ids = ids or ids_of(program)
    async with pool.lease([ids], None) as answers:
        if isinstance(answers[ids], Reason):
            return answers[ids]
        return [frame.name for frame in resolve([answers[ids]], [program.address]).frames()[0]]


async def until_named(pool, program):
    async def is_named():
        return await names(pool, program) == WITH_INLINES

    await eventually(is_named)


async def test_a_package_is_fetched_once_and_no_request_carries_an_id(
    stage, repository, server, program, other_program, tmp_path
):
    third = Program(tmp_path / "third", "-DFACTOR=5")
    programs = program, other_program, third
    repository.add("app", [each.gnu for each in programs], *(each.debug for each in programs))
    repository.add("unneeded", ["ab" * 20], program.stripped)
    repository.publish()
    async with stage() as pool:
        assert await asyncio.gather(names(pool, program), names(pool, other_program)) == [WITH_INLINES] * 2
    assert server.statuses(repository.suffix) == [200]
    assert not any(each.gnu in f"{one.path} {one.headers}" for each in programs for one in server.requests)

    server.requests.clear()
    async with stage() as pool:
        assert await names(pool, third) == WITH_INLINES
    assert server.requests == []


@pytest.mark.parametrize(
    ("repository", "options"),
    [
        (Apt, {"compression": "gz"}),
        (Apt, {"compression": ""}),
        (Rpm, {"compression": "xz", "options": ["--checksum=sha512"]}),
    ],
    indirect=["repository"],
)
async def test_other_compressions_and_checksums(stage, repository, program, options):
    repository.add("app", [program.gnu.upper()], program.debug)
    repository.publish(**options)
    async with stage() as pool:
        assert await names(pool, program) == WITH_INLINES


@only_rpm
async def test_the_debuginfo_package_that_rpmbuild_makes_by_itself(stage, repository, program, tmp_path):
    (tmp_path / "app.c").write_text(SOURCE)
    header = "Name: app\nVersion: 1\nRelease: 1\nSummary: x\nLicense: MIT\n%description\nx\n%debug_package\n"
    steps = f"%prep\n%setup -cT\n%install\ninstall -D {program.full} %buildroot/usr/bin/app\n%files\n/usr/bin/app\n"
    need("find-debuginfo")
    repository.build("%undefine _unique_build_ids\n" + header + steps, "_no_recompute_build_ids 1")
    repository.publish()
    async with stage() as pool:
        assert await names(pool, program) == WITH_INLINES


async def test_misses_cost_few_requests_and_those_are_conditional(stage, repository, server, package, program):
    for _ in range(2):
        async with stage() as pool:
            for at in range(15):
                assert await names(pool, program, ExecutableId(f"{at:040x}")) is Reason.NOT_FOUND

    first, *later = server.statuses(f"/{repository.start.name}")
    assert (first, set(later)) == (200, {304}) and len(later) < 12
    assert server.statuses(repository.index.name) == [200]
    assert server.statuses(repository.suffix) == []


@only_apt
async def test_a_package_that_comes_later_is_found(stage, repository, package, other_program):
    async with stage(missing="200ms") as pool:
        assert await names(pool, other_program) is Reason.NOT_FOUND
        repository.add("other", [other_program.gnu], other_program.debug)
        repository.publish()
        await until_named(pool, other_program)


@pytest.mark.parametrize(
    ("repository", "part", "harm"),
    [(Apt, "index", "changed"), (Apt, "package", "missing"), (Rpm, "index", "missing"), (Rpm, "package", "changed")],
    indirect=["repository"],
)
async def test_a_mirror_in_mid_update_is_a_passing_failure(stage, repository, package, program, part, harm):
    file = package if part == "package" else repository.index
    sound = file.read_bytes()
    file.unlink() if harm == "missing" else file.write_bytes(sound[:4] + bytes([sound[4] ^ 1]) + sound[5:])
    async with stage() as pool:
        assert await names(pool, program) is Reason.SOURCE_UNAVAILABLE
        assert ("it has no" if harm == "missing" else "does not match its digest") in pool.explain(
            ids_of(program)
        ).detail
        file.write_bytes(sound)
        await until_named(pool, program)


@only_apt
async def test_an_old_index_serves_while_the_new_one_cannot_be_had(stage, repository, package, program, other_program):
    async with stage() as pool:
        await names(pool, other_program)
    repository.add("other", [other_program.gnu], other_program.debug)
    repository.publish()
    repository.index.unlink()
    async with stage() as pool:
        assert await names(pool, other_program) is Reason.SOURCE_UNAVAILABLE
        assert await names(pool, program) == WITH_INLINES


@only_apt
async def test_a_package_that_was_dropped_is_a_miss(stage, repository, package, program, other_program):
    async with stage() as pool:
        await names(pool, other_program)
    package.unlink()
    repository.publish()
    async with stage() as pool:
        assert await names(pool, program) is Reason.NOT_FOUND


@only_apt
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"SQLite format 3\0junk")])
async def test_a_table_that_is_lost_is_made_again(stage, package, program, other_program, tmp_path, harm):
    async with stage() as pool:
        await names(pool, other_program)
        (table,) = (path for path in tmp_path.glob("cache/catalogs/*") if path.read_bytes().startswith(b"SQLite"))
        harm(table)
        assert await names(pool, program) == WITH_INLINES


@only_apt
async def test_an_unlisted_dwz_file_is_found_wherever_its_debug_file_came_from(stage, repository, tmp_path):
    one, two = Program(tmp_path / "one", "-gdwarf-4"), Program(tmp_path / "two", "-gdwarf-4", "-DFACTOR=5")
    run("dwz", "-m", tmp_path / "common", "-M", "/nowhere/common", one.debug, two.debug)
    repository.add("app", [one.gnu], one.debug, two.debug, tmp_path / "common")
    repository.publish()
    (tmp_path / "symbols").mkdir()
    shutil.copy(one.debug, tmp_path / "symbols")
    for cache, first in (("a", []), ("b", [{"directory": {"path": tmp_path / "symbols"}}])):
        async with stage(*first, cache=cache) as pool:
            assert [await names(pool, one), await names(pool, two)] == [WITH_INLINES] * 2
            assert "dwz" not in pool.explain(ids_of(one)).detail


@only_apt
async def test_an_architecture_that_is_not_mirrored_is_an_error_only_when_it_is_named(
    stage, repository, server, package, program, other_program
):
    repository.publish(architectures=["amd64", "arm64", "s390x"])
    shutil.rmtree(next(repository.root.rglob("binary-arm64")))
    async with stage() as pool:
        assert await names(pool, other_program) is Reason.NOT_FOUND
    assert not any("s390x" in request.path for request in server.requests)
    for keys, said in (({"architectures": ["arm64"]}, "has no dists"), ({"components": ["mian"]}, "only main")):
        async with stage(**keys) as pool:
            assert await names(pool, program) is Reason.SOURCE_UNAVAILABLE
            assert said in pool.explain(ids_of(program)).detail


@only_apt
async def test_a_signed_release_and_indexes_by_hash(stage, repository, package, program):
    repository.publish(
        options=["-o", "APT::FTPArchive::DoByHash=true", "-o", "APT::FTPArchive::Release::Acquire-By-Hash=yes"]
    )
    signed = f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{repository.start.read_text()}"
    repository.start.with_name("InRelease").write_text(f"{signed}-----BEGIN PGP SIGNATURE-----\n\nAAAA\n")
    repository.start.unlink()
    repository.index.write_bytes(b"already the next version")
    async with stage() as pool:
        assert await names(pool, program) == WITH_INLINES


@only_apt
async def test_a_flat_repository(stage, repository, package, program):
    shutil.rmtree(repository.root / "dists")
    (repository.root / "Packages").write_text(run("apt-ftparchive", "packages", ".", cwd=repository.root))
    (repository.root / "Release").write_text(run("apt-ftparchive", "release", repository.root))
    async with stage(suites=["./"]) as pool:
        assert await names(pool, program) == WITH_INLINES


@only_apt
async def test_secrets_reach_only_their_own_server(stage, repository, server, package, program, other_program, caplog):
    caplog.set_level("INFO")
    with served(repository.root) as other:
        server.intercept = lambda request: (302, {"Location": other.url + request.path.removeprefix("/hunter2")})
        url = f"{server.url.replace('//', '//me:hunter3@')}/hunter2/?key=hunter4"
        async with stage(url=url, headers={"X-Token": "hunter5"}) as pool:
            assert await names(pool, program) == WITH_INLINES
            assert "hunter" not in f"{pool.explain(ids_of(program))} {pool.statistics()} {caplog.text}"
    assert all(
        one.headers["X-Token"] and one.headers["Authorization"] and "?key=" in one.path for one in server.requests
    )
    assert other.requests and not any(one.headers["X-Token"] or one.headers["Authorization"] for one in other.requests)


@only_apt
async def test_tls_is_checked_and_a_redirect_cannot_drop_it(stage, repository, server, package, program):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    trusted = {"ca_pem": authority.cert_pem.bytes().decode()}
    with served(repository.root, context) as secure:
        secure.intercept = lambda request: (302, {"Location": server.url + request.path})
        for tls, said in (({}, "certificate is not trusted"), (trusted, "without TLS")):
            async with stage(url=secure.url, tls=tls) as pool:
                assert await names(pool, program) is Reason.SOURCE_UNAVAILABLE
                assert said in pool.explain(ids_of(program)).detail
        secure.intercept = lambda request: None
        async with stage(url=secure.url, tls=trusted) as pool:
            assert await names(pool, program) == WITH_INLINES


@only_apt
def test_replay_takes_the_source_from_its_configuration(repository, server, package, program, tmp_path):
    batch = Builder()
    batch.process([batch.location(batch.mapping(gnu=program.gnu), program.address)], {})
    (tmp_path / "in.pb").write_bytes(batch.bytes())
    (tmp_path / "stage.yaml").write_text(json.dumps({"symbolizer": {"sources": [repository.section(server.url)]}}))

    done = cli("replay", tmp_path / "in.pb", "--config", tmp_path / "stage.yaml", "--output", tmp_path / "out")

    assert done.returncode == 0, done.stderr
    assert [frame.name for frame in frames_of((tmp_path / "out").read_bytes()[4:])[1]] == WITH_INLINES


@only_apt
async def test_match_keeps_the_source_from_other_executables(stage, server, package, program):
    async with stage(match={"file_names": ["libc.so*"]}) as pool:
        pool.finder.hint({ids_of(program): Hints(file_names=("app",))})
        assert await names(pool, program) is Reason.NOT_FOUND
    assert server.requests == []


@only_rpm
async def test_copy_to_publishes_every_file_and_spares_other_replicas(
    stage, repository, server, program, other_program, tmp_path
):
    (store := tmp_path / "store").mkdir()
    repository.add("app", [program.gnu], program.debug, other_program.debug)
    repository.publish()
    for cache in ("first", "second"):
        async with stage(cache=cache, copy_to={"url": store.as_uri()}) as pool:
            assert await names(pool, program) == WITH_INLINES
    assert server.statuses(repository.suffix) == [200]
    assert await names_in(store.as_uri(), other_program) == WITH_INLINES


@only_apt
async def test_an_executable_is_pending_while_its_package_is_fetched(stage, server, package, program):
    gate = threading.Event()
    server.intercept = lambda request: request.path.endswith(".deb") and not gate.wait(120) and (503, {})
    async with stage() as pool:
        await pool.finder.start_deferring(0.01)
        await eventually(lambda: pool.finder.pending([ids_of(program)]) and server.statuses(".deb"))
        await asyncio.sleep(0.05)
        assert pool.finder.pending([ids_of(program)])
        gate.set()
        await until_named(pool, program)


@only_apt
async def test_a_package_over_the_limit_is_not_fetched(stage, server, package, program):
    async with stage(max_disk_bytes=1000) as pool:
        assert await names(pool, program) is Reason.TOO_LARGE
        assert "max_disk_bytes" in pool.explain(ids_of(program)).detail
    assert server.statuses(".deb") == []
