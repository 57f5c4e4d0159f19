"""`make demo`: the example capture goes through Kafka and the stage, and comes out with names."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from examples import demo_capture
from examples.kafka_cluster import Cluster, eventually, free_port
from examples.stacks import print_best_stack
from pipeline.telemetry.report.executable import ExecutableReport
from pipeline.telemetry.report.table import print_report
from symbolizer.executables import ExecutableId
from symbolizer.reasons import Quality, Reason

COMMAND = [sys.executable, "-m", "pipeline"]
OUTPUT = Path("build/demo")
RAW, DEFERRED, NAMED = "otlp_profiles", "otlp_profiles_deferred", "otlp_profiles_symbolized"
LATE = "thumbnailer"  # the program whose symbols come after its profiles
MAX_DELAY = "15s"  # the default is 5m


def say(text):
    print(f"\n==> {text}", flush=True)


def through_kafka(batches, symbols, scratch):
    say("Starting a throwaway Kafka on loopback. The first run fetches Apache's jars through Maven.")
    with Cluster() as kafka:
        for topic in (RAW, DEFERRED, NAMED):
            kafka.create_topic(topic)
        say(f"Publishing {len(batches)} raw batches from the eBPF profiler to {RAW}")
        kafka.produce(RAW, batches)

        telemetry = f"127.0.0.1:{free_port()}"
        config = {
            "receivers": {"kafka": {"brokers": kafka.addresses, "profiles": {"topics": [RAW]}}},
            "symbolizer": {"cache": {"directory": scratch / "cache"}, "sources": [{"directory": {"path": symbols}}]},
            "defer": {"kafka": {"topic": DEFERRED}, "max_delay": MAX_DELAY},
            "exporters": {"kafka": {"brokers": kafka.addresses, "profiles": {"topic": NAMED}}},
            "telemetry": {"endpoint": telemetry},
        }
        (scratch / "config.yaml").write_text(json.dumps(config, default=str))
        late_file = (symbols / f"{LATE}.debug").rename(scratch / f"{LATE}.debug")
        say(f"Running otlp-symbolizer run, without the symbols of {LATE}")
        with subprocess.Popen([*COMMAND, "run", "--config", scratch / "config.yaml"]) as stage:
            try:
                wait_for(stage, lambda: kafka.end_offsets(DEFERRED)[0] and is_late_one_missed(telemetry), "deferral")
                say(f"Batches are waiting in {DEFERRED}. Supplying the symbols of {LATE} now, after its profiles")
                late_file.rename(symbols / late_file.name)
                say(f"Nobody supplies those of libc, so the processes that use it wait until max_delay ({MAX_DELAY})")
                wait_for(stage, lambda: is_finished(kafka, RAW) and is_finished(kafka, DEFERRED), "output")
                records, summary = kafka.read(NAMED), ask_for_summary(telemetry)
            finally:
                stage.terminate()
    say(f"Read {len(records)} named batches and parts from {NAMED}, and stopped the stage and Kafka")
    print_report(summary, sys.stdout)
    late = next(report for report in summary if report.name == LATE)
    say(f"The late symbols named {late.named} of the {sum(late.totals)} frames of {LATE}")
    return [record.value for record in records]


def wait_for(stage, condition, what):
    eventually(lambda: stage.poll() is not None or condition(), what, interval=0.3)
    if stage.poll() is not None:
        sys.exit("The stage stopped. Its log is above.")


def is_finished(kafka, topic):
    return kafka.committed("otlp-symbolizer", topic) == kafka.end_offsets(topic)


def is_late_one_missed(endpoint):
    return any(report.name == LATE and report.reason is Reason.NOT_FOUND for report in ask_for_summary(endpoint))


def ask_for_summary(endpoint):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{endpoint}/executables") as page:
        entries = json.load(page)["executables"]
    return [
        ExecutableReport(
            ExecutableId(**{kind: value or "" for kind, value in entry["ids"].items()}),
            entry["name"],
            *(entry[f"frames_{outcome}"] for outcome in ("named", "unnamed", "kept")),
            reason=entry["reason"] and Reason(entry["reason"]),
            quality=entry["quality"] and Quality[entry["quality"].upper()],
            answers=entry["answers"],
        )
        for entry in entries
    ]


def replay(scratch, output, *options, **how):
    arguments = [demo_capture.PROFILES, "--cache-dir", scratch / "cache", "--output", output, *options]
    return subprocess.run([*COMMAND, "replay", *arguments], check=True, **how)


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that Kafka is stopped too
    batches = demo_capture.batches()
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        symbols = demo_capture.unpack_symbols(scratch / "symbols")
        if missing := [tool for tool in ("java", "mvn") if not shutil.which(tool)]:
            say(f"Kafka needs Java and Maven, and {' and '.join(missing)} cannot be found. Using files instead.")
            replay(scratch, scratch / "named.otlp", "--symbols", symbols)
            named = demo_capture.batches(scratch / "named.otlp")
        else:
            named = through_kafka(batches, symbols, scratch)

        say("One stack, innermost frame first")
        print_best_stack(batches, named)

        OUTPUT.mkdir(parents=True, exist_ok=True)
        (scratch / "none").mkdir()
        for name, source in (("before", scratch / "none"), ("after", symbols)):
            options = "--format", "html", "--symbols", source
            replay(scratch / name, OUTPUT / f"{name}.html", *options, capture_output=True)
        say(f"Flame graphs to open in a browser: {OUTPUT / 'before.html'} and {OUTPUT / 'after.html'}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
