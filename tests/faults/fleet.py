"""A fleet's ordinary life: rollouts, short-lived programs and refusals, with each sample counted at the backend.

Only the stage's commands and keys are used, so `--command` can name another release. Some targets are times.
"""

import argparse
import hashlib
import itertools
import logging
import shutil
import signal
import sys
import tempfile
import time
import urllib.error
import urllib.request
import uuid
from collections import Counter
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import psutil
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import ExportProfilesServiceResponse

from examples.kafka_cluster import Cluster, eventually, free_port
from tests.support.kafka_backend import TENANT_HEADER, Backend
from tests.support.kafka_samples import host_batch, marks
from tests.support.kafka_stage import Stage, kafka_config, merged
from tests.support.kafka_workload import LoopbackServer
from tests.support.tools import COMMAND


def unknown(number):
    return hashlib.sha1(b"%d" % number).hexdigest()


class Fleet(ExitStack):
    """Fresh topics, a backend, and replicas that start and stop between them."""

    def __init__(self, cluster, directory, command=COMMAND):
        super().__init__()
        self.cluster, self.command, self._name = cluster, command, uuid.uuid4().hex[:8]
        self.directory, self._replicas = directory / self._name, itertools.count()
        self.symbols = self.directory / "symbols"
        self.symbols.mkdir(parents=True)
        self.input, self.dead, self.deferred, self.overflow = (
            cluster.create_topic(f"{self._name}-{role}") for role in ("in", "dead", "deferred", "overflow")
        )
        self.backend = self.enter_context(Backend(lambda _, body: (time.monotonic(), marks(body))))

    def start(self, max_delay="1h", cache="cache", **changes):
        sources = [{"directory": {"path": self.symbols}}]
        settings = {
            "receivers": {"kafka": {"heartbeat_interval": "500ms"}},
            "symbolizer": {"sources": sources, "cache": {"directory": self.directory / cache}},
            "exporters": self.backend.exporters,
            "defer": {"kafka": {"topic": self.deferred}, "max_delay": max_delay},
            "overflow": {"kafka": {"topic": self.overflow}},
        }
        config = merged(merged(kafka_config(self.cluster.addresses, self.input, "", self.dead), settings), changes)
        stage = Stage(self.directory / f"replica-{next(self._replicas)}", config, self.command)
        return self.enter_context(stage).wait_until_ready()

    def produce(self, values, topic=None, tenant="a", interval=0, waiting_since=None):
        headers = [(TENANT_HEADER, tenant.encode())]
        if waiting_since:
            headers.append(("symbolizer.waiting_since", b"%d" % (waiting_since * 1000)))
        self.cluster.produce(topic or self.input, [{"value": each, "headers": headers} for each in values], interval)

    @property
    def counts(self):
        return Counter(mark for _, found in list(self.backend.taken) for mark in found)

    @property
    def repeats(self):
        return sum(count - 1 for count in self.counts.values())

    def wait_for_samples(self, count, seconds=120):
        """How many different ones the backend has once that is `count`, or the time is up."""
        with suppress(TimeoutError):
            eventually(lambda: len(self.counts) >= count, "samples", seconds, 0.2)
        return len(self.counts)

    def wait_until_committed(self, topic, seconds=120):
        def is_committed():
            return self.cluster.committed(self.input, topic).get(0) == self.written(topic)

        eventually(is_committed, f"the commits of {topic}", seconds, 0.5)

    def written(self, topic):
        return self.cluster.end_offsets(topic)[0]

    def dead_marks(self):
        return Counter(mark for found in self.cluster.read(self.dead, keep=lambda r: marks(r.value)) for mark in found)


def clean_restarts(fleet):
    """One record waits for good, 20 behind it have left; two clean restarts."""
    values = [host_batch({0: [unknown(0)]}), *(host_batch({mark: []}) for mark in range(1, 21))]
    fleet.produce(values, fleet.deferred, waiting_since=time.time())
    for last in (21, 22, 23):  # a record at the end shows when a replica has read all before it
        stage = fleet.start()
        fleet.produce([host_batch({last: []})], fleet.deferred, waiting_since=time.time())
        fleet.wait_for_samples(last)
        assert stage.stop() == 0
    count = sum(fleet.counts[mark] for mark in range(21))
    return f"The backend has {count}", count == 20


def sigterm_in_release(fleet, records=15_000):
    """SIGTERM while records are being released, behind one that still waits."""
    fleet.backend.delay = 0.02
    fleet.produce([host_batch({0: [unknown(0)]})], fleet.deferred, waiting_since=time.time())
    values = [host_batch({mark: [unknown(0)]}) for mark in range(1, records + 1)]
    fleet.produce(values, fleet.deferred, waiting_since=time.time() - 3600 + 10)
    stage = fleet.start()
    fleet.wait_for_samples(records // 10)
    assert stage.stop() == 0
    sent = len(fleet.counts)
    fleet.start()
    count = fleet.wait_for_samples(records, 300)
    return f"{fleet.repeats:,} of the {sent:,} sent came again; {count:,} in all", (fleet.repeats, count) == (
        0,
        records,
    )


def unknown_program_in_every_batch(fleet, batches=20, within=2):
    """A host starts an unknown program in every batch."""
    fleet.start()
    values = [host_batch({2 * at + 1: [], 2 * at + 2: [unknown(at)]}) for at in range(batches)]
    started = time.monotonic()
    fleet.produce(values, interval=0.25)
    count = fleet.wait_for_samples(batches, 10 * within)
    waits = [at - started - mark // 2 * 0.25 for at, found in fleet.backend.taken for mark in found]
    is_met = set(fleet.counts) == set(range(1, 2 * batches, 2)) and max(waits) < within
    return f"{count} of {batches} other resources left, within {max(waits, default=0):.1f} s", is_met


def new_pod(fleet):
    """A new pod with an empty cache and a shared store, and programs long known to be missing."""
    (store := fleet.directory / "store").mkdir()
    shared = {"sources": [{"store": {"url": store.as_uri(), "share_indexes": True}}]}
    stage = fleet.start("5s", symbolizer=shared)
    fleet.produce(host_batch({mark: [unknown(mark % 13)]}) for mark in range(13))
    fleet.wait_for_samples(13)
    assert stage.stop() == 0
    stage = fleet.start("5s", "another cache", symbolizer=shared)
    fleet.produce(host_batch({mark: [unknown(mark % 13)]}) for mark in range(13, 273))
    fleet.wait_for_samples(273)
    count = stage.metric("deferred_records_total")
    return f"It deferred {count:.0f} of 260", not count


def _naming_missing(executables, in_each):
    return [host_batch({0: list(map(unknown, range(at, at + in_each)))}) for at in range(0, executables, in_each)]


def many_missing(fleet, in_each=100):
    """Waiting records name 120,000 missing executables: at first, after a restart, and when they are due."""
    fleet.produce(values := _naming_missing(120_000, in_each), fleet.deferred, waiting_since=time.time())
    results, is_met = [], True
    for first, max_delay in ((1, "1h"), (101, "1h"), (201, "1s")):
        stage, silent, deadline = fleet.start(max_delay), 0, time.monotonic() + 180
        process = psutil.Process(stage.process.pid)
        for mark in range(first, first + 100, 5):
            fleet.produce(host_batch({each: []}) for each in range(mark, mark + 5))
            silent += stage.get("/healthz")[0] != 200
        while process.cpu_percent(2) > 5 and time.monotonic() < deadline:
            silent += stage.get("/healthz")[0] != 200
        flowed = len(fleet.counts.keys() & range(first, first + 100))
        peak = int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000
        results.append(f"{flowed} of 100 flowed, {silent} probes unanswered, {peak:.0f} MB")
        is_met &= (flowed, silent) == (100, 0) and peak < 300
        if max_delay == "1s":
            fleet.wait_until_committed(fleet.deferred)
        assert stage.stop() == 0
    return "; ".join(results), is_met and fleet.counts[0] == len(values)


def remembered_misses(fleet):
    """50,000 remembered misses, then SIGHUP; 100,000, then SIGTERM."""
    stage, values = fleet.start("1s"), _naming_missing(100_000, 100)
    process = psutil.Process(stage.process.pid)

    def feed(some):
        fleet.produce(some)
        fleet.wait_until_committed(fleet.input, 300)
        fleet.wait_until_committed(fleet.deferred, 300)
        eventually(lambda: process.cpu_percent(2) < 5, "an idle stage")

    feed(values[:500])
    before = sum(process.cpu_times()[:2])
    process.send_signal(signal.SIGHUP)
    time.sleep(5)
    reload = sum(process.cpu_times()[:2]) - before
    feed(values[500:])
    stopping = time.monotonic()
    assert stage.stop() == 0
    stopped = time.monotonic() - stopping
    return f"{reload:.2f} s of CPU; {stopped:.1f} s to stop", reload < 1 and stopped < 20


def tenant_refused_for_good(fleet, records=21_000):
    """A tenant is refused for good, with its records before 200 of another in the overflow topic."""
    with fleet.backend.throttling("refused"):
        fleet.produce([host_batch({0: []})] * records, fleet.overflow, "refused", waiting_since=time.time())
        fleet.produce((host_batch({at: []}) for at in range(1, 201)), fleet.overflow, waiting_since=time.time())
        fleet.start()
        started = time.monotonic()
        count, took = fleet.wait_for_samples(200), time.monotonic() - started
        time.sleep(5)
        moved = fleet.written(fleet.overflow) - records - 200
        time.sleep(3)
        is_calm = fleet.written(fleet.overflow) - records - 200 == moved
    return f"{count} of 200 followed in {took:.0f} s; {moved:,} were moved", count == 200 and is_calm


class _Forbidding(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)

    def log_message(self, *_):
        pass


def registry_refuses(fleet):
    """A registry answers 403, and a missing executable runs in 40 images."""
    host = fleet.enter_context(LoopbackServer(_Forbidding)).url.removeprefix("http://")
    (logins := fleet.directory / "logins.json").write_text("{}")
    image = {"registries": [host], "tls": {"insecure": True}, "credentials_file": logins}
    stage = fleet.start("3s", symbolizer={"sources": [{"image": image}]})

    def running_in(number):
        return host_batch({number: [unknown(0)]}, {"container.image.name": f"{host}/app-{number}:1"})

    fleet.produce([running_in(0)])
    fleet.wait_for_samples(1)
    fleet.produce(map(running_in, range(1, 41)), interval=0.25)
    fleet.wait_for_samples(41)
    count = stage.metric("deferred_records_total") - 1
    return f"{count:.0f} of the 40 later records were deferred", not count


_SAMPLES = 238
_LARGE = host_batch(dict.fromkeys(range(_SAMPLES), ()))


def _takes_only_halves(otherwise):
    """Answers 413 to the whole, and `otherwise()` to a part with the last sample."""
    return lambda body: 413 if len(found := marks(body)) == _SAMPLES else _SAMPLES - 1 in found and otherwise()


def part_refused(fleet):
    """The backend takes one part of a split record and refuses the next."""
    fleet.backend.judge = _takes_only_halves(lambda: 400)
    fleet.start()
    fleet.produce([_LARGE])
    fleet.wait_until_committed(fleet.input)
    both = fleet.counts + fleet.dead_marks()
    return f"The backend and the dead letter hold {both.total()} of {_SAMPLES}", both == Counter(range(_SAMPLES))


def request_repeated(fleet):
    """A sender times out, and repeats a request of which one part was delivered."""
    port, answers = free_port(), [503]
    fleet.backend.judge = _takes_only_halves(lambda: answers[0])
    otlp = {"protocols": {"http": {"endpoint": f"127.0.0.1:{port}"}}, "timeout": "3s"}
    topics = {"kafka": {"brokers": fleet.cluster.addresses}}
    fleet.start(receivers={"kafka": None, "otlp": otlp}, dead_letter=topics, defer=None, overflow=None)

    def post():
        url, headers = f"http://127.0.0.1:{port}/v1development/profiles", {"Content-Type": "application/x-protobuf"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return direct.open(urllib.request.Request(url, _LARGE, headers)).close() or True
        except urllib.error.HTTPError as error:
            return error.close()

    eventually(lambda: not post() and fleet.counts, "a part to be delivered")
    answers[0] = None
    eventually(post, "the request to be taken")
    return f"{fleet.counts.total()} of {_SAMPLES} samples", fleet.counts == Counter(range(_SAMPLES))


def all_profiles_rejected(fleet):
    """A partial success rejects every profile of a request."""
    answer = ExportProfilesServiceResponse(partial_success={"rejected_profiles": 2, "error_message": "too old"})
    fleet.backend.judge = lambda _: answer.SerializeToString()
    fleet.start()
    fleet.produce([host_batch({1: [], 2: []})])
    fleet.wait_until_committed(fleet.input)
    return f"{fleet.dead_marks().total()} of 2 samples are in a dead letter", fleet.dead_marks() == Counter([1, 2])


def upgrade(fleet):
    """`--command` leaves waiting records and commits, this version takes over, and then they change back."""
    other = fleet.command
    with fleet.backend.throttling("late"):
        stage = fleet.start()
        fleet.produce(host_batch({mark: [unknown(mark)]}) for mark in range(10))
        fleet.produce((host_batch({mark: []}) for mark in range(10, 20)), tenant="late")
        fleet.produce(host_batch({mark: []}) for mark in range(20, 30))
        fleet.wait_until_committed(fleet.input)
        assert stage.stop() == 0
    fleet.command = COMMAND
    stage = fleet.start("1s")
    fleet.wait_for_samples(30)
    assert stage.stop() == 0
    fleet.command = other
    fleet.start()
    fleet.produce([host_batch({30: []})])
    count = fleet.wait_for_samples(31)
    return f"{count} of 31 samples, {fleet.repeats} repeated", fleet.counts == Counter(range(31))


ROWS = {
    row.__name__: row
    for row in (
        clean_restarts,
        sigterm_in_release,
        unknown_program_in_every_batch,
        new_pod,
        many_missing,
        remembered_misses,
        tenant_refused_for_good,
        registry_refuses,
        part_refused,
        request_repeated,
        all_profiles_rejected,
        upgrade,
    )
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.fleet", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS), help="the rows to measure")
    parser.add_argument("--command", nargs="+", default=COMMAND, help="the otlp-symbolizer to run")
    arguments, passed = parser.parse_args(), True
    logging.disable()  # aiokafka logs every retry
    directory = Path(tempfile.mkdtemp(prefix="fleet-"))
    print(f"The stage's logs are in {directory}, which is kept if a target is missed.\n", file=sys.stderr)
    print("| Situation | Measured | Target |\n|---|---|---|", flush=True)
    with Cluster() as cluster:
        for name in arguments.only:
            with Fleet(cluster, directory, arguments.command) as fleet:
                try:
                    measured, is_met = ROWS[name](fleet)
                except (AssertionError, TimeoutError) as error:
                    measured, is_met = f"Broke off: {str(error).partition(chr(10))[0]}", False
            passed &= is_met
            print(f"| {ROWS[name].__doc__} | {measured} | {'met' if is_met else 'MISSED'} |", flush=True)
    if passed:
        shutil.rmtree(directory)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
