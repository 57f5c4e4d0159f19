"""Each fault does its harm, waits for proof that the harm was done, and mends it. Without proof it raises."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from examples.kafka_cluster import eventually
from tests.faults.load import TENANTS
from tests.faults.trial import PARTITIONS, PATIENCE_SECONDS, TOPIC_SETTINGS, patiently
from tests.support.tools import COMMAND, ROOT


def may_repeat(fault):
    """Only a crash, an outage or a lost answer excuses a duplicate."""
    fault.may_repeat = True
    return fault


@contextmanager
def records_waiting(trial, replica):
    """The replica holds deferred records for a download, and has held them past a commit."""

    def has_waited():
        return replica.metric("oldest_waiting_seconds", topic="deferred") > 2.5

    for _ in range(100):
        with trial.load.naming(trial.server.new_executable(held=True)) as executable:
            trial.wait_for(executable.asked.is_set, "a download")
            with suppress(TimeoutError):
                eventually(has_waited, "a deferred record", 15, 0.5)
            if has_waited() and replica.metric("pool_acquiring"):
                yield
                return
    raise AssertionError("no records were ever in flight")


def restart(trial, replica, command=None):
    replica.start(command)
    trial.wait_for_work(replica)


def sigterm(trial):
    with trial.victim() as replica:
        with records_waiting(trial, replica):
            assert replica.stop() == 0, replica.log
        restart(trial, replica)


@may_repeat
def sigkill(trial):
    with trial.victim() as replica:
        with records_waiting(trial, replica):
            replica.kill()
        assert replica.exit_status() == -signal.SIGKILL
        restart(trial, replica)


@may_repeat
def sigstop(trial):
    """It wakes holding records of partitions that others now own."""
    with trial.victim() as replica:
        with records_waiting(trial, replica):
            replica.process.send_signal(signal.SIGSTOP)
        others = [other for other in trial.replicas if other is not replica]
        trial.wait_for(lambda: sum(map(trial.partitions_of, others)) == PARTITIONS, "its partitions to move")
        replica.process.send_signal(signal.SIGCONT)
        trial.wait_for(lambda: sum(map(trial.partitions_of, others)) < PARTITIONS, "it to rejoin")
        trial.wait_for_work(replica)


def member_joins_in_mid_download(trial):
    with trial.victim() as replica:
        newcomer, rebalances = trial.new_replica("newcomer"), replica.metric("rebalances_total")
        with records_waiting(trial, replica):
            newcomer.start()
            trial.wait_for(lambda: trial.partitions_of(newcomer), "the newcomer to get a partition")
            trial.wait_for(lambda: replica.metric("rebalances_total") > rebalances, "a rebalance")
            assert replica.metric("pool_acquiring"), "the download was over"
        trial.wait_for_work(newcomer)
        assert newcomer.stop() == 0, newcomer.log


def indexing_child_killed(trial):
    with trial.victim() as replica:
        failed = replica.metric("index_builds_total", outcome="failed")
        for _ in range(20):
            with trial.load.naming(trial.server.new_executable()) as executable:
                trial.wait_for(executable.asked.is_set, "a download")
                with suppress(TimeoutError):
                    eventually(lambda: _kill_builder(replica), "a build", 10, 0.002)
                    eventually(
                        lambda: replica.metric("index_builds_total", outcome="failed") > failed, "it to fail", 10
                    )
                    return trial.wait_for_work(replica)
        raise AssertionError("no build was ever killed")


def _kill_builder(replica):
    """A job is a fork of a child, and only a build may write files."""
    with suppress(OSError):
        for job in (job for child in _children(replica.process.pid) for job in _children(child)):
            if resource.prlimit(job, resource.RLIMIT_FSIZE)[0] > 0:
                os.kill(job, signal.SIGKILL)
                return True
    return False


def _children(pid):
    return map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())


@may_repeat
def leader_killed(trial):
    def leader():
        return patiently(lambda: trial.cluster.leaders(trial.output)).get(partition, -1)

    with trial.brokers_lock:
        partition = trial.random.randrange(PARTITIONS)
        old = trial.wait_for(lambda: max(leader(), 0), "a leader")
        trial.cluster.brokers[old - 1].stop()
        trial.wait_for(lambda: leader() not in (old, -1), "another leader")
        before = trial.outputs_so_far()
        trial.wait_for(lambda: trial.outputs_so_far() > before, "more output")
        trial.cluster.start()
        trial.wait_for(lambda: patiently(lambda: trial.cluster.is_in_sync(trial.output)), "it to catch up")


@may_repeat
def all_brokers_down(trial):
    def reports_the_outage(replica):
        status, why = replica.get("/readyz")
        return status == 503 and "Kafka" in why and replica.get("/healthz")[0] == 200

    with trial.brokers_lock:
        trial.cluster.stop()
        time.sleep(trial.outage_seconds)
        trial.wait_for(lambda: sum(map(reports_the_outage, trial.replicas)) >= 2, "replicas that are not ready")
        trial.cluster.start()
        trial.wait_for(lambda: sum(each.get("/readyz")[0] == 200 for each in trial.replicas) >= 2, "recovery")
        trial.wait_for(lambda: patiently(lambda: trial.cluster.is_in_sync(trial.output)), "the brokers to catch up")


def output_refuses_records(trial):
    """First as too large, then as invalid: a compacted topic takes no record without a key."""

    def refuse(settings, outcome, count):
        def counts():
            return [replica.metric("delivered_records_total", outcome=outcome) for replica in trial.replicas]

        before = counts()
        patiently(lambda: trial.cluster.set_topic_configs(trial.output, TOPIC_SETTINGS | settings))
        trial.wait_for(lambda: any(now >= then + count for now, then in zip(counts(), before, strict=True)), outcome)

    trial.may_refuse = True
    refuse({"max.message.bytes": 16_000}, "split", 5)
    refuse({"cleanup.policy": "compact", "min.compaction.lag.ms": 2**40}, "dead_letter", 20)
    patiently(lambda: trial.cluster.set_topic_configs(trial.output, TOPIC_SETTINGS))


def symbol_source_stalls(trial):
    """The server accepts and never answers. Batches must leave all the same, after `max_delay`."""
    with trial.victim() as replica:

        def unnamed():
            reasons = ("still_indexing", "source_unavailable")
            return sum(replica.metric("frames_total", reason=reason) for reason in reasons)

        before = unnamed()
        executable = trial.server.new_executable(has_symbols=False, held=True, silent=True)
        with trial.load.naming(executable, is_supplied=False):
            trial.wait_for(executable.asked.is_set, "a request")
            trial.wait_for(lambda: unnamed() > before, "frames to pass unnamed")
            trial.wait_for_work(replica)


def cache_disk_full(trial):
    """A real full disk: a small tmpfs, in a mount namespace of the replica's own."""
    mount = 'mount -t tmpfs -o size=24m cache "$0" && exec "$@"'
    with trial.disk_lock, trial.victim() as replica:
        assert replica.stop() == 0, replica.log
        restart(trial, replica, ["unshare", "-Urm", "sh", "-c", mount, replica.cache, *replica.command])
        trial.wait_for(lambda: replica.metric("pool_open_handles") >= 3, "the indexes of the capture's programs")
        filler = Path(f"/proc/{replica.process.pid}/root{replica.cache}/filler")
        seen = len(replica.log)
        for _ in range(20):
            with suppress(OSError), open(filler, "ab", buffering=0) as file:
                while file.write(bytes(1 << 20)):
                    pass
            with trial.load.naming(trial.server.new_executable(), is_supplied=False), suppress(TimeoutError):
                replica.wait_for(lambda: "No space left" in replica.log[seen:], "a full disk", PATIENCE_SECONDS / 20)
                trial.wait_for_work(replica)
                return filler.unlink()
        raise AssertionError(f"the disk was never full:\n{replica.log[seen:]}")


def rolling_restart_with_empty_caches(trial):
    with trial.victim():
        for replica in trial.replicas:
            assert replica.stop() == 0, replica.log
            shutil.rmtree(replica.cache)
            restart(trial, replica)
        for replica in trial.replicas:
            trial.wait_for(lambda each=replica: each.metric("index_builds_total", outcome="built"), "a new index")


def late_upload(trial):
    """A program runs, the replicas learn that no source has it, and only then are its symbols uploaded."""

    def misses_it(replica):
        status, text = replica.get("/executables")
        entries = json.loads(text)["executables"] if status == 200 else []
        return any(entry["ids"]["gnu"] == executable.gnu_id and entry["reason"] == "not_found" for entry in entries)

    executable = trial.server.new_executable(has_symbols=False)
    with trial.disk_lock, trial.load.naming(executable):
        trial.wait_for(lambda: sum(map(misses_it, trial.replicas)) >= 2, "replicas that miss its symbols")
        time.sleep(3)
        upload(executable, trial.store, trial.directory)


def upload(executable, store, scratch):
    (file := scratch / executable.gnu_id).write_bytes(executable.debug_file())
    subprocess.run([*COMMAND, "upload", file, "--store", store], cwd=ROOT, check=True, capture_output=True)


def tenant_throttled(trial):
    """The backend answers 429 to one tenant. The others must go on, in a stage that stays ready."""

    def names_it(replica):
        status, text = replica.get("/readyz")
        return status == 200 and "is paused" in text and "429" in text

    with trial.backend.throttling(trial.random.choice(TENANTS)):
        trial.wait_for(lambda: any(map(names_it, trial.replicas)), "a ready replica with a paused tenant")
        trial.wait_for(lambda: sum(patiently(lambda: trial.cluster.end_offsets(trial.overflow)).values()), "overflow")
        before = trial.outputs_so_far()
        trial.wait_for(lambda: trial.outputs_so_far() > before + 400, "the other tenants' records")


ALL = (
    sigterm,
    sigkill,
    sigstop,
    member_joins_in_mid_download,
    indexing_child_killed,
    leader_killed,
    all_brokers_down,
    output_refuses_records,
    symbol_source_stalls,
    cache_disk_full,
    rolling_restart_with_empty_caches,
    late_upload,
    tenant_throttled,
)


ORDINARY = (sigterm, member_joins_in_mid_download, rolling_restart_with_empty_caches, late_upload, tenant_throttled)


def possible(to_backend):
    return [fault for fault in ALL if fault is not (output_refuses_records if to_backend else tenant_throttled)]
