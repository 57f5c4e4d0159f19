"""The stage beside a Collector that only forwards, and what the stage holds meanwhile."""

import json
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import cycle, islice

import psutil

from benchmarks import inputs
from benchmarks.large_host import large_batch
from benchmarks.measure import compared, cpu_seconds, interleave, limited
from benchmarks.otlp_ends import counting_backend, send_all
from examples.kafka_cluster import Cluster, eventually, free_port
from stages.samples.splitting import split
from symbolizer.common.compression import compress
from tests.support.collector import running_collector
from tests.support.tools import COMMAND

ROUNDS = 9
IDLE_SECONDS, SETTLE_SECONDS = 20, 3
STEADY_ROUNDS, STEADY_SECONDS = 5, 4
# Batches in a backlog, its target, and the batches a second that keep the stage a little over half busy.
WORK = {"node": (240, 0.8, 40), "demo": (1200, 1.0, 140)}
OTLP_ROUNDS, OTLP_BATCHES = 7, 120
ROUTES = {("kafka", "http"): 0.75, ("http", "http"): 1.0, ("grpc", "grpc"): 0.7}  # with their targets
_NAMES = {"kafka": "Kafka", "http": "OTLP/HTTP", "grpc": "OTLP/gRPC"}
LARGE_BATCHES, LARGE_RECORD_BYTES = 16, 16 << 20
_LARGE_RECORDS = {"max.message.bytes": str(LARGE_RECORD_BYTES)}
PEER = "a Collector that only forwards"


class Side:
    """One process between two topics of its own."""

    def __init__(self, kafka, name):
        self.kafka, self.group, self.surplus = kafka, name, 0
        self.source, self.sink = (kafka.create_topic(f"{name}-{end}", 1, _LARGE_RECORDS) for end in ("in", "out"))
        self.sent, self.parts, self.pid, self.listener, self.requests = 0, 1, None, None, None
        self.telemetry = None  # only a stage has it
        consumer = {"group_id": name, "initial_offset": "earliest", "profiles": {"topics": [self.source]}}
        producer = {"profiles": {"topic": self.sink}, "producer": {"compression": "zstd"}}
        self.receivers = {"kafka": {"brokers": kafka.addresses, **consumer}}
        self.exporters = {"kafka": {"brokers": kafka.addresses, **producer}}

    def use_otlp(self, receiver, exporter, backend):
        port, self.requests = backend
        scheme = "http://" if exporter == "http" else ""
        self.exporters = {f"otlp_{exporter}": {"endpoint": f"{scheme}127.0.0.1:{port}", "tls": {"insecure": True}}}
        if receiver != "kafka":
            self.listener = receiver, free_port()
            self.receivers = {"otlp": {"protocols": {receiver: {"endpoint": f"127.0.0.1:{self.listener[1]}"}}}}

    def delivered(self):
        return self.kafka.end_offsets(self.sink)[0] if self.requests is None else len(self.requests)

    def is_done(self):
        if self.parts is None:  # the stage decides how many
            return self.kafka.committed(self.group, self.source).get(0, 0) >= self.sent
        return self.delivered() >= self.sent * self.parts + self.surplus

    def settle(self):
        """Deferral cuts records in the warm-up, and those extra parts must not count toward later rounds."""
        seen = None
        while seen != (seen := self.delivered()):
            time.sleep(SETTLE_SECONDS)
        self.surplus = seen - self.sent * (self.parts or 0)

    def is_exact(self):
        return self.parts is None or self.delivered() == self.sent * self.parts + self.surplus

    def milliseconds_each(self, batches, rate=None):
        before = cpu_seconds(self.pid)
        if self.listener:
            send_all(*self.listener, batches)
        else:
            self.kafka.produce(self.source, batches, interval=1 / rate if rate else 0)
        self.sent += len(batches)
        eventually(self.is_done, self.sink, 300, interval=0.5)
        return (cpu_seconds(self.pid) - before) / len(batches) * 1e3

    def kilobytes_each(self):
        logs = self.kafka.brokers[0].directory.glob(f"data/{self.sink}-0/*.log")
        return sum(log.stat().st_size for log in logs) / self.sent / 1e3


@contextmanager
def running_stage(side, symbols, scratch):
    side.telemetry = f"127.0.0.1:{free_port()}"
    symbolizer = {"cache": {"directory": scratch / "cache"}, "sources": [{"directory": {"path": symbols}}]}
    telemetry = {"endpoint": side.telemetry, "logs": {"level": "error"}}
    deferred = side.kafka.create_topic(f"{side.source}-deferred", 1, _LARGE_RECORDS)
    config = {
        "receivers": side.receivers,
        "symbolizer": symbolizer,
        "exporters": side.exporters,
        "telemetry": telemetry,
        # Only the warm-up feels this delay, as it waits for the executables that have no symbols.
        "defer": {"kafka": {"topic": deferred, "brokers": side.kafka.addresses}, "max_delay": "1s"},
    }
    (path := scratch / f"{side.source}.yaml").write_text(json.dumps(config, default=str))
    with subprocess.Popen([*COMMAND, "run", "--config", path]) as process:
        side.pid = process.pid
        try:
            eventually(lambda: is_ready(side), "the stage")
            yield
        finally:
            process.terminate()


def is_ready(side):
    with suppress(OSError), urllib.request.urlopen(f"http://{side.telemetry}/readyz"):
        return True
    return False


def executables_of(side):
    with urllib.request.urlopen(f"http://{side.telemetry}/executables") as page:
        return json.load(page)["executables"]


def frames_named(side):
    return sum(entry["frames_named"] for entry in executables_of(side))


def is_indexed(side):
    return all(entry["reason"] != "still_indexing" for entry in executables_of(side))


def build_indexes(side, batches):
    """A batch stops waiting after `max_delay`, which a build may outlast."""

    def is_done():
        side.milliseconds_each(batches)
        return is_indexed(side)

    eventually(is_done, "the indexes")


def mapped_indexes(pid, cache):
    """Megabytes of the cache's files that are resident, and this process's share of them."""
    maps = [one for one in psutil.Process(pid).memory_maps() if one.path.startswith(str(cache))]
    return sum(one.rss for one in maps) / 1e6, sum(one.pss for one in maps) / 1e6


def peak_megabytes(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6


def beside_a_collector(scratch):
    with Cluster() as kafka:
        for capture in dict.fromkeys([inputs.largest(), inputs.demo()]):
            count, target, rate = WORK[capture.name]
            batches = list(islice(cycle(capture.batches()), count))
            ours, theirs = Side(kafka, f"{capture.name}-stage"), Side(kafka, f"{capture.name}-collector")
            # Or zstd would find a batch's repeat in the same Kafka batch, and real batches never repeat.
            ours.exporters["kafka"]["producer"]["flush_max_messages"] = len(capture.batches())
            # By default the Collector drops what overflows its queue.
            theirs.exporters["kafka"]["sending_queue"] = {"block_on_overflow": True}
            with (
                running_stage(ours, capture.symbols, scratch),
                running_collector(scratch, theirs.receivers, theirs.exporters) as collector,
            ):
                theirs.pid = collector.pid
                warm_up((ours, theirs), batches)
                costs = costs_of((ours, theirs), ROUNDS, batches)
                assert frames_named(ours) > ours.sent
                note = f"{ours.kilobytes_each():.1f} KB out at zstd level 1, against {theirs.kilobytes_each():.1f} KB"
                work = f"A `{capture.name}` batch, Kafka to Kafka"
                yield compared(work, "ms", *costs, PEER, target, note=note)
                costs = costs_of((ours, theirs), STEADY_ROUNDS, batches[: rate * STEADY_SECONDS], rate)
                yield compared(f"The same, arriving at {rate} a second", "ms", *costs, PEER, None, is_charted=False)
                if capture == inputs.largest():
                    yield from footprint(ours.pid, scratch / "cache")


def of_a_large_host(scratch):
    """Whole, beside a Collector, and then cut to fit Kafka's usual limit."""
    capture = inputs.largest()
    batches = list(islice(cycle([large_batch(capture.batches(), seed) for seed in range(2)]), LARGE_BATCHES))
    with Cluster() as kafka, ExitStack() as stack:
        whole, cut, theirs = sides = [Side(kafka, f"large-{who}") for who in ("stage", "split", "collector")]
        for side in sides:
            side.exporters["kafka"]["producer"]["max_message_bytes"] = 1_000_000 if side is cut else LARGE_RECORD_BYTES
        whole.exporters["kafka"]["max_request_bytes"] = LARGE_RECORD_BYTES
        theirs.exporters["kafka"]["sending_queue"] = {"block_on_overflow": True}
        theirs.pid = stack.enter_context(running_collector(scratch, theirs.receivers, theirs.exporters)).pid
        for side in whole, cut:
            side.parts = None
            stack.enter_context(running_stage(side, capture.symbols, scratch))
            build_indexes(side, batches[:2])
        warm_up(sides, batches)
        before = [(side.delivered(), side.sent) for side in (whole, cut)]
        costs = costs_of(sides, OTLP_ROUNDS, batches)
        parts = [
            (side.delivered() - then) / (side.sent - sent) for side, (then, sent) in zip(sides, before, strict=False)
        ]
        assert frames_named(whole) > whole.sent
        note = (
            f"{parts[0]:g} records out, of {whole.kilobytes_each():,.0f} KB, against {theirs.kilobytes_each():,.0f} KB"
        )
    work = "A 4 MiB batch from a host with many processes, Kafka to Kafka"
    yield compared(work, "ms", costs[0], costs[2], PEER, 0.8, note=note)
    work, note = "That batch, split for a limit of 1 MB", f"{parts[1]:g} records out"
    yield compared(work, "ms", costs[1], costs[0], "the same batch unsplit", 2, note=note, is_charted=False)


def over_otlp(scratch):
    capture = inputs.largest()
    batches = list(islice(cycle(capture.batches()), OTLP_BATCHES))
    with Cluster() as kafka:
        for (receiver, exporter), target in ROUTES.items():
            with ExitStack() as stack:
                ours, theirs = sides = [Side(kafka, f"{receiver}-{exporter}-{who}") for who in ("stage", "collector")]
                for side in sides:
                    side.use_otlp(receiver, exporter, stack.enter_context(counting_backend(exporter)))
                theirs.exporters[f"otlp_{exporter}"]["sending_queue"] = {"block_on_overflow": True}
                stack.enter_context(running_stage(ours, capture.symbols, scratch))
                theirs.pid = stack.enter_context(running_collector(scratch, theirs.receivers, theirs.exporters)).pid
                warm_up(sides, batches)
                costs = costs_of(sides, OTLP_ROUNDS, batches)
                assert frames_named(ours) > ours.sent
            work = f"A `{capture.name}` batch, {_NAMES[receiver]} to {_NAMES[exporter]}"
            yield compared(work, "ms", *costs, PEER, target)


def split_in_four(scratch):
    capture = inputs.largest()
    batch = max(capture.batches(), key=len)
    with Cluster() as kafka, ExitStack() as stack:
        cut, whole = sides = Side(kafka, "split"), Side(kafka, "whole")
        for side in sides:
            side.exporters["kafka"]["producer"]["flush_max_messages"] = 1
        stack.enter_context(running_stage(whole, capture.symbols, scratch))
        warm_up([whole], [batch] * 3)
        whole.milliseconds_each([batch])
        quarters = split(kafka.read(whole.sink, whole.delivered())[-1].value, 4)
        limit = max(len(compress("zstd", quarter)) for quarter in quarters) + 2000
        cut.exporters["kafka"]["producer"]["max_message_bytes"], cut.parts = limit, 4
        stack.enter_context(running_stage(cut, capture.symbols, scratch))
        warm_up(sides, [batch] * 8)
        costs = costs_of(sides, OTLP_ROUNDS, [batch] * 60)
    work = f"A `{capture.name}` batch split in four, Kafka to Kafka"
    yield compared(work, "ms", *costs, "the same batch unsplit", 2, is_charted=False)


def warm_up(sides, batches):
    for side in sides:
        side.milliseconds_each(batches)
        if side.telemetry:
            eventually(partial(is_indexed, side), "the indexes")
            side.settle()


def costs_of(sides, rounds, batches, rate=None):
    costs = interleave(rounds, *(partial(side.milliseconds_each, batches, rate) for side in sides))
    assert all(side.is_exact() for side in sides)
    return costs


def footprint(pid, cache):
    held = peak_megabytes(pid) - mapped_indexes(pid, cache)[0]
    yield limited(
        "Peak memory of that stage, less mapped indexes", "MB", [held], 200, note="records in flight included"
    )
    time.sleep(3)
    before = cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    yield limited("That stage, idle", "% of a core", [(cpu_seconds(pid) - before) / IDLE_SECONDS * 100], 1)


def replicas_share_indexes(scratch):
    capture, cache = inputs.largest(), scratch / "cache"
    with Cluster() as kafka, ExitStack() as replicas:
        shares, sides = [], [Side(kafka, f"replica-{number}") for number in range(3)]
        for side in sides:
            replicas.enter_context(running_stage(side, capture.symbols, scratch))
            build_indexes(side, capture.batches())
            side.milliseconds_each(capture.batches())
            shares.append(sum(mapped_indexes(one.pid, cache)[1] for one in sides if one.pid))
    work = "Resident indexes of three replicas on one cache"
    yield compared(work, "MB", shares[-1:], shares[:1], "one replica", 1.25, note="proportional set size, summed")
