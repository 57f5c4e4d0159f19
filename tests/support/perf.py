"""perf.data for tests: recorded by perf from programs that they start, or written record by record."""

import re
import struct
import subprocess
from typing import NamedTuple

import pytest
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from tests.support.binaries import run
from tests.support.tools import need

KERNEL_MODE, USER_MODE = 1, 2
IN_KERNEL, IN_USER = 2**64 - 128, 2**64 - 512
ROUND = struct.pack("<IHH", 68, 0, 8)
_IP_TID_TIME_CHAIN_PERIOD, _HAS_TRAILER = 0x127, 1 << 18


def perf(directory):
    """The start of a command that keeps its build-id cache in this directory, and asks no debuginfod server."""
    return ["env", "DEBUGINFOD_URLS=", need("perf"), "--buildid-dir", str(directory / "perf-cache")]


def record(output, *arguments, as_pipe=False):
    command = [*perf(output.parent), "record", "-o", "-" if as_pipe else output, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, cwd=output.parent)
    if re.search(b"perf_event_paranoid|perf_event_open|No permission", done.stderr) and done.returncode:
        pytest.skip(f"this kernel does not let perf record: {done.stderr.decode()}")
    assert done.returncode == 0, done.stderr
    if as_pipe:
        output.write_bytes(done.stdout)
    return output


class Frame(NamedTuple):
    path: str
    address: int
    names: tuple[str, ...]  # innermost first


class Sample(NamedTuple):
    time: int
    pid: int
    tid: int
    thread: str
    kind: str
    weight: int
    frames: tuple[Frame, ...]  # leaf first


def script(recording):
    """What `perf script` reads, in order of time. In a call chain, it gives a file's addresses as offsets."""
    fields = "comm,pid,tid,time,event,period,ip,sym,dso"
    options = "script", "-i", recording, "-F", fields, "--ns", "--no-inline", "--no-demangle"
    text = run(*perf(recording.parent), *options)
    head = r"^ *(.+?) +(\d+)/(\d+) +(\d+)\.(\d{9}): +(\d+) +(\S+): "
    _, *parts = re.split(head, text, flags=re.MULTILINE)
    samples = []
    for thread, pid, tid, seconds, nanoseconds, period, kind, rest in zip(*[iter(parts)] * 8, strict=True):
        rows = re.findall(r"^\s*([0-9a-f]+) (.*) \((.*)\)$", rest, re.MULTILINE)
        frames = tuple(Frame(path, int(at, 16), (name,) * (name != "[unknown]")) for at, name, path in rows)
        samples.append(Sample(int(seconds + nanoseconds), int(pid), int(tid), thread, kind, int(period), frames))
    return sorted(samples)


def samples_of(messages):
    """The same of OTLP batches, with linkage names. A sample that counts a period weighs that period."""
    return sorted(sample for message in messages for sample in _samples_in(ProfilesData.FromString(message)))


def _samples_in(data):
    tables, text = data.dictionary, data.dictionary.string_table

    def frame(location):
        functions = [tables.function_table[line.function_index] for line in location.lines]
        names = tuple(text[function.system_name_strindex or function.name_strindex] for function in functions)
        return Frame(text[tables.mapping_table[location.mapping_index].filename_strindex], location.address, names)

    frames = list(map(frame, tables.location_table))
    for resource in data.resource_profiles:
        pid = sum(pair.value.int_value for pair in resource.resource.attributes if pair.key == "process.pid")
        for profile in resource.scope_profiles[0].profiles:
            for sample in profile.samples:
                own = (tables.attribute_table[at] for at in sample.attribute_indices)
                values = {text[one.key_strindex]: one.value for one in own}
                tid, name = values["thread.id"].int_value, getattr(values.get("thread.name"), "string_value", "")
                stack = tuple(frames[at] for at in tables.stack_table[sample.stack_index].location_indices)
                kind = text[profile.sample_type.type_strindex]
                for time, value in zip(sample.timestamps_unix_nano, sample.values, strict=True):
                    yield Sample(time, pid, tid, name, kind, value * (profile.period or 1), stack)


def _record(kind, misc, body):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def _timed(kind, misc, body, time, pid):
    return _record(kind, misc, body + struct.pack("<iiQ", pid, pid, time))


def _text(text):
    return text.encode() + bytes(8 - len(text.encode()) % 8)


def mmap(time, pid, path, start, size, offset=0, inode=1, build_id="", misc=USER_MODE):
    identity = struct.pack("<I20s", len(build_id) // 2, bytes.fromhex(build_id))
    identity = identity if build_id else struct.pack("<3Q", 1, inode, 0)
    body = struct.pack("<iiQQQ", pid, pid, start, size, offset) + identity + bytes(8) + _text(path)
    return _timed(10, misc | bool(build_id) << 14, body, time, pid)


def kernel(start, size, build_id=""):
    return mmap(0, -1, "[kernel.kallsyms]_text", start, size, start, build_id=build_id, misc=KERNEL_MODE)


def execute(time, pid, name):
    return _timed(3, 1 << 13, struct.pack("<ii", pid, pid) + _text(name), time, pid)


def fork(time, pid, parent):
    return _timed(7, 0, struct.pack("<4iQ", pid, parent, pid, parent, time), time, pid)


def lost(time, count):
    return _timed(2, 0, struct.pack("<QQ", 1, count), time, 0)


def kernel_symbol(time, start, size, name):
    return _timed(17, 0, struct.pack("<QIHH", start, size, 1, 0) + _text(name), time, 0)


def sample(time, pid, *chain):
    body = struct.pack(f"<QiiQQQ{len(chain)}Q", chain[0], pid, pid, time, 1000, len(chain), *chain)
    return _record(9, USER_MODE, body)


def build_id_of(path, build_id):
    return _record(67, USER_MODE | 1 << 15, struct.pack("<i20sI", -1, bytes.fromhex(build_id), 20) + _text(path))


def pipe(*records):
    """A recording of the CPU clock."""
    attributes = struct.pack("<IIQQQQQ", 1, 64, 0, 1000, _IP_TID_TIME_CHAIN_PERIOD, 0, _HAS_TRAILER).ljust(64, b"\0")
    return b"PERFILE2" + struct.pack("<Q", 16) + _record(64, 0, attributes) + b"".join(records)


def as_file(piped):
    """The file form of what `pipe` gave, with a host name as its one feature."""
    attributes, data, host = piped[24:88], piped[88:], struct.pack("<I8s", 8, b"host")
    header = struct.pack("<8s9Q24x", b"PERFILE2", 104, 80, 104, 80, 184, len(data), 0, 0, 1 << 3)
    return header + attributes + bytes(16) + data + struct.pack("<QQ", 200 + len(data), len(host)) + host


def compressed(frame, size):
    """As -z stores a zstd stream: in records of this size, in the older form and the newer in turn."""
    parts = (frame[at : at + size] for at in range(0, len(frame), size))
    return b"".join(
        _record(83, 0, struct.pack("<Q", len(part)) + part + bytes(-len(part) % 8)) if odd % 2 else _record(81, 0, part)
        for odd, part in enumerate(parts)
    )
