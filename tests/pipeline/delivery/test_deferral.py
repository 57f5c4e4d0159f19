"""`defer` on a real broker. Each word of a value after the first stands for an executable."""

import asyncio
import json
import os
import shutil
import time
import uuid

import pytest

from examples.kafka_cluster import free_port
from pipeline.config.root import Config
from pipeline.delivery.interfaces import Record
from pipeline.run import open_delivery
from pipeline.telemetry.health import Health
from pipeline.telemetry.metrics import REGISTRY
from tests.pipeline.otlp.peers import BACKENDS, SENDERS
from tests.support.batches import Builder
from tests.support.kafka_pipeline import Gate, Symbols, values
from tests.support.kafka_samples import host_batch, marks
from tests.support.kafka_stage import Stage, header
from tests.support.kafka_workload import SymbolServer
from tests.support.naming import build_id, functions_of, names_of


@pytest.fixture
def path(topics, new_topic):
    path = topics()
    path.deferred = new_topic()
    return path


def deferring(path, symbols, max_delay="1h", **changes):
    return path.pipeline(pool=symbols, defer={"kafka": {"topic": path.deferred}, "max_delay": max_delay}, **changes)


def released(reason):
    return REGISTRY.get_sample_value("otlp_symbolizer_released_records_total", {"topic": "deferred", "reason": reason})


def test_a_record_waits_across_a_restart_and_leaves_as_it_came(path):
    forged = [
        ("symbolizer.waiting_since", b"1"),
        ("symbolizer.source.topic", b"x"),
        ("symbolizer.encoding", b"otlp_json"),
    ]
    path.produce([b"first", {"value": b"late app", "key": b"k", "headers": [("mine", b"1"), *forged]}, b"third"])
    symbols, before = Symbols(b"app"), released("ready")
    with deferring(
        path, symbols, limits={"drain_timeout": "10m", "stuck_timeout": "1ms"}, symbolizer={"max_wait": "0"}
    ) as pipeline:
        pipeline.wait_for(lambda: pipeline.held() == 1 and path.committed() == 3, "the record to wait")
        assert not pipeline.health.why_stuck()
        pipeline.stop()  # which would time out if the drain waited for it
    assert values(path.outputs()) == [b"first", b"third"]
    with deferring(path, symbols) as pipeline:
        pipeline.wait_for(lambda: pipeline.held() == 1, "the record to be read again")
        symbols.supply(*symbols.lacking)
        pipeline.wait_for(lambda: path.committed() == 4, "a commit in the deferred topic")
    [late] = path.outputs()[2:]
    assert (late.value, late.key) == (b"late app", b"k")
    assert [name for name, _ in late.headers] == [
        "mine",
        *(f"symbolizer.source.{x}" for x in ("topic", "partition", "offset")),
    ]
    assert (header(late, "source.topic"), header(late, "source.offset")) == (path.input, "1")
    assert values(path.kafka.read(path.deferred)) == [b"late app"]
    assert released("ready") == before + 1


def test_the_deadline_counts_from_the_deferral_and_latest_skips_no_deferred_record(path):
    def since(seconds_ago):
        return [("symbolizer.waiting_since", b"%d" % ((time.time() - seconds_ago) * 1000))]

    stored = {b"new app": since(0), b"due app": since(3598), b"overdue app": since(4000), b"foreign app": []}
    path.kafka.produce(path.deferred, [{"value": value, "headers": headers} for value, headers in stored.items()])
    path.produce([b"skipped"])
    before = released("max_delay")
    with deferring(path, Symbols(b"app"), receivers={"kafka": {"initial_offset": "latest"}}) as pipeline:
        pipeline.wait_for(lambda: released("max_delay") == before + 3, "three to leave")
    assert sorted(values(path.outputs())) == [b"due app", b"foreign app", b"overdue app"]
    assert len(path.kafka.read(path.deferred)) == 4


def test_a_backlog_beyond_the_budget_holds_up_neither_the_input_nor_later_symbols(path):
    path.produce([*(b"%d-%b never" % (n, b"x" * 50_000) for n in range(30)), b"behind app", b"plain"])
    symbols = Symbols(b"never", b"app")
    with deferring(path, symbols, limits={"max_in_flight_bytes": 300_000}) as pipeline:
        pipeline.wait_for(lambda: pipeline.held() == 31, "all of them to wait")
        symbols.supply(b"app")
        assert values(path.outputs(2)) == [b"plain", b"behind app"]
        symbols.supply(*symbols.lacking)
        pipeline.wait_for(lambda: path.committed() == 63, "both topics to be finished")
    assert len(set(values(path.outputs()))) == len(path.outputs()) == 32


def test_a_record_that_the_deferred_topic_refuses_is_delivered_in_order(path, new_topic):
    path.deferred = new_topic(1, {"max.message.bytes": "2000"})
    records = [os.urandom(5000).hex().encode() + b" app", b"next"]
    path.produce(records)
    with deferring(path, Symbols(b"app")):
        assert values(path.outputs(2)) == records
    assert not path.dead_letters()


def test_json_is_deferred_as_it_came_and_a_group_of_its_own_reads_it(path):
    class Everything(Symbols):
        def pending(self, executables):
            return list(self.lacking)

    value = json.dumps({"dictionary": {"stringTable": ["", "word"]}}).encode()
    path.produce([value])
    symbols, defer = Everything(b"app"), {"kafka": {"topic": path.deferred, "group_id": str(uuid.uuid4())}}
    json_input = {"kafka": {"profiles": {"encoding": "otlp_json"}}}
    with path.pipeline(pool=symbols, defer=defer, receivers=json_input) as pipeline:
        pipeline.wait_for(lambda: pipeline.held() == 1, "the record to wait")
        symbols.supply(*symbols.lacking)
        assert values(path.outputs(1)) == [b"\x12\x08\x2a\x00\x2a\x04word"]
    assert values(path.kafka.read(path.deferred)) == [value]


def test_bad_records_in_the_deferred_topic_do_not_count_as_a_bad_deploy(path):
    path.kafka.produce(path.deferred, [{"value": None, "key": b"k"}] * 3)
    with deferring(path, Symbols(), dead_letter={"max_consecutive": 1}) as pipeline:
        pipeline.wait_for(lambda: path.committed() == 3, "all three to be set aside")
    assert len(path.dead_letters()) == 3


def test_symbols_supplied_after_an_otlp_request_still_name_it(path, tmp_path, demo_symbols):
    router, builder = demo_symbols / "router.debug", Builder()
    start, _ = functions_of(router)["main"]
    builder.process([builder.location(builder.mapping(gnu=build_id(router)), start)], {})
    batch = builder.bytes()
    port, symbols = free_port(), tmp_path / "symbols"
    symbols.mkdir()
    settings = path.settings(
        receivers={"kafka": None, "otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{port}"}}}},
        symbolizer={"sources": [{"directory": {"path": symbols}}]},
        defer={"kafka": {"topic": path.deferred, "group_id": path.input}},
    )
    with Stage(tmp_path / "stage", settings) as stage:
        stage.wait_until_ready()
        asyncio.run(SENDERS["http"](port, batch, None))
        assert values(path.kafka.read(path.deferred)) == [batch]
        stage.wait_for(lambda: stage.metric("oldest_waiting_seconds", topic="deferred"), "the record to wait")
        assert not path.outputs()
        shutil.copy(router, symbols)
        stage.wait_for(lambda: stage.metric("released_records_total", reason="ready"), "the record to leave", 300)
        assert stage.stop() == 0
    [output] = path.outputs()
    assert names_of(output.value) == [["main"]]
    assert (output.headers, path.committed()) == ((), 1)


def test_only_the_resource_that_runs_a_late_program_waits(path, tmp_path, demo_symbols):
    router, builder = demo_symbols / "router.debug", Builder(host_batch({1: [], 2: []}))
    start, _ = functions_of(router)["main"]
    builder.process([builder.location(builder.mapping(gnu=build_id(router)), start)], {})
    (symbols := tmp_path / "symbols").mkdir()
    sources = {"sources": [{"directory": {"path": symbols}}]}
    path.produce([builder.bytes()])
    with Stage(
        tmp_path / "stage", path.settings(symbolizer=sources, defer={"kafka": {"topic": path.deferred}})
    ) as stage:
        [stored] = path.kafka.read(path.deferred, 1)
        [early] = path.outputs()
        shutil.copy(router, symbols)
        late = path.outputs(2)[1]
        assert stage.stop() == 0
    assert (marks(early.value), marks(stored.value), names_of(late.value)) == ([1, 2], [0], [["main"]])
    assert header(early, "part").startswith("1/2@")
    assert header(late, "part") == "2" + header(early, "part")[1:]
    assert header(late, "source.offset") == header(early, "source.offset") == "0"


def test_a_source_that_is_slow_about_the_vdso_holds_nothing(path, tmp_path):
    with SymbolServer() as server:
        vdso, builder = server.new_executable(has_symbols=False, held=True, silent=True), Builder()
        builder.process([builder.location(builder.mapping("linux-vdso.1.so", gnu=vdso.gnu_id), 0x100)])
        path.produce([builder.bytes()])
        symbols = {"sources": [server.source], "max_wait": "1h"}
        with Stage(
            tmp_path / "stage", path.settings(symbolizer=symbols, defer={"kafka": {"topic": path.deferred}})
        ) as stage:
            stage.wait_for(path.outputs, "the record")
            assert stage.metric("frames_total", reason="still_indexing") == 1
    assert not path.kafka.read(path.deferred)


def test_the_sticky_assignor_is_refused_beside_a_waiting_topic():
    ends = {"receivers": {"kafka": {"group_rebalance_strategies": ["range", "sticky"]}}, "exporters": {"kafka": {}}}
    for section in ("defer", "overflow"):
        [(_, why)] = Config(**ends, symbolizer={"sources": []}, **{section: {"kafka": {}}}).why_it_cannot_run()
        assert "sticky" in why


async def test_publishing_needs_neither_topic():
    nowhere = {"kafka": {"brokers": [f"127.0.0.1:{free_port()}"]}}
    async with BACKENDS["http"]() as backend, asyncio.timeout(60):
        exporters = {"otlp_http": {"endpoint": f"http://127.0.0.1:{backend.port}"}}
        config = Config(exporters=exporters, defer=nowhere, overflow=nowhere)
        async with open_delivery(config, Gate(), Health()) as deliver:
            await deliver(Record(b"late app"))
    assert [request.body for request in backend.requests] == [b"late app"]
