import asyncio
import gzip
import logging
import ssl
import time

import pytest
import trustme
from aiohttp import web

from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.symbols import open_pool
from symbolizer import DebuginfodSource, DirectorySource, ExecutableId, NoSymbols, Reason
from symbolizer.acquire import jobs
from symbolizer.acquire.circuit_breaker import FAILURES_THAT_OPEN_THE_BREAKER
from tests.support.debuginfod import answering, never_answering, serving
from tests.support.executables import bazel_program, c_program, go_program, place
from tests.support.pools import asking_until, built, eventually, frame_in, name_in, numbered, until_named

pytestmark = pytest.mark.usefixtures("quick_sources")


@pytest.fixture
async def server():
    async with serving() as fake:
        yield fake


@pytest.fixture
async def other():
    async with serving() as fake:
        yield fake


@pytest.fixture
def alpha():
    return c_program("alpha")


def configured(cache, **debuginfod):
    section = {"sources": [{"debuginfod": debuginfod}], "cache": {"directory": cache}}
    return open_pool(SymbolizerConfig.model_validate(section))


def downloads_left(cache):
    return [path for path in (cache / "scratch").rglob("*") if path.is_file() and path.name != "lock"]


async def test_a_thousand_batches_with_one_unknown_id_cause_one_request_for_each_path(server, other, cache, alpha):
    async with configured(cache, urls=[server.url, f"{other.url}/prefix/"]) as pool:
        for batch in range(1000):
            ids = alpha.ids._replace(htlhash=f"{batch % 3:032x}")
            assert await name_in(pool, alpha, ids, max_wait=90) == Reason.NOT_FOUND
        status, requests = pool.explain(ids), pool.statistics().source_requests
    paths = [f"/buildid/{alpha.ids.gnu}/{kind}" for kind in ("debuginfo", "executable")]
    assert [request.path for request in server.requests] == paths
    assert [request.path for request in other.requests] == [f"/prefix{path}" for path in paths]
    assert status.answers == {server.url: "not_found", f"{other.url}/[path-e7a2e8]": "not_found"}
    assert requests[server.url, "not_found"] == 1
    assert status.next_try == pytest.approx(time.time() + 300, abs=100)


async def test_a_full_file_ends_the_search_and_is_downloaded_once(new_pool, server, other, cache, alpha):
    server.add(alpha.ids.gnu, debuginfo=alpha.full)
    for _ in ("first start", "restart"):
        async with new_pool(DebuginfodSource(server.url), DebuginfodSource(other.url)) as pool:
            assert await asyncio.gather(*(name_in(pool, alpha) for _ in range(100))) == ["alpha"] * 100
            assert pool.explain(alpha.ids).next_try is None
            assert downloads_left(cache) == []
    assert (server.kinds, other.kinds) == (["debuginfo"], [])


async def test_a_weak_file_does_not_hide_a_full_one_in_the_next_source(new_pool, server, other, symbols, alpha):
    place(symbols, alpha.stripped)
    server.add(alpha.ids.gnu, debuginfo=alpha.names_only)
    other.add(alpha.ids.gnu, debuginfo=alpha.debug)
    async with new_pool(DirectorySource(symbols), DebuginfodSource(server.url), DebuginfodSource(other.url)) as pool:
        ids = ExecutableId(htlhash=alpha.ids.htlhash)
        assert (await frame_in(pool, alpha, ids)).line == 5
        assert (pool.explain(ids).source, built(pool)) == (other.url, 1)


async def test_a_go_id_or_an_htlhash_is_not_sent(new_pool, server, alpha):
    ids = ExecutableId(go="a/b", htlhash="ab" * 16)
    async with new_pool(DebuginfodSource(server.url)) as pool:
        assert await name_in(pool, alpha, ids) == Reason.NOT_FOUND
        assert pool.explain(ids).answers[server.url].startswith("not asked")
    assert server.requests == []


async def test_a_bazel_program_from_a_server_is_matched_by_htlhash_only(new_pool, server):
    first, second = bazel_program("first"), bazel_program("second")
    server.add(first.ids.gnu, debuginfo=second.full, executable=first.stripped)
    async with new_pool(DebuginfodSource(server.url)) as pool:
        assert await name_in(pool, second) == Reason.AMBIGUOUS_ID
        assert await name_in(pool, first) == "main.first"


async def test_a_stripped_go_program_ends_the_search(new_pool, server, symbols):
    program = go_program("gamma")
    place(symbols, program.stripped)
    async with new_pool(DirectorySource(symbols), DebuginfodSource(server.url)) as pool:
        assert await name_in(pool, program) == "main.gamma"
    assert server.requests == []


async def test_late_and_better_files_take_effect_when_the_miss_expires(new_pool, server, alpha):
    async with new_pool(DebuginfodSource(server.url), retry_missing=0.1) as pool:
        assert await name_in(pool, alpha) == Reason.NOT_FOUND
        server.add(alpha.ids.gnu, executable=alpha.names_only)
        await until_named(pool, alpha)
        server.requests.clear()
        await asking_until(pool, [alpha.ids], lambda: len(server.requests) >= 3)
        assert (set(server.kinds), built(pool)) == ({"debuginfo"}, 1)
        server.add(alpha.ids.gnu, debuginfo=alpha.debug)
        await until_named(pool, alpha, with_lines=True)


async def test_a_new_process_does_not_inherit_misses(new_pool, server, alpha):
    async with new_pool(DebuginfodSource(server.url)) as pool:
        assert await name_in(pool, alpha) == Reason.NOT_FOUND
    server.add(alpha.ids.gnu, debuginfo=alpha.full)
    async with new_pool(DebuginfodSource(server.url)) as pool:
        assert await name_in(pool, alpha) == "alpha"


@pytest.mark.parametrize(
    ("answer", "reason", "period", "words"),
    [
        ("another program", Reason.MALFORMED, 2000, "another build id"),
        ("a web page", Reason.MALFORMED, 2000, "debuginfo"),
        ("406", Reason.TOO_LARGE, 3000, "over the limit"),
        ("a long file", Reason.TOO_LARGE, 3000, "over the limit"),
        ("a gzip bomb", Reason.TOO_LARGE, 3000, "over the limit"),
    ],
)
async def test_each_kind_of_refusal_is_remembered_for_its_own_period(
    new_pool, server, cache, alpha, answer, reason, period, words
):
    server.behaviour = {
        "another program": answering(200, body=c_program("beta").full.read_bytes()),
        "a web page": answering(200, text="<html>Please log in</html>"),
        "406": answering(406),
        "a long file": answering(200, body=bytes(200_000)),
        "a gzip bomb": answering(200, body=gzip.compress(bytes(9_000_000)), headers={"Content-Encoding": "gzip"}),
    }[answer]
    periods = {"retry_missing": 1000, "retry_malformed": 2000, "retry_too_large": 3000}
    async with new_pool(DebuginfodSource(server.url), max_file_bytes=100_000, **periods) as pool:
        assert [await name_in(pool, alpha) for _ in range(3)] == [reason] * 3
        status = pool.explain(alpha.ids)
        assert words in status.detail
        assert status.next_try == pytest.approx(time.time() + period, abs=200)
        assert (len(server.requests), downloads_left(cache), built(pool)) == (2, [], 0)


async def test_a_download_that_breaks_off_is_a_passing_failure_and_leaves_nothing(new_pool, server, cache, alpha):
    async def breaking_off(request):
        response = web.StreamResponse(headers={"Content-Length": str(alpha.full.stat().st_size)})
        await response.prepare(request)
        await response.write(alpha.full.read_bytes()[:5000])
        request.transport.close()
        return response

    server.add(alpha.ids.gnu, debuginfo=alpha.full)
    server.behaviour = breaking_off
    async with new_pool(DebuginfodSource(server.url)) as pool:
        assert await name_in(pool, alpha) == Reason.SOURCE_UNAVAILABLE
        assert downloads_left(cache) == []
        assert not (cache / "indexes").exists()
        server.behaviour = None
        await until_named(pool, alpha)


async def test_one_server_error_is_retried_before_anyone_is_told(new_pool, server, alpha):
    async def failing_once(request):
        return web.Response(status=503) if len(server.requests) == 1 else None

    server.add(alpha.ids.gnu, debuginfo=alpha.full)
    server.behaviour = failing_once
    async with new_pool(DebuginfodSource(server.url)) as pool:
        assert await name_in(pool, alpha) == "alpha"


async def test_a_silent_server_opens_the_breaker_and_the_next_source_still_answers(new_pool, server, symbols, alpha):
    server.behaviour = never_answering
    place(symbols, alpha.full)
    unknown = [numbered(number) for number in range(200)]
    async with new_pool(DebuginfodSource(server.url, timeout=0.3), DirectorySource(symbols)) as pool:
        async with pool.lease(unknown) as answers:
            assert set(answers.values()) == {Reason.SOURCE_UNAVAILABLE}
        assert await name_in(pool, alpha) == "alpha"
        assert "keeps failing: no answer within 0.3 s" in pool.explain(alpha.ids).answers[server.url]
        assert FAILURES_THAT_OPEN_THE_BREAKER <= pool.statistics().source_requests[server.url, "unavailable"] < 25
        server.behaviour = None
        await asking_until(pool, unknown, lambda: all(pool.explain(ids).reason == Reason.NOT_FOUND for ids in unknown))


async def test_one_id_that_always_fails_does_not_open_the_breaker(new_pool, server, alpha):
    async def failing_for_one(request):
        return web.Response(status=503) if numbered(1).gnu in request.path else None

    server.behaviour = failing_for_one
    async with new_pool(DebuginfodSource(server.url), retry_failed=0.01) as pool:
        assert await name_in(pool, alpha, numbered(1)) == Reason.SOURCE_UNAVAILABLE
        await asking_until(pool, [numbered(1)], lambda: len(server.requests) > 6 * FAILURES_THAT_OPEN_THE_BREAKER)
        assert await name_in(pool, alpha) == Reason.NOT_FOUND


async def test_a_silent_server_holds_batches_no_longer_than_max_wait(new_pool, server, alpha):
    server.behaviour = never_answering
    async with new_pool(DebuginfodSource(server.url, timeout=3600)) as pool, asyncio.timeout(90):
        for _ in range(5000):
            assert await name_in(pool, alpha, max_wait=0.1) == Reason.STILL_INDEXING


async def test_a_failed_build_is_remembered_and_a_weaker_file_serves(new_pool, server, alpha, monkeypatch):
    build_index, attempts = jobs.build_index, []

    async def without_room_for_dwarf(files, *arguments):
        attempts.append(len(files))
        if len(files) > 1:
            raise NoSymbols(Reason.TOO_LARGE, "It needs too much memory.")
        return await build_index(files, *arguments)

    monkeypatch.setattr(jobs, "build_index", without_room_for_dwarf)
    server.add(alpha.ids.gnu, debuginfo=alpha.debug, executable=alpha.names_only)
    async with new_pool(DebuginfodSource(server.url), retry_missing=0.05) as pool:
        assert await name_in(pool, alpha) == "alpha"
        await asking_until(pool, [alpha.ids], lambda: pool.statistics().source_requests[server.url, "found"] > 3)
        assert "too much memory" in pool.explain(alpha.ids).detail
        assert (attempts, pool.statistics().builds["too_large"]) == ([2, 1], 1)


async def test_headers_are_sent_and_do_not_follow_a_redirect_to_another_server(server, other, cache, alpha):
    async def redirecting(request):
        target = f"{other.url}{request.path}?signed=a%2Fb" if "moved" in request.path else f"/moved{request.path}"
        return web.Response(status=302, headers={"Location": target})

    server.behaviour = redirecting
    other.add(alpha.ids.gnu, debuginfo=alpha.full)
    async with configured(cache, urls=server.url.replace("//", "//me:p%40ss@"), headers={"X-Token": "t"}) as pool:
        assert await name_in(pool, alpha) == "alpha"
    sent = [(r.headers.get("X-Token"), r.headers.get("Authorization")) for r in server.requests + other.requests]
    assert sent == [("t", "Basic bWU6cEBzcw==")] * 2 + [(None, None)]
    assert other.requests[0].raw_path.endswith("?signed=a%2Fb")
    assert server.requests[0].headers["User-Agent"] == "otlp-symbolizer"


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        (answering(401), "refused us"),
        (answering(500), "HTTP 500"),
        (answering(302, headers={"Location": "/again?key=hunter2"}), "redirected more than"),
        (answering(302, headers={"Location": "file:///hunter2"}), "no http or https URL"),
    ],
)
async def test_a_failure_is_explained_without_a_secret(server, cache, alpha, caplog, behaviour, words):
    caplog.set_level(logging.DEBUG, "symbolizer")
    server.behaviour = behaviour
    url = server.url.replace("//", "//me:hunter2@") + "/?key=hunter2"
    async with configured(cache, urls=[url], headers={"X-Token": "hunter2"}) as pool:
        assert await name_in(pool, alpha) == Reason.SOURCE_UNAVAILABLE
        told = f"{pool.explain(alpha.ids)} {pool.statistics()} {caplog.text}"
    assert words in told
    assert "hunter2" not in told


async def test_a_private_ca_is_trusted_only_when_configured(tmp_path, cache, alpha):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    async with serving(tls) as server:
        async with configured(cache, urls=[server.url]) as pool:
            assert await name_in(pool, alpha) == Reason.SOURCE_UNAVAILABLE
            assert "certificate is not trusted" in pool.explain(alpha.ids).detail
        async with configured(cache, urls=[server.url], tls={"ca_file": tmp_path / "ca.pem"}) as pool:
            assert await name_in(pool, alpha) == Reason.NOT_FOUND


@pytest.mark.parametrize("how", ["proxy_url", "HTTP_PROXY", "NO_PROXY"])
async def test_a_proxy_is_used_unless_the_host_is_excepted(server, other, cache, alpha, monkeypatch, how):
    proxy = other.url.replace("//", "//me:p@")
    if how != "proxy_url":
        monkeypatch.setenv("HTTP_PROXY", proxy)
    if how == "NO_PROXY":
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    async with configured(cache, urls=[server.url], proxy_url=proxy if how == "proxy_url" else None) as pool:
        assert await name_in(pool, alpha) == Reason.NOT_FOUND
    assert (len(server.requests), len(other.requests)) == ((2, 0) if how == "NO_PROXY" else (0, 2))
    assert all(request.headers["Proxy-Authorization"] == "Basic bWU6cA==" for request in other.requests)


async def test_a_token_in_the_path_is_sent_and_never_shown(server, cache, alpha, caplog):
    server.behaviour = answering(403)
    async with configured(cache, urls=[f"{server.url}/hunter2/a", f"{server.url}/hunter3/a"]) as pool:
        assert await name_in(pool, alpha) == Reason.SOURCE_UNAVAILABLE
        status = pool.explain(alpha.ids)
        assert len(status.answers) == 2
        assert server.url in caplog.text and "hunter" not in f"{status} {pool.statistics()} {caplog.text}"
    assert [request.path[:10] for request in server.requests] == ["/hunter2/a", "/hunter3/a"]


def failing_for_executables(failure):
    async def behaviour(request):
        return await failure(request) if request.path.endswith("/executable") else None

    return behaviour


async def has_the_executable(pool, program):
    async with pool.lease([program.ids]) as answers:
        return answers[program.ids].image.segments[0].file_offset is not None


@pytest.mark.parametrize("failure", [answering(503), answering(403), never_answering], ids=["503", "403", "silence"])
async def test_a_failure_for_the_executable_keeps_the_debug_file_and_is_tried_again(new_pool, server, alpha, failure):
    server.add(alpha.ids.gnu, debuginfo=alpha.debug, executable=alpha.stripped)
    server.behaviour = failing_for_executables(failure)
    async with new_pool(DebuginfodSource(server.url, timeout=2)) as pool:
        assert await name_in(pool, alpha) == "alpha"
        assert server.kinds.count("debuginfo") == 1
        status = pool.explain(alpha.ids)
        assert status.next_try and "source_unavailable" in status.answers[server.url]
        assert not await has_the_executable(pool, alpha)
        server.behaviour = None
        await eventually(lambda: has_the_executable(pool, alpha))
        await eventually(lambda: not pool.statistics().acquiring)
        assert pool.explain(alpha.ids).next_try is None


@pytest.mark.parametrize("has_it", [True, False])
async def test_an_executable_that_failed_is_asked_for_after_a_restart_until_it_is_answered(
    new_pool, server, alpha, has_it
):
    server.add(alpha.ids.gnu, debuginfo=alpha.debug, **({"executable": alpha.stripped} if has_it else {}))
    asked = []
    for server.behaviour in (failing_for_executables(answering(403)), None, None):
        server.requests.clear()
        async with new_pool(DebuginfodSource(server.url)) as pool:
            assert await name_in(pool, alpha) == "alpha"
            asked.append("executable" in server.kinds)
            assert await has_the_executable(pool, alpha) == (has_it and not server.behaviour)
    assert asked == [True, True, False]


async def test_a_server_that_refuses_every_executable_is_still_asked_for_debug_files(new_pool, server, alpha):
    server.add(alpha.ids.gnu, debuginfo=alpha.debug)
    server.behaviour = failing_for_executables(answering(403))
    async with new_pool(DebuginfodSource(server.url)) as pool:
        for number in range(2 * FAILURES_THAT_OPEN_THE_BREAKER):
            assert await name_in(pool, alpha, numbered(number)) == Reason.SOURCE_UNAVAILABLE
        assert await name_in(pool, alpha) == "alpha"


async def test_a_retry_for_the_executable_does_not_download_the_debug_file_again(new_pool, server, alpha):
    async def failing_once(request):
        return web.Response(status=503) if len(server.requests) == 2 else None

    server.add(alpha.ids.gnu, debuginfo=alpha.debug, executable=alpha.stripped)
    server.behaviour = failing_once
    async with new_pool(DebuginfodSource(server.url)) as pool:
        assert await has_the_executable(pool, alpha)
    assert server.kinds == ["debuginfo", "executable", "executable"]
