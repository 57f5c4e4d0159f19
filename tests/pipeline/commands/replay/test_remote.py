"""Inputs from a real broker and a real S3 server, and publishing."""

import asyncio
import gzip
import json
import os

import pytest

from examples.demo_capture import PROFILES, batches
from examples.kafka_cluster import run
from pipeline.commands.replay.inputs.topics import TopicRange, topic_input
from pipeline.config.root import Config
from stages.formats.otlp_json import to_json
from symbolizer.store.client import Store
from tests.pipeline.otlp.peers import Reply, http_backend, refuse_empty_keys
from tests.support.batches import frames_of, nest
from tests.support.meaning import framed
from tests.support.s3 import S3Server

NOON = 4_102_488_000_000  # 2100-01-01T12:00:00Z in milliseconds, which retention will not reach


def test_a_topic_between_offsets_or_times(replay, tmp_path, kafka, new_topic, demo_batches, named):
    topic = new_topic(2, {"message.timestamp.after.max.ms": str(2**62)})
    values = [*demo_batches[:3], to_json(demo_batches[3]), *demo_batches[4:]]
    kafka.produce(
        topic, [{"value": v, "partition": n % 2, "timestamp_ms": NOON + n * 1000} for n, v in enumerate(values)]
    )
    url = f"kafka://{kafka.bootstrap}/{topic}"

    replay(url, "--from", "2100-01-01T12:00:02Z", "--to", "2100-01-01T12:00:06Z", "--output", "out")
    assert list(map(frames_of, batches(tmp_path / "out"))) == [frames_of(named[n]) for n in (2, 4, 3, 5)]
    replay(url, "--from", 1, "--to", 3, "--partition", 0, "--output", "out")
    assert batches(tmp_path / "out") == [named[2], named[4]]
    assert kafka.committed("otlp-symbolizer") == {}


def test_dead_letters_are_published_with_their_keys_and_headers(
    replay, tmp_path, kafka, new_topic, demo_batches, named
):
    dead, output = new_topic(), new_topic()
    headers = [("X-Scope-OrgID", b"shop"), ("symbolizer.error", b"it was refused")]
    values = [demo_batches[1], b"\x0a\x7frubbish", None, demo_batches[2]]
    kafka.produce(dead, [{"value": value, "key": b"host", "headers": headers} for value in values])
    config = {
        "exporters": {"kafka": {"brokers": kafka.addresses, "profiles": {"topic": output}}},
        "dead_letter": {"kafka": {"topic": dead}},
    }
    (tmp_path / "config").write_text(json.dumps(config))

    replay(f"kafka:///{dead}", "--config", "config", "--output", "out", status=1)
    assert kafka.read(output) == []  # it takes --publish
    said = replay(f"kafka:///{dead}", "--config", "config", "--publish", status=1).stderr
    assert f"topic {dead}, partition 0, offset 1: " in said
    published = kafka.read(output, 2)
    assert [(record.key, record.value) for record in published] == [(b"host", named[1]), (b"host", named[2])]
    assert headers[0] in published[0].headers and "symbolizer.error" not in dict(published[0].headers)
    assert kafka.end_offsets(dead) == {0: 4}


async def test_a_backend_gets_inline_attributes_and_its_refusals_are_reported(replay, tmp_path, named):
    replies = Reply(400, "too old"), Reply(message="one was empty", rejected=1)
    async with http_backend(*replies, judge=refuse_empty_keys) as backend:
        config = {"exporters": {"otlp_http": {"endpoint": f"http://127.0.0.1:{backend.port}"}}}
        (tmp_path / "config").write_text(json.dumps(config))
        said = (await asyncio.to_thread(replay, PROFILES, "--config", "config", "--publish", status=1)).stderr
    assert [frames_of(request.body) for request in backend.requests] == list(map(frames_of, named))
    first, second, last = (line for line in said.splitlines() if line.startswith("error: "))
    assert "record 1 " in first and "too old" in first
    assert "record 2 " in second and "one was empty" in second
    assert "2 parts" in last


async def test_a_server_error_for_one_batch_of_a_file_is_reported(replay, tmp_path, named):
    async with http_backend(Reply()) as backend:
        backend.judge = lambda request: Reply(500, "oops") if request.body == backend.requests[1].body else Reply()
        exporter = {"endpoint": f"http://127.0.0.1:{backend.port}", "retry_on_failure": {"initial_interval": "10ms"}}
        (tmp_path / "config").write_text(json.dumps({"exporters": {"otlp_http": exporter}}))
        result = await asyncio.to_thread(replay, PROFILES, "--config", "config", "--publish", status=1)
    first, _ = (line for line in result.stderr.splitlines() if line.startswith("error: "))
    assert "record 2 " in first and "oops" in first
    taken = [request.body for request in backend.requests if request.body != backend.requests[1].body]
    assert list(map(frames_of, taken)) == list(map(frames_of, named[:1] + named[2:]))


@pytest.mark.parametrize(("brokers", "logs_in"), [("", True), ("127.0.0.1:1", True), ("127.0.0.1:2", False)])
def test_a_login_goes_only_to_its_own_brokers(brokers, logs_in):
    login = {"sasl": {"mechanism": "PLAIN", "username": "me", "password": "secret"}}
    config = Config(receivers={"kafka": {"brokers": ["127.0.0.1:1"], "auth": login}})
    assert bool(topic_input(f"kafka://{brokers}/t", config, TopicRange()).client.auth.sasl) == logs_in


def test_a_prefix_and_an_object_in_s3(replay, tmp_path, demo_batches, named):
    objects = {"day/9": framed(demo_batches[:4]), "day/10.gz": gzip.compress(framed(demo_batches[4:])), "days": b"no"}
    with S3Server() as s3:
        for key, content in objects.items():
            run(Store(s3.url("archive"), s3.options, patient=True).write(key, content))
        environment = os.environ | s3.environment
        replay(s3.url("archive/day/"), s3.url("archive/day/9"), "--output", "out", env=environment)
        assert "there are no objects at" in replay(s3.url("none"), "--output", "out", env=environment, status=1).stderr
    assert batches(tmp_path / "out") == named  # the object that is named twice counts once


def test_a_dead_letter_that_is_still_over_a_limit_is_reported_and_not_published(
    replay, tmp_path, kafka, new_topic, demo_batches, named
):
    dead, output = new_topic(), new_topic()
    kafka.produce(dead, [demo_batches[1] + nest(2, body=nest(2) * 5000), demo_batches[1]])
    config = {
        "exporters": {"kafka": {"brokers": kafka.addresses, "profiles": {"topic": output}}},
        "limits": {"max_locations": 5000},
    }
    (tmp_path / "config").write_text(json.dumps(config))
    said = replay(f"kafka://{kafka.bootstrap}/{dead}", "--config", "config", "--publish", status=1).stderr
    assert "offset 0: " in said and "over limits.max_locations (5000)" in said
    assert [record.value for record in kafka.read(output, 1)] == [named[1]]


def test_records_are_chosen_by_header_and_merging_tenants_is_a_warning(
    replay, tmp_path, kafka, new_topic, demo_batches, named
):
    topic, tenants = new_topic(), [b"shop", b"bank", b"shop"]
    headers = [[("X-Scope-OrgID", tenant), ("authorization", b"secret of " + tenant)] for tenant in tenants]
    kafka.produce(
        topic, [{"value": value, "headers": each} for value, each in zip(demo_batches, headers, strict=False)]
    )
    exporter = {"endpoint": "http://127.0.0.1:9", "include_metadata_keys": ["Authorization"]}
    (tmp_path / "config").write_text(json.dumps({"exporters": {"otlp_http": exporter}}))
    command = f"kafka://{kafka.bootstrap}/{topic}", "--config", "config", "--output", "out"

    said = replay(*command).stderr
    assert "2 tenants were merged (authorization, x-scope-orgid=bank; authorization, x-scope-orgid=shop)" in said
    assert "secret" not in said
    said = replay(*command, "--header", "x-scope-ORGID=sh*").stderr
    assert batches(tmp_path / "out") == [named[0], named[2]]
    assert "--header left out 1 record" in said and "tenants" not in said
