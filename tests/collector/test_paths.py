"""The stage between real Collectors, from the configurations that we ship."""

import asyncio
import random
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial

import grpc
import pytest
import yaml
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from examples import demo_capture
from examples.kafka_cluster import free_port
from pipeline.delivery.interfaces import Record, TooLarge
from stages.otlp.outline import take_apart
from tests.collector.checks import assert_names_intact, is_drained, samples_by_process
from tests.pipeline.otlp.harness import Authority, exporting
from tests.pipeline.otlp.peers import Reply, grpc_backend, http_backend, refuse_empty_keys, send_grpc, send_http
from tests.support.collector import PROFILES_GATE, collector_binary, running_collector
from tests.support.kafka_stage import Stage, header, merged
from tests.support.tools import COMMAND, ROOT

CONFIGS = ROOT / "configs"
BATCHES = demo_capture.batches()
TENANT = {"X-Scope-OrgID": "team-a"}
LARGE = {"max.message.bytes": 16777216}


def address():
    return f"127.0.0.1:{free_port()}"


def port_of(endpoint):
    return int(endpoint.rpartition(":")[2])


@pytest.fixture(scope="module")
def cache(tmp_path_factory, demo_symbols):
    """With the indexes built, so that a short `max_delay` costs no names."""
    directory = tmp_path_factory.mktemp("cache")
    options = "--symbols", demo_symbols, "--cache-dir", directory, "--output", "-"
    subprocess.run([*COMMAND, "replay", demo_capture.PROFILES, *options], check=True, capture_output=True)
    return directory


@pytest.fixture
def stage(tmp_path, cache, demo_symbols, monkeypatch):
    """`stage(name, changes)` is a stage with that shipped file, and the changes laid over it."""
    monkeypatch.setenv("SYMBOLS_DIRECTORY", str(demo_symbols))

    def stage(name, changes):
        own = {"telemetry": None, "symbolizer": {"cache": {"directory": cache}, "max_wait": "5m"}}
        return Stage(tmp_path, merged(merged(yaml.safe_load((CONFIGS / name).read_text()), own), changes))

    return stage


@contextmanager
def backend(directory, protocol, **listener):
    """A Collector that stores what it gets. Yields its endpoint, and a list that is filled once it has stopped."""
    endpoint, file, stored = address(), directory / "stored.otlp", []
    receivers = {"otlp": {"protocols": {protocol: {"endpoint": endpoint} | listener}}}
    with running_collector(directory, receivers, {"file": {"path": file, "format": "proto"}}, "backend"):
        yield endpoint, stored
    stored += demo_capture.batches(file)


def shipped_collector(directory, name, environment, receivers=None, exporters=None):
    base = CONFIGS / "collector" / f"{name}.yaml"
    return running_collector(directory, receivers or {}, exporters or {}, name, base, environment)


def profile_into(endpoint, send=send_grpc, batches=BATCHES):
    for batch in batches:
        outcome = asyncio.run(send(port_of(endpoint), batch, TENANT))
        assert outcome.ok, outcome


def count_samples(messages):
    return sum(
        len(one.samples) for message in messages for resource in take_apart(message) for one in resource.profiles()
    )


def wait_for_delivery(running, records):
    running.wait_for(lambda: running.metric("delivered_records_total") >= records, f"{records} records", 300)


@pytest.mark.parametrize("path", sorted((CONFIGS / "collector").iterdir()), ids=lambda path: path.name)
def test_the_collector_accepts_our_configurations(path, tmp_path):
    # Only the profiler's own distribution has its receiver, so another stands in for it.
    text = path.read_text().replace("  profiling:", "  otlp: {protocols: {grpc: }}").replace("[profiling]", "[otlp]")
    (file := tmp_path / path.name).write_text(text)
    subprocess.run([collector_binary(), "validate", PROFILES_GATE, f"--config=file:{file}"], check=True)


@pytest.mark.parametrize("encoding", ["otlp_proto", "otlp_json"])
def test_collector_to_kafka_to_us_to_kafka_to_collector(encoding, stage, kafka, new_topic, tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_BROKERS", kafka.bootstrap)
    raw, deferred, named, dead, entrance = new_topic(3), new_topic(3), new_topic(3), new_topic(), address()

    def reading(topic):
        return {"kafka": {"group_id": topic, "profiles": {"topics": [topic], "encoding": encoding}}}

    def writing(topic):
        return {"kafka": {"profiles": {"topic": topic, "encoding": encoding}}}

    ends = {"receivers": reading(raw), "exporters": writing(named), "dead_letter": {"kafka": {"topic": dead}}}
    ends["defer"] = {"kafka": {"topic": deferred}, "max_delay": "3s"}  # libc's symbols never come
    with (
        backend(tmp_path, "grpc") as (endpoint, stored),
        shipped_collector(tmp_path, "out-of-kafka", {"BACKEND_ENDPOINT": endpoint}, receivers=reading(named)),
        stage("kafka.yaml", ends) as running,
        shipped_collector(tmp_path, "into-kafka", {"LISTEN_ENDPOINT": entrance}, exporters=writing(raw)),
    ):
        profile_into(entrance)
        for group, topic in ((raw, raw), (raw, deferred), (named, named)):
            running.wait_for(partial(is_drained, kafka, group, topic), f"the commits on {topic}")
        assert running.stop() == 0
    assert_names_intact(stored)
    assert {dict(record.headers)["X-Scope-OrgID"] for record in kafka.read(named)} == {b"team-a"}


@pytest.mark.parametrize("path", ["otlp", "kafka", "pyroscope", "parca"])
async def test_each_shipped_path_keeps_tenants_apart(path, stage, kafka, new_topic, tmp_path, monkeypatch):
    """The backend has gRPC's default limit, and the second tenant's batch is larger."""
    entrance, ours, raw, named = address(), address(), new_topic(configs=LARGE), new_topic(configs=LARGE)
    large = ProfilesData.FromString(BATCHES[1])
    while large.ByteSize() < 4_600_000:
        large.resource_profiles.extend(list(large.resource_profiles)[:100])
    sent = {"team-a": BATCHES[0], "team-b": large.SerializeToString(), "": BATCHES[2]}

    def reading(topic):
        return {"kafka": {"group_id": topic, "profiles": {"topics": [topic]}}}

    def writing(topic):
        return {"kafka": {"profiles": {"topic": topic}}}

    def received():
        return {
            tenant: samples_by_process(
                request.body for request in list(server.requests) if request.headers.get("x-scope-orgid", "") == tenant
            )
            for tenant in sent
        }

    def run():
        with ExitStack() as stack:
            changes = {"defer": None, "overflow": None, "dead_letter": None, "uploads": None}
            if path == "otlp":
                stack.enter_context(shipped_collector(tmp_path, "into-symbolizer", {}))
            else:
                changes["receivers"] = reading(raw)
                stack.enter_context(shipped_collector(tmp_path, "into-kafka", {}, exporters=writing(raw)))
            if path == "kafka":
                changes["exporters"] = writing(named)
                stack.enter_context(shipped_collector(tmp_path, "out-of-kafka", {}, receivers=reading(named)))
            if path == "pyroscope":
                changes["exporters"] = {"otlp_http": {"max_bytes_per_second": "100MB"}}
            running = stack.enter_context(stage(f"{path}.yaml", changes)).wait_until_ready()
            for tenant, batch in sent.items():
                assert asyncio.run(send_grpc(port_of(entrance), batch, {"X-Scope-OrgID": tenant} if tenant else {})).ok
            expected = {tenant: samples_by_process([batch]) for tenant, batch in sent.items()}
            running.wait_for(lambda: received() == expected, "each tenant's samples")

    async with (http_backend if path == "pyroscope" else grpc_backend)() as server:
        variables = {"LISTEN_ENDPOINT": entrance, "SYMBOLIZER_ENDPOINT": ours, "GRPC_ENDPOINT": ours}
        variables |= {"HTTP_ENDPOINT": address(), "KAFKA_BROKERS": kafka.bootstrap, "SYMBOL_STORE": tmp_path.as_uri()}
        variables |= dict.fromkeys(("BACKEND_ENDPOINT", "PARCA_ENDPOINT"), f"127.0.0.1:{server.port}")
        for name, value in (variables | {"PYROSCOPE_URL": f"http://127.0.0.1:{server.port}"}).items():
            monkeypatch.setenv(name, value)
        await asyncio.to_thread(run)


@pytest.mark.parametrize("name", ["into-symbolizer", "into-kafka"])
def test_a_collector_acknowledges_nothing_that_a_restart_would_lose(name, tmp_path):
    entrance, nobody = address(), address()
    environment = {"LISTEN_ENDPOINT": entrance, "SYMBOLIZER_ENDPOINT": nobody, "KAFKA_BROKERS": nobody}
    with shipped_collector(tmp_path, name, environment):
        outcome = asyncio.run(send_grpc(port_of(entrance), BATCHES[0], timeout=1))
    assert outcome.status in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


def test_the_shipped_limits_fit_a_busy_hosts_batch(kafka, new_topic, tmp_path):
    topic, entrance = new_topic(configs=LARGE), address()
    batch = ProfilesData.FromString(BATCHES[1])
    batch.resource_profiles[0].schema_url = random.Random(1).randbytes(4 << 20).hex()
    environment = {"LISTEN_ENDPOINT": entrance, "KAFKA_BROKERS": kafka.bootstrap}
    with shipped_collector(tmp_path, "into-kafka", environment, exporters={"kafka": {"profiles": {"topic": topic}}}):
        profile_into(entrance, batches=[batch.SerializeToString()])
        assert kafka.read(topic, 1, lambda record: len(record.value) > 8 << 20) == [True]


def test_collector_to_us_to_collector_over_grpc(stage, tmp_path, monkeypatch):
    """With zstd both ways, which grpcio would refuse."""
    ours, entrance = address(), address()
    monkeypatch.setenv("GRPC_ENDPOINT", ours)
    monkeypatch.setenv("HTTP_ENDPOINT", address())
    with (
        backend(tmp_path, "grpc") as (endpoint, stored),
        stage("otlp.yaml", {"exporters": {"otlp_grpc": {"endpoint": endpoint, "compression": "zstd"}}}) as running,
        shipped_collector(tmp_path, "into-symbolizer", {"LISTEN_ENDPOINT": entrance, "SYMBOLIZER_ENDPOINT": ours}),
    ):
        running.wait_until_ready()
        profile_into(entrance)
        wait_for_delivery(running, len(BATCHES))
        assert running.stop() == 0
    assert_names_intact(stored)


@pytest.mark.parametrize(
    ("protocol", "settings"),
    [("grpc", {"compression": "gzip"}), ("http", {"compression": "zstd"}), ("http", {"encoding": "json"})],
)
def test_collector_to_us_to_collector_with_mutual_tls(protocol, settings, stage, tmp_path):
    authority, ours, entrance = Authority(tmp_path), address(), address()
    serving = {"tls": authority.identity | {"client_ca_file": authority.ca_file}}
    sending = settings | {"tls": authority.identity | {"ca_file": authority.ca_file, "insecure": False}}
    receivers = {"otlp": {"protocols": {"http": {"endpoint": entrance}}}}
    token = {"headers": {"Authorization": "Bearer s3cret"}, "sending_queue": {"enabled": False}, "timeout": "5m"}
    listener = serving | {"endpoint": ours, "auth": {"bearer_token": "s3cret"}}
    with backend(tmp_path, protocol, **serving) as (endpoint, stored):
        changes = {
            "receivers": {"otlp": {"timeout": "5m", "protocols": {"grpc": None, "http": None, protocol: listener}}},
            "exporters": {"otlp_grpc": None, f"otlp_{protocol}": sending | {"endpoint": f"https://{endpoint}"}},
        }
        exporters = {f"otlp_{protocol}": sending | token | {"endpoint": f"https://{ours}"}}
        with stage("otlp.yaml", changes) as running, running_collector(tmp_path, receivers, exporters):
            running.wait_until_ready()
            profile_into(entrance, send_http)
            # Nothing queues, so each answer meant that the last Collector had the batch, and a kill loses none.
    assert_names_intact(stored)


@pytest.mark.parametrize(
    ("protocol", "limit"), [("grpc", {"max_recv_msg_size_mib": 1}), ("http", {"max_request_body_size": 1 << 20})]
)
async def test_a_collectors_size_limit_asks_for_smaller_parts(protocol, limit, tmp_path):
    with backend(tmp_path, protocol, **limit) as (endpoint, _):
        for compression in ("none", "gzip"):
            async with exporting(protocol, port_of(endpoint), compression=compression) as exporter:
                with pytest.raises(TooLarge):
                    await exporter.send(Record(BATCHES[1] + b"\xfa\x07\x80\x80\x80\x04" + bytes(8 << 20)))


def test_otlp_to_kafka_keeps_the_tenant_and_no_other_header(stage, kafka, new_topic):
    topic, ours = new_topic(), address()
    exporter = {"brokers": kafka.bootstrap, "profiles": {"topic": topic}}
    changes = {
        "receivers": {"otlp": {"timeout": "5m", "protocols": {"grpc": None, "http": {"endpoint": ours}}}},
        "exporters": {"otlp_grpc": None, "kafka": exporter},
    }
    with stage("otlp.yaml", changes) as running:
        running.wait_until_ready()
        profile_into(ours, send_http)
    records = kafka.read(topic)
    assert_names_intact([record.value for record in records])
    assert {tuple(record.headers) for record in records} == {(("X-Scope-OrgID", b"team-a"),)}


async def test_kafka_to_a_backend_like_pyroscope(stage, kafka, new_topic, monkeypatch):
    """It refuses us at first, then a backlog as too old, then whatever is large or has an empty key."""
    raw, dead, deferred, overflow, accepted = new_topic(), new_topic(), new_topic(), new_topic(), []

    def is_finished():
        """Deferral cuts records, so the count of deliveries does not tell. Records move in this order."""
        return all(
            kafka.committed(raw, one).get(0, 0) == kafka.end_offsets(one)[0] for one in (raw, deferred, overflow)
        )

    def judge(request):
        if request.headers["x-scope-orgid"] == "late":
            return Reply(400, "profile is older than 1h")
        reply = Reply(413) if len(request.body) > 20_000 else refuse_empty_keys(request)
        accepted.extend([request] if reply.status is None else [])
        return reply

    backlog = [{"value": BATCHES[1], "headers": [("X-Scope-OrgID", b"late")]}] * 5
    kafka.produce(raw, backlog + [{"value": batch, "headers": [("X-Scope-OrgID", b"team-a")]} for batch in BATCHES])
    changes = {
        "receivers": {"kafka": {"group_id": raw, "profiles": {"topics": [raw]}}},
        "exporters": {"otlp_http": {"retry_on_failure": {"max_interval": "100ms"}}},
        "dead_letter": {"kafka": {"topic": dead}, "max_consecutive": 2},
        "defer": {"kafka": {"topic": deferred}, "max_delay": "3s"},
        "overflow": {"kafka": {"topic": overflow}},
    }
    async with http_backend(judge=lambda request: Reply(401, "no org id")) as pyroscope:
        monkeypatch.setenv("KAFKA_BROKERS", kafka.bootstrap)
        monkeypatch.setenv("PYROSCOPE_URL", f"http://127.0.0.1:{pyroscope.port}")
        with stage("pyroscope.yaml", changes) as running:
            await asyncio.to_thread(running.wait_for, lambda: running.metric("paused_tenants") == 2, "pauses", 300)
            status, why = running.get("/readyz")
            assert status == 200 and "X-Scope-OrgID=team-a is paused" in why and "HTTP 401: no org id" in why
            assert running.get("/healthz")[0] == 200 and kafka.read(dead) == []
            pyroscope.judge = judge
            await asyncio.to_thread(running.wait_for, is_finished, "every topic", 300)
            assert running.get("/readyz")[0] == 200 and running.metric("delivered_records_total", outcome="split")
            assert running.stop() == 0
    assert_names_intact([request.body for request in accepted])
    assert {request.headers["x-scope-orgid"] for request in accepted} == {"team-a"}
    letters = kafka.read(dead)
    assert {header(record, "error") for record in letters} == {"HTTP 400: profile is older than 1h"}
    assert count_samples(record.value for record in letters) == count_samples([BATCHES[1]] * 5)
    assert count_samples(request.body for request in accepted) == count_samples(BATCHES)
    assert kafka.committed(raw, raw) == {0: len(backlog) + len(BATCHES)}
