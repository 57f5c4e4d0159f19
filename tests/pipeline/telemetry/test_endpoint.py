"""The telemetry endpoint of a rewriter that has seen the example capture."""

import re
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from examples.kafka_cluster import free_port
from pipeline.config.root import TelemetryConfig
from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.rewriter import Rewriter
from pipeline.symbols import open_pool, with_overrides
from pipeline.telemetry.health import Health
from pipeline.telemetry.holds import Holds
from pipeline.telemetry.server import serve
from pipeline.terminal import Failure
from symbolizer.executables import ExecutableId
from tests.support.alerts import ALERTS, QUERIES, promtool
from tests.support.batches import Builder
from tests.support.tools import ROOT


@pytest.fixture(scope="module")
def symbols(demo_symbols, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return with_overrides(SymbolizerConfig(sources=[]), symbols=[demo_symbols], cache_dir=cache)


@asynccontextmanager
async def endpoint(symbols, port=None):
    address, health, holds = f"127.0.0.1:{port or free_port()}", Health(), Holds("later", "throttled")
    async with open_pool(symbols) as pool, aiohttp.ClientSession(f"http://{address}") as client:
        rewriter = Rewriter(pool, max_wait=None)

        async def get(path, **headers):
            async with client.get(path, headers=headers) as response:
                is_json = response.content_type == "application/json"
                return response.status, await (response.json() if is_json else response.text())

        async with serve(TelemetryConfig(endpoint=address), health, rewriter.frame_counts, pool, holds):
            yield SimpleNamespace(get=get, health=health, holds=holds, rewrite=rewriter.rewrite)


def unknown_program(name, build_id, frames=1, **resource):
    batch = Builder()
    mapping = batch.mapping(name, gnu=build_id)
    batch.process([batch.location(0, 1, "kernel")], {"service.name": "bystander"})
    batch.process([batch.location(mapping, 0x1000 + at) for at in range(frames)], resource)
    return batch.bytes()


async def samples(stage):
    families = text_string_to_metric_families((await stage.get("/metrics"))[1])
    return {(one.name, *sorted(one.labels.values())): one.value for family in families for one in family.samples}


async def test_executables_explains_the_largest_gap_first(symbols, demo_batches):
    seen_in = {"process.executable.path": "/srv/shop", "service.name": "shop", "container.image.name": "acme/shop"}
    async with endpoint(symbols) as stage:
        for batch in (demo_batches[3], *[unknown_program("libshop.so", "ab" * 20, 500, **seen_in)] * 2):
            await stage.rewrite(batch)
        gap, *others = (await stage.get("/executables"))[1]["executables"]
    assert (gap["name"], gap["ids"]["gnu"], gap["reason"]) == ("libshop.so", "ab" * 20, "not_found")
    assert (gap["frames_named"], gap["frames_unnamed"], gap["batches"]) == (0, 1000, 2)
    assert gap["example"] == {"process": "/srv/shop", "service": "shop", "image": "acme/shop"}
    assert len(gap["answers"]) == 1
    assert "upload" in gap["advice"]
    [named] = (entry for entry in others if entry["name"] == "thumbnailer")
    assert named["quality"] == "lines_and_inlines"
    assert named["frames_named"] > 10 * named["frames_unnamed"]
    assert named["source"] in gap["answers"]
    assert named["example"]["process"].startswith("/srv/thumbnailer (pid ")


async def test_the_page_shows_other_peoples_text_as_text(symbols):
    hostile = '<img src=x onerror="alert(1)">'
    async with endpoint(symbols) as stage:
        await stage.rewrite(unknown_program(hostile, hostile, **{"service.name": hostile}))
        status, page = await stage.get("/executables", Accept="text/html,*/*")
        assert await stage.get("/executables?format=html") == (status, page)
        assert (await stage.get("/executables?format=xml"))[0] == 400
    assert status == 200
    assert "<img" not in page
    assert page.count("&lt;img src=x") >= 3


async def test_the_index_lists_routes_that_answer(symbols):
    async with endpoint(symbols) as stage:
        routes = (await stage.get("/"))[1]["routes"]
        links = re.findall(r'"Route"><a href="(\w+)"', (await stage.get("/", Accept="text/html"))[1])
        assert [f"/{link}" for link in links] == list(routes)
        assert {"/executables", "/services", "/tenants", "/metrics", "/readyz", "/healthz"} == set(routes)
        assert {(await stage.get(route, Accept="text/html"))[0] for route in routes} == {200}


async def test_executables_shows_what_holds_records_and_until_when(symbols):
    late = ExecutableId("cd" * 20)
    async with endpoint(symbols) as stage:
        await stage.rewrite(unknown_program("larger gap", "ab" * 20, 500))
        await stage.rewrite(unknown_program("late", late.gnu))
        with stage.holds.deferred([late], 1_800_000_060), stage.holds.deferred([late], 1_800_000_000):
            first, second = (await stage.get("/executables"))[1]["executables"]
            page = (await stage.get("/executables?format=html"))[1]
        afterwards = (await stage.get("/executables"))[1]["executables"]
    assert (first["name"], first["holds"]) == ("late", {"records": 2, "until": "2027-01-15T08:01:00Z"})
    assert second["holds"] is None
    assert "2 records" in page and "until <time>2027-01-15T08:01:00Z" in page
    assert [(entry["name"], entry["holds"]) for entry in afterwards] == [("larger gap", None), ("late", None)]


async def test_a_paused_tenant_is_named_and_leaves_the_stage_ready(symbols):
    async with endpoint(symbols) as stage:
        stage.holds.pause("<b>shop\nok", "HTTP 429", 1_800_000_000)
        assert await stage.get("/readyz") == (200, "ok\ntenant <b>shop\\nok is paused: HTTP 429\n")
        [entry] = (await stage.get("/tenants"))[1]["tenants"]
        assert (entry["tenant"], entry["why"], entry["next_try"]) == ("<b>shop\nok", "HTTP 429", "2027-01-15T08:00:00Z")
        assert "&lt;b&gt;shop" in (await stage.get("/tenants?format=html"))[1]
        found = await samples(stage)
        assert found["otlp_symbolizer_paused_tenants",] == found["otlp_symbolizer_ready",] == 1
        assert found["otlp_symbolizer_waiting_topic_info", "deferred", "later"] == 1
        stage.holds.resume("<b>shop\nok")
        assert await stage.get("/readyz") == (200, "ok\n")
        assert (await stage.get("/tenants"))[1]["tenants"] == []


async def test_services_says_whose_frames_are_unnamed(symbols):
    async with endpoint(symbols) as stage:
        await stage.rewrite(unknown_program("libshop.so", "ab" * 20, 7, **{"service.name": "<shop>"}))
        [service] = (await stage.get("/services"))[1]["services"]
        assert "&lt;shop&gt;" in (await stage.get("/services?format=html"))[1]
        assert (await samples(stage))["otlp_symbolizer_sampled_frames_total", "<shop>", "unnamed"] == 7
    assert (service["name"], service["frames_unnamed"], service["unnamed_share"]) == ("<shop>", 7, 1)
    [gap] = service["gaps"]
    assert (gap["name"], gap["reason"], gap["frames_unnamed"]) == ("libshop.so", "not_found", 7)
    assert gap["ids"]["gnu"] == "ab" * 20 and "upload" in gap["advice"]
    assert gap["share_of_samples"] == service["share_of_samples"] == 0.5


async def test_supplied_executables_are_plainly_named(symbols, demo_batches):
    async with endpoint(symbols) as stage:
        for batch in demo_batches:
            await stage.rewrite(batch)
        named = (await stage.get("/executables?state=named"))[1]["executables"]
        page = (await stage.get("/executables?state=named&format=html"))[1]
    assert {"checkout", "router", "thumbnailer"} <= {entry["name"] for entry in named}
    assert {(entry["reason"], entry["advice"]) for entry in named} == {(None, None)}
    assert "outside_any_function" not in page and "lines and inlines" in page


async def test_executables_can_be_paged_and_filtered(symbols):
    async def names(query):
        answer = (await stage.get(f"/executables{query}"))[1]
        return [entry["name"] for entry in answer["executables"]], answer["total"], answer["next"]

    batch = Builder()
    batch.process([batch.location(batch.mapping(f"lib{n:03}.so", gnu=f"{n:040x}"), 0x1000) for n in range(1, 121)])
    async with endpoint(symbols) as stage:
        await stage.rewrite(batch.bytes())
        first, total, following = await names("?q=LIB01&limit=6")
        assert (total, first[0], await names(following)) == (
            10,
            "lib010.so",
            ([f"lib01{n}.so" for n in "6789"], 10, None),
        )
        assert await names(f"?q={7:040x}&reason=not_found") == (["lib007.so"], 1, None)
        assert await names("?state=named") == ([], 0, None)
        page = (await stage.get("/executables?q=%22%3E%3Cimg", Accept="text/html"))[1]
        assert "Nothing matches" in page and "<img" not in page
        page = (await stage.get("/executables", Accept="text/html"))[1]
        assert "1 to 100 of 120" in page and 'href="?offset=100"' in page and "lib101.so" not in page
        for query, said in (("limit=0", "limit must"), ("offset=x", "offset must"), ("state=ok", "one of named")):
            status, text = await stage.get(f"/executables?{query}")
            assert status == 400 and said in text


async def test_the_index_says_what_is_wrong_or_that_nothing_is(symbols):
    async with endpoint(symbols) as stage:
        assert "nothing needs attention" in (await stage.get("/?format=html"))[1]
        stage.health.not_ready("exporter", "<Kafka> is unreachable")
        await stage.rewrite(unknown_program("libshop.so", "ab" * 20))
        answer, page = (await stage.get("/"))[1], (await stage.get("/?format=html"))[1]
    assert (answer["ready"], answer["healthy"]) == (False, True)
    assert answer["problems"] == ["Not ready. exporter: <Kafka> is unreachable", "1 executable needs attention."]
    assert "&lt;Kafka&gt; is unreachable" in page and "nothing needs attention" not in page


async def test_frames_are_counted_and_no_series_grows_with_executables(symbols):
    unnamed = "otlp_symbolizer_frames_total", "not_found", "unnamed"
    async with endpoint(symbols) as stage:
        await stage.rewrite(unknown_program("first", "00" * 20))
        before = await samples(stage)
        for number in range(1, 31):
            await stage.rewrite(unknown_program(f"lib{number}.so", f"{number:040x}", frames=3))
        after = await samples(stage)
    assert after.keys() == before.keys()
    assert after[unnamed] - before[unnamed] == 90


async def test_an_older_revision_passes_with_its_reason(symbols):
    older = b"\x0a\x06\x12\x04\x12\x02\x52\x00"
    async with endpoint(symbols) as stage:
        assert await stage.rewrite(older) is older
        [entry] = (await stage.get("/executables"))[1]["executables"]
    assert (entry["reason"], entry["batches"]) == ("unsupported_revision", 1)


async def test_the_metrics_are_those_that_we_document_and_query(symbols):
    async with endpoint(symbols) as stage:
        text = (await stage.get("/metrics"))[1]
    promtool("check", "metrics", input=text)
    served = set(re.findall(r"^# TYPE otlp_symbolizer_(\w+)", text, re.MULTILINE))
    queried = re.findall(r"otlp_symbolizer_(\w+?)(?:_sum|_count)?\b", " ".join([*ALERTS.values(), *QUERIES]))
    assert set(queried) <= served
    assert served <= set(re.findall(r"`(\w+)`", (ROOT / "docs" / "reference.md").read_text()))


async def test_an_outage_fails_readiness_and_only_stuck_work_fails_health(symbols):
    async with endpoint(symbols) as stage:
        stage.health.not_ready("exporter", "Kafka is unreachable")
        assert await stage.get("/readyz") == (503, "exporter: Kafka is unreachable\n")
        assert await stage.get("/healthz") == (200, "ok\n")
        assert (await samples(stage))[("otlp_symbolizer_ready",)] == 0
        stage.health.ready("exporter")
        stage.health.watch("delivery", lambda: "nothing has finished")
        assert await stage.get("/readyz") == (200, "ok\n")
        assert await stage.get("/healthz") == (503, "delivery: nothing has finished\n")


async def test_a_taken_port_names_the_key(symbols):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Failure, match=r"telemetry\.endpoint.*in use"):
        async with endpoint(symbols, taken.getsockname()[1]):
            pass
