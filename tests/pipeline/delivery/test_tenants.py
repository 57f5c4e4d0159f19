"""A tenant that the backend throttles or refuses waits alone, in memory or in the overflow topic."""

import asyncio
import logging
import time
from contextlib import asynccontextmanager

import grpc
import pytest

from pipeline.config.root import Config
from pipeline.delivery import tenants
from pipeline.delivery.interfaces import Origin, Record, Refused
from pipeline.run import open_routes
from pipeline.telemetry.health import Health
from pipeline.telemetry.holds import Holds
from tests.pipeline.otlp.peers import BACKENDS, Reply, until
from tests.support.kafka_pipeline import Gate
from tests.support.kafka_stage import header

CODE = grpc.StatusCode
KEY = "X-Scope-OrgID"


class Backend:
    """A value's first letter is its tenant. Those in `refusals` get that reply."""

    def __init__(self, **refusals):
        self.refusals, self.taken, self.tries = refusals, [], []

    def judge(self, request):
        self.tries.append(request.body)
        if not (reply := self.refusals.get(request.body[:1].decode())):
            self.taken.append(request.body)
        return reply or Reply()


def exporter(port, key=KEY, **settings):
    retry = {"initial_interval": "5ms", "max_interval": "50ms"}
    return {
        "endpoint": f"http://127.0.0.1:{port}",
        "retry_on_failure": retry,
        "include_metadata_keys": [key],
    } | settings


@asynccontextmanager
async def one_partition(backend, transport="http", key=KEY, **settings):
    tasks, backend.health, backend.holds = [], Health(), Holds()
    async with BACKENDS[transport](judge=backend.judge) as server:
        config = Config(
            exporters={f"otlp_{transport}": exporter(server.port, key, **settings)},
            symbolizer={"max_wait": "0"},
            limits={"stuck_timeout": "1ms"},
        )
        async with open_routes(config, Gate(), backend.health, None, backend.holds) as routes:

            def add(*values, tenant=None):
                for value in values:
                    record = Record(value, headers=((key, tenant or value[:1]),), origin=Origin("in", 0, len(tasks)))
                    tasks.append(asyncio.create_task(routes.deliver(record)))
                return tasks

            try:
                yield add
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)


@pytest.mark.parametrize(
    "status", [429, 401, 403, CODE.RESOURCE_EXHAUSTED, CODE.UNAUTHENTICATED, CODE.PERMISSION_DENIED]
)
async def test_other_tenants_pass_a_paused_one_whose_records_follow_in_order(status, caplog):
    backend = Backend(a=Reply(status, "not you"))
    async with one_partition(backend, "http" if isinstance(status, int) else "grpc") as add:
        tasks = add(b"a1", b"b1", b"a2", b"c1", b"a3", b"b2")
        await until(lambda: tasks[-1].done() and len(backend.tries) > 6)
        assert backend.taken == [b"b1", b"c1", b"b2"]
        assert not backend.health.why_not_ready()
        assert not backend.health.why_stuck()
        assert "not you" in backend.holds.paused[f"{KEY}=a"].why
        assert f"tenant {KEY}=a is paused" in caplog.text
        backend.refusals.clear()
        await asyncio.gather(*tasks)
    assert backend.taken[3:] == [b"a1", b"a2", b"a3"]
    assert not backend.holds.paused


async def test_retry_after_holds_only_its_tenant():
    backend = Backend(a=Reply(429, retry_after=600))
    async with one_partition(backend) as add:
        await asyncio.wait_for(add(b"a1", b"a2", b"b1", b"b2")[-1], 60)
    assert backend.tries == [b"a1", b"b1", b"b2"]


async def test_an_unavailable_backend_is_an_outage_and_keeps_the_order():
    backend = Backend(a=Reply(503))
    async with one_partition(backend) as add:
        add(b"a1", b"b1")
        await until(lambda: len(backend.tries) > 4)
        assert backend.health.why_not_ready()
        assert (backend.taken, backend.holds.paused) == ([], {})


async def test_one_tenants_success_is_no_proof_against_anothers_record():
    backend = Backend(a=Reply(500))
    async with one_partition(backend) as add:
        tasks = add(b"a1", b"b1", b"b2")
        await until(lambda: backend.tries.count(b"a1") > 12 or tasks[0].done())
        assert backend.taken == [b"b1", b"b2"]
        assert not tasks[0].done()
        add(b"sound", tenant=b"a")
        with pytest.raises(Refused):
            await asyncio.wait_for(tasks[0], 60)


async def test_a_tenant_is_paced_at_its_own_rate():
    backend = Backend()
    async with one_partition(backend, per_tenant={"max_bytes_per_second": 1, "overrides": {"b": "1GB"}}) as add:
        await asyncio.wait_for(add(b"a" * 999, b"a2", b"b" * 999, b"b2", b"c1")[-1], 60)
    assert backend.taken == [b"a" * 999, b"b" * 999, b"b2", b"c1"]


@pytest.mark.parametrize("key", ["Authorization", "X-Api-Key"])
async def test_a_secret_that_tells_tenants_apart_is_never_shown(key, caplog):
    caplog.set_level(logging.INFO, "pipeline")
    backend = Backend(a=Reply(401, "hunter22 is wrong"))
    async with one_partition(backend, key=key) as add:
        add(b"a1", tenant=b"Bearer hunter22")
        await until(lambda: backend.holds.paused)
    assert f"{key}=sha256:" in caplog.text
    assert "hunter22" not in caplog.text + repr(backend.holds.paused)


def test_a_paused_tenant_whose_sender_gave_up_is_no_longer_listed():
    holds = Holds()
    holds.pause("gone", "HTTP 429", time.time() - 61)
    holds.pause("retried", "HTTP 429", time.time() - 30)
    assert list(holds.paused) == ["retried"]


def test_idle_tenants_are_forgotten_and_busy_ones_are_not(monkeypatch):
    monkeypatch.setattr(tenants, "MOST_IDLE_TENANTS", 3)
    known = tenants.Tenants(Config(exporters={"otlp_http": exporter(1)}).exporter, holds := Holds())
    first, *others = (Record(b"", headers=((KEY.lower(), b"%d" % number),)) for number in range(20))
    with known.using(first) as busy:
        for record in (first, *others):
            with known.using(record) as tenant:
                tenant.pause("HTTP 401", 60)
        with known.using(first) as again:
            assert again is busy
        assert list(holds.paused) == [f"{KEY}={number}" for number in (0, 17, 18, 19)]


async def test_a_paused_tenant_overflows_and_follows_after_a_restart(topics, new_topic):
    path, topic, backend = topics(), new_topic(4), Backend(a=Reply(429), c=Reply(403))
    sent = [b"%c%02d" % (tenant, number) + b"x" * 20_000 for number in range(12) for tenant in b"abc"]

    def of(tenants):
        return sorted(value for value in sent if value[0] in tenants)

    def run(port):
        path.produce([{"value": value, "headers": [(KEY, value[:1])]} for value in sent])
        settings = {
            "exporters": {"kafka": None, "otlp_http": exporter(port)},
            "overflow": {"kafka": {"topic": topic}},
            "limits": {"max_in_flight_bytes": 100_000, "drain_timeout": "10m"},
        }
        with path.pipeline(**settings) as pipeline:
            pipeline.wait_for(lambda: path.committed() == len(sent), "the input to be finished")
            assert backend.taken == of(b"b")
            assert not pipeline.health.why_not_ready()
            pipeline.stop()
        with path.pipeline(**settings) as pipeline:
            del backend.refusals["a"]
            pipeline.wait_for(lambda: len(backend.taken) == 24, "one tenant to follow")
            backend.refusals.clear()
            pipeline.wait_for(lambda: path.committed() == len(sent) + 24, "the other")
        return path.kafka.read(topic)

    async with BACKENDS["http"](judge=backend.judge) as server:
        stored = await asyncio.to_thread(run, server.port)
    assert sorted(backend.taken) == of(b"abc")
    assert sorted(record.value for record in stored) == of(b"ac")
    assert len({(record.value[:1], record.partition) for record in stored}) == 2
    assert {header(record, "source.topic") for record in stored} == {path.input}
