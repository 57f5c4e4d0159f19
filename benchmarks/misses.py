"""What executables without symbols cost a running stage: memory, a reload, a stop and a start."""

import asyncio
import hashlib
import re
import time
from pathlib import Path

from benchmarks.measure import cpu_seconds, limited
from benchmarks.scaling import with_more_executables
from tests.pipeline.otlp.peers import send_http
from tests.support.kafka_stage import Stage
from tests.support.running_stage import running

_IN_A_BATCH = 2_000


def of_many_misses(scratch):
    return asyncio.run(_many_misses(scratch))


def start_on_a_large_cache(scratch):
    """The cache has a file for each of 500,000 executables, and a count of its bytes."""
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": "127.0.0.1:0"}}}},
        "symbolizer": {"sources": []},
        "exporters": {"otlp_http": {"endpoint": "http://127.0.0.1:9"}},
    }
    for count in (0, 500_000):
        for kind in ("pointers", "sightings"):
            (folder := scratch / "cache" / kind).mkdir(parents=True, exist_ok=True)
            for number in range(count // 2):
                (folder / f"{number:064x}").touch()
        with Stage(scratch, config) as stage:
            stage.wait_until_ready()
            work = f"A start on a cache that has seen {count:,} executables"
            yield limited(work, "s of CPU", [cpu_seconds(stage.process.pid)], None)
            yield limited(work, "MB", [_peak_megabytes(stage)], None)


async def _many_misses(scratch):
    for name in ("symbols", "added"):
        (scratch / name).mkdir()
    sources = [{"directory": {"path": scratch / "symbols"}}]
    async with running(scratch, sources) as stage:
        await _send(stage, range(50_000))
        before = cpu_seconds(stage.process.pid)
        stage.reload({"symbolizer": {"sources": [*sources, {"directory": {"path": scratch / "added"}}]}})
        await stage.says("Reloaded")
        await asyncio.sleep(2)
        await _until_idle(stage)
        reload = cpu_seconds(stage.process.pid) - before
        await _send(stage, range(50_000, 120_000))
        megabytes, began = _peak_megabytes(stage), time.monotonic()
        stage.process.terminate()
        assert await asyncio.to_thread(stage.process.wait) == 0
    return [
        limited("SIGHUP with 50,000 remembered misses", "s of CPU", [reload], 1),
        limited("Peak memory after 120,000 misses", "MB", [megabytes], 300),
        limited("SIGTERM after 120,000 misses", "s", [time.monotonic() - began], 20),
    ]


async def _send(stage, numbers):
    for first in range(0, len(numbers), _IN_A_BATCH):
        ids = [hashlib.sha1(b"%d" % number).hexdigest() for number in numbers[first : first + _IN_A_BATCH]]
        assert (await send_http(stage.otlp_port, with_more_executables(b"", ids, [0x1000]))).ok
    await _until_idle(stage)


async def _until_idle(stage):
    while True:
        before = cpu_seconds(stage.process.pid)
        await asyncio.sleep(0.5)
        if cpu_seconds(stage.process.pid) - before < 0.05:
            return


def _peak_megabytes(stage):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{stage.process.pid}/status").read_text())[1]) * 1024 / 1e6
