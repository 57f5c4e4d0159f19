"""`replay` beside perf, on recordings of servers under load: how much each names, and at what cost."""

import json
import socket
import struct
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.measure import Result, compared, cost_of, interleave
from examples.kafka_cluster import eventually, free_port
from tests.support.binaries import run
from tests.support.perf import perf, record
from tests.support.tools import COMMAND, from_conda_forge, need

SECONDS = 10
_SAMPLING = "-e", "cpu-clock", "-g"
_JAVA = """import java.nio.file.*; import java.util.*;
public class Load { public static void main(String[] words) throws Exception {
  long end = System.nanoTime() + Long.parseLong(words[0]) * 1000000000L, sum = 0;
  for (Random random = new Random(1); System.nanoTime() < end; ) {
    TreeMap<String, Integer> counts = new TreeMap<>();
    for (int i = 0; i < 2000; i++) counts.merge("key" + random.nextInt(500), 1, Integer::sum);
    sum += Files.readString(Files.writeString(Path.of("counts"), counts.toString())).hashCode();
  } } }"""
_NODE = """const http = require("http"), end = Date.now() + 1000 * process.argv[2];
const server = http.createServer((request, response) => {
  const rows = Array.from({length: 300}, (_, id) => ({id, name: `item${id * 7919 % 1000}`}));
  response.end(JSON.stringify(rows.filter(row => /[1-5]$/.test(row.name)).sort((a, b) => a.name < b.name ? -1 : 1)));
}).listen(0, "127.0.0.1", function ask() {
  if (Date.now() > end) process.exit();
  http.get({host: "127.0.0.1", port: server.address().port}, response => response.resume().on("end", ask));
});"""


@contextmanager
def _recorded_server(output, port, *command):
    """perf attaches once it listens, and records until the block ends."""

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": output.parent}
    with subprocess.Popen(list(map(str, command)), **quiet) as server:
        try:
            eventually(listens, f"{command[0]} to listen")
            attach = [*perf(output.parent), "record", *_SAMPLING, "-o", output, "-p", str(server.pid)]
            with subprocess.Popen(attach, **quiet) as recorder:
                try:
                    yield
                finally:
                    recorder.terminate()
        finally:
            server.terminate()


def _redis(output):
    tools, port = from_conda_forge("redis-server") / "bin", free_port()
    with _recorded_server(output, port, tools / "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""):
        load = "-h", "127.0.0.1", "-p", port, "-q", "-n", 300_000, "-P", 8, "-r", 9999, "-t", "set,get,lpush,zadd,hset"
        run(tools / "redis-benchmark", *load)


def _bson(document):
    body = b""
    for key, value in enumerate(document) if isinstance(document, list) else document.items():
        if isinstance(value, int):
            kind, data = 16, struct.pack("<i", value)
        elif isinstance(value, str):
            kind, data = 2, struct.pack("<i", len(value) + 1) + value.encode() + b"\0"
        else:
            kind, data = 4 if isinstance(value, list) else 3, _bson(value)
        body += b"%c%b\0%b" % (kind, str(key).encode(), data)
    return struct.pack("<i", len(body) + 5) + body + b"\0"


def _mongod(output):
    program, port = from_conda_forge("mongodb") / "bin" / "mongod", free_port()
    (data := output.parent / "mongod").mkdir()
    insert = {"insert": "items", "documents": [{"name": f"item{n}", "price": n * 7919 % 100} for n in range(20)]}
    total = {"aggregate": "items", "pipeline": [{"$limit": 200}, {"$sortByCount": "$price"}], "cursor": {}}
    with (
        _recorded_server(
            output, port, program, "--bind_ip=127.0.0.1", "--nounixsocket", "--port", port, "--dbpath", data
        ),
        socket.create_connection(("127.0.0.1", port)) as connection,
        connection.makefile("rb") as replies,
    ):
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            for command in (_bson(one | {"$db": "shop"}) for one in (insert, total)):
                connection.sendall(struct.pack("<5iB", 21 + len(command), 0, 0, 2013, 0, 0) + command)  # OP_MSG
                assert b"errmsg" not in replies.read(int.from_bytes(replies.read(4), "little") - 4)


def _jvm(output):
    (output.parent / "Load.java").write_text(_JAVA)
    flags = "-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"
    record(output, *_SAMPLING, need("java"), *flags, "Load.java", SECONDS)


def _node(output, seconds=SECONDS, rate=4000):
    (output.parent / "load.js").write_text(_NODE)
    record(output, *_SAMPLING, "-F", rate, need("node"), "--perf-basic-prof", "load.js", seconds)


def beside_perf(scratch):
    for name, make in {"redis": _redis, "mongod": _mongod, "a JVM": _jvm, "Node.js": _node}.items():
        make(recording := scratch / f"{make.__name__.lstrip('_')}.data")
        yield from _compare(name, recording, scratch)
    _node(recording := scratch / "long.data", seconds=30, rate=10_000)  # here our start-up no longer decides
    yield from _compare("Node.js at 10 kHz for 30 s", recording, scratch)


def _compare(name, recording, scratch):
    script, written = [*perf(scratch), "script", "-i", recording], scratch / "report.json"
    replay = [*COMMAND, "replay", recording, "--cache-dir", scratch / "cache", "--output", "/dev/null"]
    cost_of([*replay, "--root", "/", "--report", written])  # builds the indexes
    report, leaves = json.loads(written.read_text()), run(*script, "-G", "-F", "ip,sym").splitlines()
    assert report["samples"] == len(leaves)
    ours = 100 - 100 * report["unnamed_leaf_samples"] / len(leaves)
    theirs = 100 * sum(not leaf.endswith(" [unknown]") for leaf in leaves) / len(leaves)
    work, note = f"Leaf frames of {name} that `--root /` names", f"{len(leaves):,} samples"
    yield Result(work, "%", ours, theirs, "`perf script`", ours / theirs, 1, True, note, is_charted=False)
    costs = interleave(3, lambda: cost_of([*replay, "--root", "/"]).cpu, lambda: cost_of(script).cpu)
    yield compared(f"CPU to read and name that recording of {name}", "s", *costs, "`perf script`", 1, is_charted=False)
    for row in report["executables"]:
        if (row["path"] or "").startswith("/tmp/perf-"):
            Path(row["path"]).unlink(missing_ok=True)
