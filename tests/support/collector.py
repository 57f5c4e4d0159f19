"""A real OpenTelemetry Collector, built from its Go modules.

`python -m tests.support.collector` builds it into the test cache and prints its path.
"""

import hashlib
import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.tools import ROOT, cached, need

SOURCE = ROOT / "tests" / "collector" / "otelcol"
PROFILES_GATE = "--feature-gates=service.profilesSupport"


def collector_binary(source=SOURCE):
    """A stripped Go program. The first build takes about three minutes."""

    def build(directory):
        command = [need("go"), "build", "-buildvcs=false", "-ldflags=-s -w", "-o", directory / "otelcol", "."]
        subprocess.run(command, cwd=source, check=True)

    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(source.iterdir()))).hexdigest()
    return cached(f"collector-{digest[:12]}", build) / "otelcol"


@contextmanager
def running_collector(directory, receivers, exporters, name="collector", base=None, environment=None, source=SOURCE):
    """Yields the process of a ready Collector with one profiles pipeline. Leaving stops it, which flushes its files.

    With a `base` file, the receivers and exporters are laid over that file's own.
    """
    service = {
        "pipelines": {"profiles": {} if base else {"receivers": list(receivers), "exporters": list(exporters)}},
        "telemetry": {"metrics": {"level": "none"}},
    }
    config, log = Path(directory, f"{name}.yaml"), Path(directory, f"{name}.log")
    config.write_text(json.dumps({"receivers": receivers, "exporters": exporters, "service": service}, default=str))
    command = [collector_binary(source), PROFILES_GATE, *(f"--config=file:{path}" for path in (base, config) if path)]
    environment = os.environ | (environment or {})
    with open(log, "wb") as output, subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process:
        try:
            deadline = time.monotonic() + 120
            while "Everything is ready" not in log.read_text():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(60)
            except subprocess.TimeoutExpired:
                process.kill()


if __name__ == "__main__":
    print(collector_binary())
