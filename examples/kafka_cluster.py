"""A throwaway Apache Kafka cluster on loopback, from the jars on Maven Central. Needs Java and Maven, not pytest."""

import asyncio
import base64
import fcntl
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError, for_code
from aiokafka.protocol.admin import CreateAclsRequest

VERSION = "4.4.0"
_CACHE = Path(os.environ.get("OTLP_SYMBOLIZER_TEST_CACHE") or Path.home() / ".cache" / "otlp-symbolizer-tests")
_POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>test</groupId><artifactId>broker</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
</dependencies></project>"""
_SMALL_JVM = ["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
_ACL_RESOURCES, _ACL_OPERATIONS = (
    {"topic": 2, "group": 3},
    {"Read": 3, "Write": 4, "Describe": 8, "DescribeConfigs": 10},
)
_ACL_LITERAL, _ACL_PERMISSIONS = 3, {False: 2, True: 3}


def missing_tool():
    """The name of a program that a cluster needs and this machine lacks, or None."""
    needed = ["java"] if (_CACHE / f"kafka-{VERSION}").exists() else ["java", "mvn"]
    return next((tool for tool in needed if not shutil.which(tool)), None)


def jars():
    directory = _CACHE / f"kafka-{VERSION}"
    _CACHE.mkdir(parents=True, exist_ok=True)
    with open(_CACHE / "kafka.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
                Path(scratch, "pom.xml").write_text(_POM)
                goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=libs"]
                command = ["mvn", "--quiet", "--batch-mode", *goal]
                maven = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
                if maven.returncode:
                    raise RuntimeError(f"Maven could not fetch Kafka:\n{maven.stdout[-2000:]}")
                Path(scratch, "libs").rename(directory)
    return directory


# Below the range of outgoing connections, so that none takes a port while its server is down.
PORTS = random.SystemRandom().sample(range(15_000, 32_000), 17_000)


def free_port():
    """No port is given twice, since its server may not have started yet."""
    while True:
        port = PORTS.pop()
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def run(coroutine):
    """Runs it to its end, whether or not this thread has an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def eventually(condition, what, seconds=120, interval=0.1):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what() if callable(what) else what}")
        time.sleep(interval)
    return value


class Broker:
    def __init__(self, node_id, directory):
        self.node_id, self.directory = node_id, directory
        self.port, self.controller_port = free_port(), free_port()
        self.properties = directory / "node.properties"
        self.process = None
        directory.mkdir(parents=True)

    def java(self, *arguments):
        with open(self.directory / "log", "a") as log:
            command = ["java", *_SMALL_JVM, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{jars()}/*"]
            return subprocess.Popen([*command, *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def log(self):
        return (self.directory / "log").read_text()[-4000:]

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        if not self.running:
            self.process = self.java("kafka.Kafka", self.properties)

    def stop(self, how=signal.SIGKILL):
        if self.running:
            self.process.send_signal(how)
            self.process.wait()


class Cluster:
    """`with Cluster() as kafka:` gives `kafka.bootstrap`, and blocking helpers to make, write and read topics."""

    def __init__(self, nodes=1, properties=None, listeners=None, format_arguments=()):
        """`listeners` adds listeners to the first broker, as {name: security protocol}; `ports` tells where."""
        self._directory = Path(tempfile.mkdtemp(prefix="kafka-"))
        self._properties, self._listeners, self._format_arguments = properties or {}, listeners or {}, format_arguments
        self.brokers = [Broker(node, self._directory / str(node)) for node in range(1, nodes + 1)]
        self.ports = {name: free_port() for name in self._listeners}

    @property
    def addresses(self):
        return [f"127.0.0.1:{broker.port}" for broker in self.brokers]

    @property
    def bootstrap(self):
        return ",".join(self.addresses)

    def __enter__(self):
        try:
            self._format()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._directory, ignore_errors=True)

    def start(self):
        """Starts the brokers that are not running, and waits until all of them serve."""
        for broker in self.brokers:
            broker.start()
        eventually(self._is_up, "Kafka to start", seconds=300, interval=0.5)

    def stop(self):
        for broker in self.brokers:
            broker.stop()

    def configure(self, broker):
        replicas = len(self.brokers)
        extra = self.ports if broker is self.brokers[0] else {}
        ports = {"PLAINTEXT": broker.port, "CONTROLLER": broker.controller_port} | extra
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"} | self._listeners
        settings = {
            "process.roles": "broker,controller",
            "node.id": broker.node_id,
            "controller.quorum.voters": ",".join(f"{b.node_id}@127.0.0.1:{b.controller_port}" for b in self.brokers),
            "listeners": ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
            "controller.listener.names": "CONTROLLER",
            "log.dirs": broker.directory / "data",
            "default.replication.factor": replicas,
            "min.insync.replicas": min(replicas, 2),
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "message.max.bytes": 16 << 20,
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 2 << 20,
        } | self._properties
        broker.properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))

    def _format(self):
        cluster_id = base64.urlsafe_b64encode(b"k" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        for broker in self.brokers:
            self.configure(broker)
            options = ["--cluster-id", cluster_id, "--config", broker.properties, *self._format_arguments]
            broker.process = broker.java("kafka.tools.StorageTool", "format", *options)
        for broker in self.brokers:
            if broker.process.wait():
                raise RuntimeError(f"Kafka could not format its directory:\n{broker.log()}")

    def _is_up(self):
        for broker in self.brokers:
            if not broker.running:
                raise RuntimeError(f"Kafka stopped:\n{broker.log()}")
        try:
            for broker in self.brokers:  # first, since aiokafka logs each refused connection as an error
                socket.create_connection(("127.0.0.1", broker.port)).close()
            return len(self.ask(lambda admin: admin.describe_cluster())["brokers"]) == len(self.brokers)
        except (KafkaError, OSError):
            return False

    def ask(self, question):
        """The result of `await question(admin_client)`."""

        async def ask():
            async with _started(AIOKafkaAdminClient(bootstrap_servers=self.bootstrap)) as admin:
                return await question(admin)

        return run(ask())

    def create_topic(self, name, partitions=1, configs=None, replicas=None):
        settings = {key: str(value) for key, value in (configs or {}).items()}
        topic = NewTopic(name, partitions, replicas or len(self.brokers), topic_configs=settings)
        for _, code, message in self.ask(lambda admin: admin.create_topics([topic])).topic_errors:
            if code:
                raise for_code(code)(message)
        eventually(lambda: sum(leader > 0 for leader in self.leaders(name).values()) == partitions, "leaders")
        return name

    def set_topic_configs(self, topic, configs):
        """Replaces all of the topic's own settings."""
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, {key: str(value) for key, value in configs.items()})
        for response in self.ask(lambda admin: admin.alter_configs([resource])):
            for code, message, *_ in response.resources:
                if code:
                    raise for_code(code)(message)

    def add_acl(self, user, operation, name, resource="topic", allow=True):
        """For a cluster with an authorizer."""
        what, how = _ACL_RESOURCES[resource], _ACL_OPERATIONS[operation]
        request = CreateAclsRequest(what, name, _ACL_LITERAL, f"User:{user}", "*", how, _ACL_PERMISSIONS[allow])
        for code, message in self.ask(lambda admin: admin._send_request(request)).creation_responses:
            if code:
                raise for_code(code)(message)

    def leaders(self, topic):
        """The node id that leads each partition, or -1."""
        return {partition["partition"]: partition["leader"] for partition in self._partitions(topic)}

    def is_in_sync(self, topic):
        return all(len(partition["isr"]) == len(partition["replicas"]) for partition in self._partitions(topic))

    def _partitions(self, topic):
        return self.ask(lambda admin: admin.describe_topics([topic]))[0]["partitions"]

    def committed(self, group, topic=None):
        """The group's offsets, by partition. `topic` chooses for a group that reads several."""
        try:
            offsets = self.ask(lambda admin: admin.list_consumer_group_offsets(group))
        except KafkaError as error:
            if not error.retriable:
                raise
            time.sleep(0.2)  # the coordinator is still loading
            return self.committed(group, topic)
        return {where.partition: entry.offset for where, entry in offsets.items() if topic in (None, where.topic)}

    def produce(self, topic, records, interval=0, **options):
        """Each record is a value, or a dict of `AIOKafkaProducer.send`'s arguments. `interval` is in seconds."""

        async def produce():
            settings = {"enable_idempotence": True, "max_request_size": 1 << 30} | options
            async with _started(AIOKafkaProducer(bootstrap_servers=self.bootstrap, **settings)) as producer:
                sent, started = [], time.monotonic()
                for record in records:
                    if interval:
                        await asyncio.sleep(started + len(sent) * interval - time.monotonic())
                    sent.append(
                        await producer.send(topic, **(record if isinstance(record, dict) else {"value": record}))
                    )
                return await asyncio.gather(*sent)

        return run(produce())

    def end_offsets(self, topic):
        async def ask():
            async with self._reader(topic) as consumer:
                return await consumer.end_offsets(list(consumer.assignment()))

        return {partition.partition: end for partition, end in run(ask()).items()}

    def read(self, topic, at_least=0, keep=lambda record: record, seconds=120):
        """`keep(record)` for all that the topic holds, once that is `at_least` records, by partition and offset."""
        eventually(lambda: sum(self.end_offsets(topic).values()) >= at_least, f"{at_least} in {topic}", seconds, 0.25)

        async def read():
            kept = []
            async with self._reader(topic) as consumer:
                for partition, end in sorted((await consumer.end_offsets(list(consumer.assignment()))).items()):
                    while await consumer.position(partition) < end:
                        fetched = await consumer.getmany(partition, timeout_ms=1000)
                        kept += map(keep, fetched.get(partition, ()))
            return kept

        return run(read())

    @asynccontextmanager
    async def _reader(self, topic):
        partitions = await asyncio.to_thread(self.leaders, topic)
        options = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 20}
        consumer = AIOKafkaConsumer(bootstrap_servers=self.bootstrap, **options)
        consumer.assign([TopicPartition(topic, partition) for partition in partitions])
        async with _started(consumer):
            yield consumer


@asynccontextmanager
async def _started(client):
    try:
        await client.start()
        yield client
    finally:
        stop = client.close if isinstance(client, AIOKafkaAdminClient) else client.stop
        await asyncio.gather(stop(), return_exceptions=True)  # it may raise CancelledError soon after a start
