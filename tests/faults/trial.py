"""Three replicas between fresh topics, under load, with faults done to them and a verdict at the end."""

import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from aiokafka.errors import KafkaError

from examples.kafka_cluster import Cluster, eventually
from tests.faults import checker
from tests.faults.load import Load
from tests.support.kafka_backend import Backend
from tests.support.kafka_stage import Stage, kafka_config, merged
from tests.support.kafka_workload import SymbolServer
from tests.support.tools import COMMAND

PARTITIONS, RECORDS_A_SECOND = 6, 40
PATIENCE_SECONDS = 600  # one fault may have to wait out another
NOTICE_SECONDS = 20  # that the stage may take to notice symbols and index them
TOPIC_SETTINGS = {"min.insync.replicas": 2}


def three_brokers():
    return Cluster(3, {"broker.heartbeat.interval.ms": 1000, "broker.session.timeout.ms": 6000})


def patiently(question):
    """The answer of a cluster that may be down just now."""

    def attempt():
        try:
            return [question()]
        except (KafkaError, OSError):
            return None

    return eventually(attempt, "Kafka to answer", PATIENCE_SECONDS, 1)[0]


class Trial:
    def __init__(
        self, cluster, directory, symbols, *, seed=0, outage_seconds=60, max_delay=60, command=COMMAND, to_backend=False
    ):
        """The output is a topic, or with `to_backend` an OTLP backend."""
        self.cluster, self.outage_seconds, self.random = cluster, outage_seconds, random.Random(seed)
        self.name = uuid.uuid4().hex[:8]
        self.directory, self._symbols, self._command, self._max_delay = directory, symbols, command, max_delay
        self.topics = [f"{self.name}-{role}" for role in ("in", "out", "dead", "deferred", "overflow")]
        with ThreadPoolExecutor() as threads:
            made = threads.map(lambda topic: cluster.create_topic(topic, PARTITIONS, TOPIC_SETTINGS), self.topics)
        self.input, self.output, self.dead, self.deferred, self.overflow = made
        self.backend = Backend(checker.see_request) if to_backend else None
        (store := directory / self.name / "store").mkdir(parents=True)
        self.store = store.as_uri()
        self.load = Load(cluster, self.input, PARTITIONS, RECORDS_A_SECOND, self._lag)
        self.brokers_lock, self.disk_lock = threading.Lock(), threading.Lock()
        self.may_refuse = False
        self._stack, self._stages, self._victims = ExitStack(), [], threading.Lock()

    def __enter__(self):
        self.server = self._stack.enter_context(SymbolServer(salt=self.name))
        if self.backend:
            self._stack.enter_context(self.backend)
        self.replicas = [self.new_replica(f"replica-{number}") for number in range(3)]
        return self

    def __exit__(self, *_):
        for stage in self._stages:
            stage.kill()
        if self.load.is_alive():
            self.load.finish(0)
        self._stack.close()

    def new_replica(self, name):
        """Its cache outlives the trial, which spares the next one the first builds."""
        settings = {
            "receivers": {"kafka": {"session_timeout": "10s", "heartbeat_interval": "1s"}},
            "symbolizer": {
                "cache": {"directory": self.directory / "caches" / name},
                "retry_after": {"failed": "3s"},
                "sources": [
                    {"directory": {"path": self._symbols}},
                    {"store": {"url": self.store}},
                    self.server.source,
                ],
            },
            "defer": {"kafka": {"topic": self.deferred}, "max_delay": f"{self._max_delay}s"},
            "overflow": {"kafka": {"topic": self.overflow}},
            "dead_letter": {"max_consecutive": 0},  # the refusing topic makes a run of them
            "limits": {"drain_timeout": "3s"},  # so that rebalances abandon the records that wait
        }
        if self.backend:
            settings["exporters"] = self.backend.exporters
        config = merged(kafka_config(self.cluster.addresses, self.input, self.output, self.dead), settings)
        stage = Stage(self.directory / self.name / name, config, self._command)
        stage.cache = settings["symbolizer"]["cache"]["directory"]
        self._stages.append(stage)
        return stage

    @contextmanager
    def victim(self):
        """A replica that is at work. One fault at a time has its way with the replicas."""
        with self._victims:
            replica = self.random.choice(self.replicas)
            self.wait_for_work(replica)
            yield replica

    def wait_for(self, condition, what):
        return eventually(condition, what, PATIENCE_SECONDS, 0.7)

    def wait_for_work(self, replica):
        before = replica.metric("delivered_records_total")
        replica.wait_for(lambda: replica.metric("delivered_records_total") > before, "work", PATIENCE_SECONDS)

    def total(self, metric, **labels):
        return sum(replica.metric(metric, **labels) for replica in self.replicas)

    def outputs_so_far(self):
        if self.backend:
            return len(self.backend.taken)
        return sum(patiently(lambda: self.cluster.end_offsets(self.output)).values())

    def partitions_of(self, replica):
        """Of the input."""
        lines = replica.get("/metrics")[1].splitlines()
        return sum(line.startswith("otlp_symbolizer_consumer_lag_records{") and self.input in line for line in lines)

    def _lag(self):
        """As one replica sees it, and none if it is stopped, so that the load goes on."""
        replica = random.choice(self.replicas)
        return len(self.replicas) * replica.metric("consumer_lag_records", topic=self.input)

    def run(self, faults, records, at_once=1):
        for replica in self.replicas:
            replica.start()
        # The load waits for the last rebalance, since any other would be a fault.
        self.wait_for(lambda: all(self.partitions_of(replica) == 2 for replica in self.replicas), "a settled group")
        self.load.start()
        for replica in self.replicas:
            self.wait_for_work(replica)
        with ThreadPoolExecutor(at_once) as threads:
            list(threads.map(self._inflict, faults))
        self.load.finish(max(records, self.load.acknowledged + 100))
        return self._judge(faults)

    def _inflict(self, fault):
        time.sleep(self.random.uniform(0, 2))
        fault(self)

    def _judge(self, faults):
        self.wait_for(self._is_caught_up, "the lag to return to zero")
        statuses = [replica.stop() for replica in self.replicas]
        inputs, dead_letters = self._read(self.input, checker.see_input), self._read(self.dead, checker.see_dead_letter)
        deferred, overflowed = (set(self._read(topic, checker.tag_of)) for topic in (self.deferred, self.overflow))
        if self.backend:
            inputs, outputs, dead_letters = checker.by_tag(inputs), self.backend.taken, checker.by_tag(dead_letters)
        else:
            outputs = self._read(self.output, checker.see_output)
        verdict = checker.check(
            inputs,
            outputs,
            dead_letters,
            may_repeat=any(getattr(fault, "may_repeat", False) for fault in faults),
            may_refuse=self.may_refuse,
            must_be_named=lambda tag: self.load.had_symbols_within(tag, self._max_delay - NOTICE_SECONDS),
            in_order=None if faults else lambda tag: tag not in deferred,
        )
        verdict.deferred, verdict.overflowed = len(deferred), len(overflowed)
        verdict.expect(verdict.records >= self.load.acknowledged, "Kafka itself lost some input")
        verdict.expect(statuses == [0, 0, 0], f"the replicas ended with the statuses {statuses}")
        verdict.expect(not any("Traceback" in stage.log for stage in self._stages), "a replica logged a traceback")
        return verdict

    def _read(self, topic, keep):
        return patiently(lambda: self.cluster.read(topic, keep=keep))

    def _is_caught_up(self):
        for replica in self.replicas:
            assert replica.running, f"a replica exited by itself:\n{replica.log[-4000:]}"
        is_quiet = all(replica.get("/readyz")[0] == 200 for replica in self.replicas)
        if not is_quiet or self.total("consumer_lag_records") or self.total("in_flight_bytes"):
            return False
        return all(
            patiently(partial(self._is_committed, topic)) for topic in (self.input, self.deferred, self.overflow)
        )

    def _is_committed(self, topic):
        return sum(self.cluster.committed(self.input, topic).values()) == sum(self.cluster.end_offsets(topic).values())
