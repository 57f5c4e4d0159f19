import asyncio
import json
import time
from email.utils import formatdate
from itertools import islice, pairwise

import grpc
import pytest
from aiohttp import web

from examples import demo_capture
from examples.kafka_cluster import free_port
from pipeline.config.sending import RetryConfig
from pipeline.delivery.interfaces import Ack, Record, Refused, TooLarge, Tracker
from pipeline.telemetry.metrics import REGISTRY
from symbolizer.common.http import retry_after
from tests.pipeline.otlp.harness import exporting
from tests.pipeline.otlp.peers import (
    BACKENDS,
    PATH,
    ExportProfilesServiceRequest,
    Received,
    Reply,
    grpc_backend,
    http_backend,
    refuse_empty_keys,
    until,
)

BATCH = demo_capture.batches()[1]
RECORD = Record(BATCH)
CODE = grpc.StatusCode


def backend_for(status, *replies, **options):
    transport = "http" if isinstance(status, int) else "grpc"
    return transport, BACKENDS[transport](*replies, **options)


@pytest.mark.parametrize(
    ("transport", "compression"),
    [("http", "gzip"), ("http", "zstd"), ("http", "none"), ("grpc", "gzip"), ("grpc", "none")],
)
async def test_indexed_attributes_reach_a_backend_that_refuses_empty_keys(transport, compression):
    assert refuse_empty_keys(Received(BATCH, {})).status == 400
    async with (
        BACKENDS[transport](judge=refuse_empty_keys) as backend,
        exporting(transport, backend.port, compression=compression) as exporter,
    ):
        assert await exporter.send(RECORD) == Ack()
    (request,) = backend.requests
    sent, original = (ExportProfilesServiceRequest.FromString(body) for body in (request.body, BATCH))
    assert [r.scope_profiles[0].profiles for r in sent.resource_profiles] == [
        r.scope_profiles[0].profiles for r in original.resource_profiles
    ]
    assert request.headers["otlp-profiles-development-version"] == "1"
    assert request.headers.get("content-encoding", "none") == (compression if transport == "http" else "none")


async def test_json_is_sent_and_its_partial_success_read():
    reply = web.json_response({"partialSuccess": {"rejectedProfiles": "1", "errorMessage": "old"}, "later": 1})
    async with http_backend(reply) as backend, exporting("http", backend.port, encoding="json") as exporter:
        assert await exporter.send(RECORD) == Ack(1, "old")
    assert backend.requests[0].headers["content-type"] == "application/json"
    assert json.loads(backend.requests[0].body)["resourceProfiles"][0]["resource"]["attributes"][0]["key"]


@pytest.mark.parametrize(
    ("key", "suffix", "path"),
    [
        ("endpoint", "/", PATH),
        ("endpoint", "/otlp?a=b", f"/otlp{PATH}?a=b"),
        ("endpoint", PATH, PATH),
        ("profiles_endpoint", "/ingest", "/ingest"),
    ],
)
async def test_the_url(key, suffix, path):
    async with (
        http_backend() as backend,
        exporting("http", backend.port, **{key: f"http://127.0.0.1:{backend.port}{suffix}"}) as exporter,
    ):
        await exporter.send(RECORD)
    assert backend.requests[0].headers[":path"] == path


@pytest.mark.parametrize("from_environment", [False, True])
async def test_a_proxy(from_environment, monkeypatch):
    async with http_backend() as proxy:
        url = f"http://127.0.0.1:{proxy.port}"
        monkeypatch.setenv("http_proxy", url if from_environment else "")
        monkeypatch.setenv("no_proxy", "other.invalid")
        settings = {"endpoint": "http://backend.invalid", "proxy_url": "" if from_environment else url}
        async with exporting("http", 0, **settings) as exporter:
            await exporter.send(RECORD)
    assert proxy.requests[0].headers["host"] == "backend.invalid"


async def test_a_partial_success_is_reported_and_not_retried(transport, caplog):
    before = REGISTRY.get_sample_value("otlp_symbolizer_rejected_profiles_total")
    async with (
        BACKENDS[transport](Reply(None, "old", rejected=2)) as backend,
        exporting(transport, backend.port) as out,
    ):
        assert await out.send(RECORD) == Ack(2, "old")
    assert len(backend.requests) == 1 and "not sent again: old" in caplog.text
    assert REGISTRY.get_sample_value("otlp_symbolizer_rejected_profiles_total") == before + 2


async def test_a_partial_success_that_rejects_every_profile_is_a_refusal_if_it_can_be_set_aside(transport):
    resources = ExportProfilesServiceRequest.FromString(BATCH).resource_profiles
    total = sum(len(scope.profiles) for resource in resources for scope in resource.scope_profiles)
    replies = (Reply(None, "old", rejected=count) for count in (total - 1, total, total))
    async with BACKENDS[transport](*replies) as backend:
        async with exporting(transport, backend.port, has_dead_letters=True) as exporter:
            assert await exporter.send(RECORD) == Ack(total - 1, "old")
            with pytest.raises(Refused, match="rejected every profile: old"):
                await exporter.send(RECORD)
        async with exporting(transport, backend.port) as exporter:
            assert await exporter.send(RECORD) == Ack(total, "old")


async def test_a_call_outlives_its_connections_retirement_and_is_not_sent_twice():
    async with grpc_backend(retires=True) as backend, exporting("grpc", backend.port) as exporter:
        for _ in range(2):
            assert await asyncio.wait_for(exporter.send(RECORD), 60) == Ack()
    assert len(backend.requests) == 2


async def test_a_grpc_connection_with_no_stream_ids_left_is_replaced():
    async with grpc_backend() as backend, exporting("grpc", backend.port) as exporter:
        await exporter.send(RECORD)
        exporter._transport._connection.connection._connection.highest_outbound_stream_id = 2**31 - 1
        assert await asyncio.wait_for(exporter.send(RECORD), 60) == Ack()


RETRYABLE_CODES = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")


@pytest.mark.parametrize("status", [429, 502, 503, 504, *(CODE[name] for name in RETRYABLE_CODES)])
async def test_what_the_specification_retries(status):
    transport, serving = backend_for(status, Reply(status), Reply(status))
    async with serving as backend, exporting(transport, backend.port) as exporter:
        assert await exporter.send(RECORD) == Ack()
    assert len(backend.requests) == 3


@pytest.mark.parametrize(
    ("status", "message", "refusal"),
    [
        (400, "older than 1h: trop âgé", Refused),
        (413, "big", TooLarge),
        (CODE.INVALID_ARGUMENT, "older than 1h: trop âgé", Refused),
        (CODE.RESOURCE_EXHAUSTED, "Received message exceeds the maximum configured message size", TooLarge),
    ],
)
async def test_a_refusal_of_the_record_carries_the_backends_message(status, message, refusal):
    transport, serving = backend_for(status, Reply(status, message))
    async with serving as backend, exporting(transport, backend.port) as exporter:
        with pytest.raises(Refused, match=message) as raised:
            await exporter.send(RECORD)
        assert not exporter.why_not_ready()
    assert raised.type is refusal and len(backend.requests) == 1


@pytest.mark.parametrize("message", ["", "over quota", "the ingestion rate is larger than 4 MB/s"])
async def test_resource_exhausted_that_is_not_about_size_is_throttling(message):
    replies = [Reply(CODE.RESOURCE_EXHAUSTED, message)] * 2
    async with grpc_backend(*replies) as backend, exporting("grpc", backend.port) as exporter:
        assert await exporter.send(RECORD) == Ack()
    assert len(backend.requests) == 3


async def test_a_grpc_servers_size_limit_asks_for_smaller_parts():
    async with grpc_backend(limit=1000) as backend, exporting("grpc", backend.port, compression="none") as exporter:
        with pytest.raises(TooLarge):
            await exporter.send(Record(BATCH * 500))
        assert await exporter.send(Record(b"\x0a\x00")) == Ack()


async def test_our_own_size_limit_spares_the_attempt():
    async with http_backend() as backend, exporting("http", backend.port, max_request_bytes=1000) as exporter:
        with pytest.raises(TooLarge):
            await exporter.send(RECORD)
    assert backend.requests == []


@pytest.mark.parametrize(
    "status", [401, 403, 404, 302, 415, CODE.UNAUTHENTICATED, CODE.PERMISSION_DENIED, CODE.UNIMPLEMENTED]
)
async def test_a_refusal_of_us_waits_and_reports_not_ready_with_no_secret(status, caplog):
    transport, serving = backend_for(status, judge=lambda request: Reply(status, "bad token s3cret-token"))
    headers = {"Authorization": "Bearer s3cret-token\n"}
    async with serving as backend, exporting(transport, backend.port, headers=headers) as exporter:
        sending = asyncio.create_task(exporter.send(RECORD))
        await until(lambda: len(backend.requests) > 2)
        why = exporter.why_not_ready()
        backend.judge = lambda request: Reply()
        assert await sending == Ack() and not exporter.why_not_ready()
    assert "refuses us" in why and "bad token ***" in why and "s3cret" not in caplog.text
    assert backend.requests[0].headers["authorization"] == "Bearer s3cret-token"


async def test_a_login_page_is_no_acknowledgement():
    page = web.Response(text="<html>Sign in</html>", content_type="text/html")
    async with http_backend(page) as backend, exporting("http", backend.port) as exporter:
        await exporter.send(RECORD)
    assert len(backend.requests) == 2


async def test_outages_are_waited_out(transport):
    port = free_port()
    async with exporting(transport, port) as exporter:
        for _ in range(2):
            sending = asyncio.create_task(exporter.send(RECORD))
            await until(lambda: "connection refused" in exporter.why_not_ready())
            async with BACKENDS[transport](port=port):
                assert await sending == Ack() and not exporter.why_not_ready()


async def test_a_backend_that_never_answers_is_tried_again_on_a_new_connection(transport):
    connections = []
    silent = await asyncio.start_server(lambda _, writer: connections.append(writer), "127.0.0.1", 0)
    async with silent, exporting(transport, silent.sockets[0].getsockname()[1], timeout="100ms") as exporter:
        sending = asyncio.create_task(exporter.send(RECORD))
        await until(lambda: len(connections) > 1)
        assert "no answer in time" in exporter.why_not_ready()
        sending.cancel()
        # With no send left to prove the backend, a stage that stayed not ready would never be sent another.
        await until(lambda: not exporter.why_not_ready())
        for connection in connections:
            connection.close()


async def test_a_urls_secrets_are_sent_and_never_shown(caplog):
    async with http_backend(Reply(401, "hunter22 and k3y-value are wrong")) as backend:
        url = f"http://user:hunter22@127.0.0.1:{backend.port}/?key=k3y-value"
        async with exporting("http", 0, endpoint=url) as exporter:
            await exporter.send(RECORD)
    assert backend.requests[0].headers["authorization"] == "Basic dXNlcjpodW50ZXIyMg=="
    assert "*** and *** are wrong" in caplog.text and "hunter22" not in caplog.text and "k3y" not in caplog.text


@pytest.mark.parametrize("status", [429, CODE.UNAVAILABLE, CODE.RESOURCE_EXHAUSTED])
async def test_a_pause_that_the_backend_asks_for_holds_every_request(status):
    transport, serving = backend_for(status, Reply(status, retry_after=0.4))
    async with serving as backend, exporting(transport, backend.port) as exporter:
        first = asyncio.create_task(exporter.send(RECORD))
        await until(lambda: backend.requests and (exporter.why_not_ready() or first.done()))
        await asyncio.gather(first, exporter.send(RECORD))
    refused, *later = backend.requests
    assert len(later) == 2 and all(request.at - refused.at >= 0.39 for request in later)


def test_retry_after_is_seconds_or_a_date():
    assert retry_after("120") == 120
    assert 500 < retry_after(formatdate(time.time() + 600, usegmt=True)) <= 600
    assert [retry_after(text) for text in ("", "soon", "-5", "nan", formatdate(0, usegmt=True))] == [0] * 5


def test_waits_grow_to_their_limit_and_vary():
    exact = RetryConfig(initial_interval="1s", max_interval="5s", multiplier=2, randomization_factor=0)
    assert list(islice(exact.pauses(), 5)) == [1, 2, 4, 5, 5]
    firsts = {next(RetryConfig().pauses()) for _ in range(20)}
    assert len(firsts) > 1 and all(0.5 <= wait <= 1.5 for wait in firsts)


async def test_a_backlog_is_paced(transport):
    rate = len(BATCH) * 10
    async with BACKENDS[transport]() as backend, exporting(transport, backend.port, max_bytes_per_second=rate) as out:
        started = time.monotonic()
        await asyncio.gather(*(out.send(RECORD) for _ in range(5)))
    paid = 0
    for earlier, request in pairwise(backend.requests):
        paid += len(earlier.body)
        assert request.at - started >= paid / rate - 0.01


@pytest.mark.parametrize("is_per_tenant", [False, True])
async def test_at_a_rate_limit_the_rest_of_a_record_goes_before_new_records(is_per_tenant):
    rate = {"max_bytes_per_second": len(BATCH) * 10}
    settings = {"per_tenant": rate, "include_metadata_keys": ["X-Scope-OrgID"]} if is_per_tenant else rate
    async with http_backend() as backend, exporting("http", backend.port, **settings) as exporter:
        records = [Record(BATCH, tracker=Tracker(is_leaving=True)) for _ in range(24)]
        new = [asyncio.create_task(exporter.send(record)) for record in records]
        await until(lambda: backend.requests)
        rest = Record(BATCH, tracker=Tracker(has_partly_left=True))
        await exporter.send(rest)
        is_done, is_leaving = [task.done() for task in new], [record.tracker.is_leaving for record in records]
        for task in new:
            task.cancel()
        await asyncio.wait(new)
    assert sum(is_done) < 12
    assert sum(is_leaving) < 12  # a drain gives up the others, which have sent nothing


async def test_named_headers_pass_and_override_fixed_ones(transport):
    settings = {"headers": [{"name": "X-Scope-OrgID", "value": "fallback"}], "include_metadata_keys": "X-Scope-OrgID"}
    async with BACKENDS[transport]() as backend, exporting(transport, backend.port, **settings) as exporter:
        await exporter.send(Record(BATCH, headers=(("x-scope-orgid", b"team-a"), ("other", b"1"))))
        await exporter.send(Record(BATCH, headers=(("X-Scope-OrgID", None),)))
        for hostile in (b"a\r\nX-Admin: 1", b"\xff"):
            with pytest.raises(Refused, match="X-Scope-OrgID"):
                await exporter.send(Record(BATCH, headers=(("X-Scope-OrgID", hostile),)))
    assert [request.headers["x-scope-orgid"] for request in backend.requests] == ["team-a", "fallback"]
    assert "other" not in backend.requests[0].headers


async def test_an_unreadable_record_goes_as_it_came_and_an_empty_one_not_at_all(transport):
    async with BACKENDS[transport]() as backend, exporting(transport, backend.port) as exporter:
        for value in (None, b"", b"\xff garbage"):
            await exporter.send(Record(value))
    assert [request.body for request in backend.requests] == [b"\xff garbage"]
