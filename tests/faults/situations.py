"""Six situations in which symbols are late or something is slow, each measured against its target on a real broker.

The targets are times, so run it on an idle machine. The stage has its default settings, but for what a situation names.
"""

import argparse
import itertools
import logging
import os
import shutil
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from examples import demo_capture
from examples.kafka_cluster import Cluster, eventually
from tests.faults.faults import upload
from tests.support.batches import Builder
from tests.support.kafka_backend import TENANT_HEADER, Backend
from tests.support.kafka_stage import Stage, header, kafka_config, merged
from tests.support.kafka_workload import SUPPLIED_BATCHES, SymbolServer, is_named

BATCH = SUPPLIED_BATCHES[2]
_BROKERS_CLOCK = {"message.timestamp.type": "LogAppendTime"}


class Output(NamedTuple):
    at: float  # Unix time
    waited: float  # seconds since its input was written
    named: bool


class Setup(ExitStack):
    """One replica between fresh topics, with a directory, a store and a symbol server as its sources."""

    def __init__(self, cluster, directory):
        super().__init__()
        self.cluster, self.directory, self._written_at = cluster, directory, {}

    def prepare(self, *, partitions=1, defer=True, answer_seconds=0, backend=None):
        name = uuid.uuid4().hex[:8]
        self.input, self.output, self.deferred, overflow = (
            self.cluster.create_topic(f"{name}-{role}", partitions, _BROKERS_CLOCK)
            for role in ("in", "out", "deferred", "overflow")
        )
        self.server = self.enter_context(SymbolServer(name, answer_seconds))
        (store := self.directory / f"{name}-store").mkdir()
        self.store = store.as_uri()
        sources = [{"directory": {"path": self.directory / "symbols"}}, {"store": {"url": self.store}}]
        settings = {
            "symbolizer": {"sources": [*sources, self.server.source], "cache": {"directory": self.directory / "cache"}},
            "defer": {"kafka": {"topic": self.deferred}} if defer else None,
        }
        if backend:
            settings |= {"exporters": backend.exporters, "overflow": {"kafka": {"topic": overflow}}}
        config = merged(kafka_config(self.cluster.addresses, self.input, self.output), settings)
        self.stage = Stage(self.directory / name, config)

    def start(self):
        self.enter_context(self.stage).wait_until_ready()

    def start_warm(self, **options):
        """With the capture's own programs indexed."""
        self.prepare(**options)
        self.start()
        self.cluster.produce(self.input, SUPPLIED_BATCHES)
        self.stage.wait_for(lambda: self.stage.metric("sent_bytes_total") and self._is_idle(), "a warm stage", 300)

    def _is_idle(self):
        return not any(map(self.stage.metric, ("pool_acquiring", "consumer_lag_records", "in_flight_bytes")))

    def produce(self, records, interval=0):
        """Returns where each was written."""
        written = self.cluster.produce(self.input, records, interval, max_batch_size=1 << 19)
        self._written_at |= {(each.partition, each.offset): each.timestamp / 1000 for each in written}
        return [(each.partition, each.offset) for each in written]

    def outputs(self, seconds):
        """By where the input was written, at the time of its last part. It waits this long at most for all."""

        def is_finished(topic):
            committed = self.cluster.committed(self.input, topic)
            return sum(committed.values()) == sum(self.cluster.end_offsets(topic).values())

        with suppress(TimeoutError):
            eventually(lambda: is_finished(self.input) and is_finished(self.deferred), "output", seconds, 2)

        def see(record):
            source = int(header(record, "source.partition")), int(header(record, "source.offset"))
            at = record.timestamp / 1000
            return source, Output(at, at - self._written_at.get(source, at), is_named(record.value))

        parts = self.cluster.read(self.output, keep=see)
        have_names = {source for source, part in parts if part.named}
        return {source: part._replace(named=source in have_names) for source, part in parts}


def named(outputs, sources):
    return sum(source in outputs and outputs[source].named for source in sources)


def waits(outputs, sources):
    return [outputs[source].waited if source in outputs else float("inf") for source in sources]


def late_upload(setup):
    """Symbols are uploaded 15 s after the deploy."""
    setup.start_warm()
    executable = setup.server.new_executable(has_symbols=False)
    sources = setup.produce([executable.put_in(BATCH)] * 60, interval=0.25)
    upload(executable, setup.store, setup.directory)
    uploaded, outputs = time.time(), setup.outputs(330)
    count, last = named(outputs, sources), max(output.at for output in outputs.values()) - uploaded
    return f"{count} of 60 named, the last {last:.1f} s after the upload", count == 60 and last <= 20


def slow_file(setup):
    """A symbol server takes 40 s over one file."""
    setup.start_warm()
    slow = setup.server.new_executable(trickle_seconds=40).put_in(BATCH)
    first, *behind = setup.produce([slow, *[BATCH] * 160], interval=0.25)
    outputs = setup.outputs(330)
    longest, is_whole = max(waits(outputs, behind)), named(outputs, [first])
    how = f"{'named' if is_whole else 'unnamed'} after {waits(outputs, [first])[0]:.0f} s"
    return f"They waited {longest:.1f} s at most, and it left {how}", longest < 5 and is_whole


def cold_start(setup):
    """A cold start on 1,000 records: 100 programs that debuginfod has, 1,000 that it lacks, 0.25 s an answer."""
    setup.prepare(answer_seconds=0.25)
    programs, records = [setup.server.new_executable() for _ in range(100)], []
    for program in itertools.islice(itertools.cycle(programs), 1000):
        batch = Builder(program.put_in(BATCH))
        lacking = batch.mapping("liblacking.so", gnu=setup.server.new_executable(has_symbols=False).gnu_id)
        batch.process([batch.location(lacking, 0x1000)])
        records.append(batch.bytes())
    sources, started = setup.produce(records), time.time()
    setup.start()
    outputs = setup.outputs(900)
    count, last = named(outputs, sources), max(output.at for output in outputs.values()) - started
    return f"{count:,} of 1,000 named, the last {last:.0f} s after the start", count == 1000


def slow_partition(setup, defer):
    """A slow new executable every 10 s on one partition of four, at 6 MB/s."""
    setup.start_warm(partitions=4, defer=defer)
    interval, seconds = len(BATCH) / 6e6, 60
    slow = [setup.server.new_executable(trickle_seconds=25).put_in(BATCH) for _ in range(seconds // 10)]
    records = (
        {"value": BATCH if at % 4 else slow[int(at * interval) // 10], "partition": at % 4}
        for at in range(int(seconds / interval))
    )
    others = [source for source in setup.produce(records, interval) if source[0]]
    found = waits(setup.outputs(330), others)
    return f"{median(found):.2f} s, and {max(found):.1f} s at most", median(found) < 1


def trickles(setup):
    """Eight downloads trickle, with ten small files behind them."""
    setup.start_warm()
    slow = [setup.server.new_executable(trickle_seconds=600) for _ in range(8)]
    setup.produce([executable.put_in(BATCH) for executable in slow])
    eventually(lambda: any(executable.asked.is_set() for executable in slow), "a download")
    time.sleep(2)
    small = setup.produce([setup.server.new_executable().put_in(BATCH) for _ in range(10)])

    def warnings():
        return [line for line in setup.stage.log.splitlines() if "warn" in line.lower() and "slow" in line.lower()]

    with suppress(TimeoutError):
        eventually(lambda: named(setup.outputs(0), small) == len(small) and warnings(), "both", 90, 2)
    outputs = setup.outputs(0)
    count, longest = named(outputs, small), max(waits(outputs, small))
    return f"{count} of 10 named within {longest:.0f} s; {len(warnings())} warnings", count == 10 and bool(warnings())


def throttled_tenant(setup):
    """The backend answers 429 to one tenant."""
    backend = setup.enter_context(Backend(lambda _, body: Builder(body).data.resource_profiles[-1].schema_url))
    setup.start_warm(partitions=2, backend=backend)
    records = []
    for number, tenant in enumerate(["throttled", "a", "b"] * 64):
        batch = Builder(BATCH)
        batch.data.resource_profiles[-1].schema_url = f"{tenant} {number}"
        records.append({"value": batch.bytes(), "headers": [(TENANT_HEADER, tenant.encode())], "partition": number % 2})

    def wait_for(tenants, count, seconds):
        def arrived():
            return len({mark for mark in list(backend.taken) if mark.partition(" ")[0] in tenants})

        started = time.monotonic()
        with suppress(TimeoutError):
            eventually(lambda: arrived() == count, "records", seconds)
        return arrived(), time.monotonic() - started

    with backend.throttling("throttled"):
        setup.produce(records)
        others, took = wait_for(("a", "b"), 128, 45)
    own, later = wait_for(("throttled",), 64, 120)
    return f"{others} in {took:.1f} s; {own} in {later:.1f} s once it was lifted", (others, own) == (128, 64)


SITUATIONS = {
    "late_upload": (late_upload, "All named, and out within 20 s of the upload"),
    "slow_file": (slow_file, "The records behind it wait under 5 s, and it leaves named"),
    "cold_start": (cold_start, "All named"),
    "slow_partition": (partial(slow_partition, defer=True), "The others wait under 1 s (median)"),
    "slow_partition_without_defer": (partial(slow_partition, defer=False), "The others wait under 1 s (median)"),
    "trickles": (trickles, "The ten small files are fetched, and the slow ones are reported"),
    "throttled_tenant": (throttled_tenant, "The others' 128 records arrive in 45 s, and its own 64 follow"),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.situations", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SITUATIONS, default=list(SITUATIONS), help="the rows to measure")
    names, passed = parser.parse_args().only, True
    logging.disable()  # aiokafka logs every retry
    directory = Path(tempfile.mkdtemp(prefix="situations-"))
    demo_capture.unpack_symbols(directory / "symbols")
    print(f"The stage's logs are in {directory}, which is kept if a target is missed.\n", file=sys.stderr)
    print("| Situation | Must be | Measured | Load average | Target |\n|---|---|---|--:|---|", flush=True)
    with Cluster() as cluster:
        for name in names:
            situation, target = SITUATIONS[name]
            with Setup(cluster, directory) as setup:
                measured, is_met = situation(setup)
            passed &= bool(is_met)
            cells = name, target, measured, f"{os.getloadavg()[0]:.1f}", "met" if is_met else "MISSED"
            print("|", " | ".join(cells), "|", flush=True)
    if passed:
        shutil.rmtree(directory)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
