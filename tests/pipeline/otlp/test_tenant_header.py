"""X-Scope-OrgID, when `include_metadata_keys` is left out and when it is not."""

import asyncio

import grpc
import pytest

from pipeline.config.root import Config
from pipeline.delivery.interfaces import Record
from pipeline.delivery.tenants import Tenants
from pipeline.otlp.exporter.exporter import otlp_exporter
from pipeline.telemetry.health import Health
from pipeline.telemetry.holds import Holds
from tests.pipeline.otlp.harness import exporting
from tests.pipeline.otlp.peers import BACKENDS, Reply, until

KEY = "X-Scope-OrgID"
CODES = {
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


def record_of(tenant):
    return Record(b"batch", headers=(("x-scope-orgid", tenant), ("cookie", b"private")))


@pytest.mark.parametrize(
    ("settings", "tenant", "sent"),
    [
        ({}, b"a", "a"),
        ({}, b"", None),
        ({"headers": {"X-Region": "north"}}, b"a", "a"),
        ({"headers": {"x-scope-orgid": "own"}}, b"a", "own"),
        ({"headers": {"Authorization": "Basic eDp5"}}, b"a", None),
        ({"headers": {"X-Api-Key": "s3cret"}}, b"a", None),
        ({"include_metadata_keys": []}, b"a", None),
        ({"include_metadata_keys": [KEY], "headers": {KEY: "own", "Authorization": "Basic eDp5"}}, b"a", "a"),
        ({"include_metadata_keys": [KEY], "headers": {KEY: "own"}}, b"", "own"),
    ],
)
async def test_who_decides_the_tenant(transport, settings, tenant, sent):
    async with BACKENDS[transport]() as backend, exporting(transport, backend.port, **settings) as exporter:
        await exporter.send(record_of(tenant))
    [request] = backend.requests
    assert (request.headers.get("x-scope-orgid"), request.headers.get("cookie")) == (sent, None)


def test_credentials_in_the_url_decide_the_tenant_too():
    assert Config(exporters={"otlp_http": {"endpoint": "http://me:pw@127.0.0.1"}}).exporter.include_metadata_keys == []


@pytest.mark.parametrize(
    ("settings", "has_overflow", "tenant", "status", "is_outage"),
    [
        ({}, False, None, 401, True),
        ({}, True, None, 403, True),
        ({}, False, None, 429, True),
        ({}, True, None, 429, False),
        ({}, False, b"a", 401, False),
        ({}, False, b"a", 429, False),
        ({"include_metadata_keys": [KEY]}, False, None, 401, False),
    ],
)
async def test_a_refusal_is_an_outage_unless_it_is_of_one_tenant(
    transport, settings, has_overflow, tenant, status, is_outage
):
    reply, health = Reply(status if transport == "http" else CODES[status]), Health()
    async with BACKENDS[transport](judge=lambda request: reply) as backend:
        section = {"endpoint": f"http://127.0.0.1:{backend.port}", "retry_on_failure": {"initial_interval": "5ms"}}
        config = Config(exporters={f"otlp_{transport}": section | settings}).exporter
        exporter = otlp_exporter(config, health, Tenants(config, Holds()), has_overflow=has_overflow)
        sending = asyncio.create_task(exporter.send(record_of(tenant)))
        await until(lambda: len(backend.requests) > 1)
        assert ("exporter" in health.why_not_ready()) == is_outage
        backend.judge = lambda request: Reply()
        await sending
        await exporter.close()
