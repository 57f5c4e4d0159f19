"""Small real programs, in the forms that people ship them."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from symbolizer import ExecutableId, Reason, resolve
from tests.support.tools import need

_WORK = tempfile.TemporaryDirectory(prefix="supply-")
_GO_ENVIRONMENT = os.environ | {"CGO_ENABLED": "0"}  # before a test moves XDG_CACHE_HOME, and Go's build cache with it

C_SOURCE = """
struct point {{ long x, y; const char *label; double weight; }};
volatile struct point shared;
static inline __attribute__((always_inline)) long scale(long n) {{ return n * shared.x + shared.y; }}
__attribute__((noinline)) long {name}(long n) {{ shared.x = scale(n) + {salt}; return shared.x; }}
int main(int argc, char **argv) {{ return {name}(argc) + 1; }}
"""
GO_SOURCE = """package main

//go:noinline
func {name}(n int) int {{ return n*{salt} + 1 }}

var sized [{salt} * 64]byte // so that section sizes differ, and with them the htlhash

func main() {{ println({name}(3), &sized) }}
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


def htlhash(path):
    data = path.read_bytes()
    return hashlib.sha256(data[:4096] + data[-4096:] + len(data).to_bytes(8)).hexdigest()[:32]


def gnu_id(path):
    found = re.search(r"Build ID: (\w+)", run(need("readelf"), "-n", path))
    return found[1] if found else ""


@dataclass(frozen=True)
class Program:
    function: str
    address: int
    ids: ExecutableId  # as the profiler reports the stripped file
    full: Path
    stripped: Path
    debug: Path
    names_only: Path

    def frame(self, answer):
        """The outermost frame at the start of its function, or the reason why there is no index."""
        if isinstance(answer, Reason):
            return answer
        (frames,) = resolve([answer], [self.address]).frames()
        return frames[-1] if frames else Reason.OUTSIDE_ANY_FUNCTION

    def name(self, answer):
        frame = self.frame(answer)
        return frame if isinstance(frame, Reason) else frame.name


def from_binary(full, function, go_id=""):
    stripped, debug, names_only = (full.with_suffix(suffix) for suffix in (".stripped", ".debug", ".names"))
    run(need("objcopy"), "--only-keep-debug", full, debug)
    run(need("strip"), "-o", stripped, full)
    run(need("strip"), "--strip-debug", "-o", names_only, full)
    address = int(re.search(rf"(\w+) [Tt] {re.escape(function)}\n", run(need("nm"), full))[1], 16)
    ids = ExecutableId(gnu_id(full), go_id, htlhash(stripped))
    return Program(function, address, ids, full, stripped, debug, names_only)


def _workspace(source, file, name):
    directory = Path(tempfile.mkdtemp(dir=_WORK.name))
    (directory / file).write_text(source.format(name=name, salt=sum(name.encode())))
    return directory


@functools.cache
def c_program(name, *flags):
    directory = _workspace(C_SOURCE, "main.c", name)
    run(need("gcc"), "-O2", "-g", "-Wl,--build-id", *flags, "-o", name, "main.c", cwd=directory)
    return from_binary(directory / name, name)


@functools.cache
def go_program(name, *linker_flags):
    directory = _workspace(GO_SOURCE, "main.go", name)
    flags = " ".join(["-B gobuildid", *linker_flags])
    run(need("go"), "build", f"-ldflags={flags}", "-o", name, "main.go", cwd=directory, env=_GO_ENVIRONMENT)
    go_id = re.search(rb"Go\0\0(redacted|none|v1\.2|[\w/-]{83})", (directory / name).read_bytes())[1].decode()
    return from_binary(directory / name, f"main.{name}", go_id)


def bazel_program(name):
    return go_program(name, "-buildid=redacted")


@functools.cache
def dwz_program(name):
    """A program whose inlined function is named only in a common file, and that file."""
    directory = Path(tempfile.mkdtemp(dir=_WORK.name))
    (directory / "shared.h").write_text("\n".join(C_SOURCE.format(name="", salt=0).splitlines()[:4]))
    for each in (name, "sibling"):
        body = "\n".join(C_SOURCE.format(name=each, salt=len(each)).splitlines()[4:])
        (directory / f"{each}.c").write_text(f'#include "shared.h"\n{body}\n')
        run(need("gcc"), "-O2", "-g", "-Wl,--build-id", "-o", each, f"{each}.c", cwd=directory)
    common = directory / "common.dwz"
    run(need("dwz"), "-m", common, "-M", common, name, "sibling", cwd=directory)
    return from_binary(directory / name, name), common


def place(directory, *files):
    """Copies files under names that tell nothing, and returns the last copy."""
    directory.mkdir(parents=True, exist_ok=True)
    for file in files:
        copy = Path(shutil.copyfile(file, directory / hashlib.sha256(bytes(file)).hexdigest()[:8]))
    return copy if files else None
