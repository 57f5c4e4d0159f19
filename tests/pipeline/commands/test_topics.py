"""`otlp-symbolizer topics`, against a real broker. Replication needs more brokers, so only its rules are tested."""

import json
import uuid

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from examples.kafka_cluster import free_port
from pipeline.commands.topics.rules import Rules, Topic, needed_topics
from pipeline.config.root import Config
from pipeline.kafka.topic_settings import TopicSettings
from tests.support.kafka_stage import kafka_config
from tests.support.tools import ROOT, cli

ROLES = "input", "output", "defer", "overflow", "dead_letter"
LARGE = {"max.message.bytes": 16 << 20}


@pytest.fixture
def topics(tmp_path):
    def topics(brokers, names, *flags):
        config = kafka_config(brokers, names["input"], names["output"])
        config |= {role: {"kafka": {"topic": names[role]}} for role in ROLES[2:]}
        (tmp_path / "c.yaml").write_text(json.dumps(config))
        return cli("topics", "--config", tmp_path / "c.yaml", *flags)

    return topics


def settings_of(kafka, name):
    [answer] = kafka.ask(lambda admin: admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)]))
    return {key: value for key, value, *_ in answer.resources[0][-1]}


def test_missing_topics_are_named_and_then_made_to_suit_the_input(topics, kafka, new_topic):
    names = {role: f"t-{uuid.uuid4().hex}" for role in ROLES}
    names["input"] = new_topic(3, {"max.message.bytes": 20 << 20, "retention.ms": 200_000_000})
    before = topics(kafka.bootstrap, names)
    assert before.returncode == 1 and before.stderr.count("make it with --create") == 4
    assert set(kafka.ask(lambda admin: admin.list_topics())) & set(names.values()) == {names["input"]}
    for state in ("created", "ok"):
        after = topics(kafka.bootstrap, names, "--create")
        assert (after.returncode, after.stderr) == (0, "")
        assert after.stdout.splitlines()[3].split()[:5] == [names["defer"], "deferred", state, "3", "1"]
    deferred = settings_of(kafka, names["defer"])
    assert (int(deferred["max.message.bytes"]), deferred["retention.ms"]) == (21 << 20, "200000000")


def test_each_fault_is_named_and_no_topic_is_changed(topics, kafka, new_topic):
    names = {
        "input": new_topic(2, {"max.message.bytes": 1 << 20}),
        "output": new_topic(1, LARGE | {"min.insync.replicas": 2}),
        "defer": new_topic(2, LARGE | {"retention.ms": 60_000}),
        "overflow": new_topic(2, LARGE | {"cleanup.policy": "compact,delete"}),
        "dead_letter": new_topic(1, {"max.message.bytes": 1000}),
    }
    result = topics(kafka.bootstrap, names, "--create")
    expected = [
        ("error", "input", "max.message.bytes"),
        ("warning", "output", "fewer partitions"),
        ("error", "output", "min.insync.replicas"),
        ("error", "defer", "below defer.max_delay"),
        ("error", "overflow", "is compacted"),
        ("error", "dead_letter", "max.message.bytes"),
    ]
    *lines, last = result.stderr.splitlines()
    assert (result.returncode, last) == (1, "error: 5 topics are missing or unfit"), result.stderr
    for line, (level, role, says) in zip(lines, expected, strict=True):
        assert line.startswith(f"{level}: the topic {names[role]} ") and says in line
    assert settings_of(kafka, names["defer"])["retention.ms"] == "60000"


def test_a_cluster_that_does_not_answer_is_one_sentence(topics):
    result = topics(f"127.0.0.1:{free_port()}", dict(zip(ROLES, ROLES, strict=True)))
    assert result.returncode == 1 and result.stderr.startswith("error: Cannot reach Kafka at 127.0.0.1")
    assert len(result.stderr.splitlines()) == 1


def test_without_kafka_there_is_nothing_to_check():
    result = cli("topics", "--config", ROOT / "configs" / "otlp.yaml")
    assert (result.returncode, result.stdout) == (0, "This configuration uses no Kafka topic.\n")


@pytest.mark.parametrize(
    ("replicas", "in_sync", "says"), [(3, 2, []), (1, 1, ["raise it to 3"]), (3, 1, ["min.insync.replicas to 2"])]
)
def test_replication_on_five_brokers(replicas, in_sync, says):
    config = Config(receivers={"kafka": {}})
    [needed], rules = needed_topics(config), Rules(config)
    topic = Topic(12, replicas, 5, TopicSettings(16 << 20, 86_400, float("inf"), False, in_sync))
    assert [finding.text[-len(end) :] for finding, end in zip(rules.findings(needed, topic), says, strict=True)] == says
    _, new_replicas, settings = rules.new_topic(needed, 5, None)
    assert (new_replicas, settings["min.insync.replicas"]) == (3, "2")
