"""Asks each topic's cluster, and prints a table and the findings."""

import asyncio
from dataclasses import replace

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.protocol.metadata import MetadataRequest

from pipeline.commands.listing import print_table
from pipeline.commands.topics.rules import Finding, NeededTopic, Rules, Topic, describe_retention, needed_topics
from pipeline.config.root import Config
from pipeline.kafka.client.cluster import RETRY_SECONDS, Cluster, Unreachable, describe, describe_code
from pipeline.kafka.topic_settings import Unreadable, read_settings
from pipeline.terminal import Failure, count_of, say

_HEADINGS = "TOPIC", "ROLE", "STATE", "PARTITIONS", "REPLICAS", "SIZE LIMIT", "RETENTION"
_LOOKS_AFTER_CREATING = 30  # a new topic takes a moment to reach every broker


async def check_topics(config: Config, *, create: bool, partitions: int | None) -> None:
    """Raises `Failure` if a topic is missing or unfit. One that exists is never changed."""
    rules, rows, said, unfit = Rules(config), [], [], 0
    for needed in needed_topics(config):
        try:
            state, topic, findings = await _check(needed, rules, create, partitions)
        except Unreachable as outage:
            raise Failure(str(outage)) from None
        if topic and needed.role == "input":
            rules.note_input(topic)
        if any(finding.level == "error" for finding in findings):
            state, unfit = "unfit" if topic else state, unfit + 1
        rows.append((needed.name, needed.role, state, *_columns(topic)))
        said += [f"{finding.level}: the topic {needed.name} {finding.text}" for finding in findings]
    if not rows:
        print("This configuration uses no Kafka topic.")
    print_table(_HEADINGS, rows)
    for line in said:
        say(line)
    if unfit:
        raise Failure(f"{count_of(unfit, 'topic is', 'topics are')} missing or unfit")


async def _check(
    needed: NeededTopic, rules: Rules, create: bool, partitions: int | None
) -> tuple[str, Topic | None, list[Finding]]:
    cluster, state = Cluster(needed.connection), "ok"
    code, topic = await _look_up(cluster, needed.name)
    if code == errors.UnknownTopicOrPartitionError.errno:
        if not create:
            return "missing", None, [Finding("error", f"does not exist in {cluster.name}: make it with --create")]
        new_partitions, replicas, settings = rules.new_topic(needed, topic.brokers, partitions)
        if why := await _create(cluster, NewTopic(needed.name, new_partitions, replicas, topic_configs=settings)):
            return "missing", None, [Finding("error", f"could not be created in {cluster.name}: {why}")]
        state, (code, topic) = "created", await _look_up(cluster, needed.name, _LOOKS_AFTER_CREATING)
    if code:
        is_denied = code == errors.TopicAuthorizationFailedError.errno
        why = "this user has no ACL for it" if is_denied else describe_code(code)
        return "unknown", None, [Finding("error", f"cannot be checked: {why}")]
    findings = []
    try:
        topic = replace(topic, settings=await read_settings(cluster, needed.name))
    except Unreadable as error:
        state = "unchecked"
        findings.append(Finding("warning", f"has settings that only the DescribeConfigs ACL shows ({error})"))
    return state, topic, [*findings, *rules.findings(needed, topic)]


async def _look_up(cluster: Cluster, name: str, looks: int = 1) -> tuple[int, Topic]:
    """Kafka's error code, and the topic without its settings."""
    answer = await cluster.ask(MetadataRequest([name], allow_auto_topic_creation=False))
    [(code, *_, partitions)] = answer.topics
    if code and looks > 1:
        await asyncio.sleep(RETRY_SECONDS / 2)
        return await _look_up(cluster, name, looks - 1)
    replicas = min((len(replicas) for _, _, _, replicas, *_ in partitions), default=0)
    return code, Topic(len(partitions), replicas, len(answer.brokers), None)


async def _create(cluster: Cluster, topic: NewTopic) -> str | None:
    """Why it failed. It is no failure that somebody else was quicker."""
    admin = AIOKafkaAdminClient(**cluster.client_options)
    try:
        await admin.start()
        [(_, code, *message)] = (await admin.create_topics([topic])).topic_errors
    except (errors.KafkaError, OSError) as error:
        return describe(error)
    finally:
        await admin.close()
    if code in (0, errors.TopicAlreadyExistsError.errno):
        return None
    if code in (errors.TopicAuthorizationFailedError.errno, errors.ClusterAuthorizationFailedError.errno):
        return "this user lacks the Create ACL"
    return next(filter(None, message), describe_code(code))


def _columns(topic: Topic | None) -> tuple[str, ...]:
    counts = (str(topic.partitions), str(topic.replicas)) if topic else ("", "")
    if not (topic and topic.settings):
        return *counts, "", ""
    return *counts, str(topic.settings.max_message_bytes), describe_retention(topic.settings.retention_seconds)
