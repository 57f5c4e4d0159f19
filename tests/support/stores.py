"""A directory store, as time or the first release would have left it."""

import json
import os
import time

from tests.support.uploads import run

DAY = 86400


def age(days, *paths):
    """Makes these files, and all below these directories, that old."""
    for path in paths:
        for one in (path, *path.rglob("*")):
            os.utime(one, (time.time() - days * DAY,) * 2)


def as_the_first_release_wrote(directory):
    """Its records have no origin and no share, and any DWARF counts as lines."""
    for path in directory.glob("v1/ids/*/*/*"):
        record = json.loads(path.read_text())
        del record["origin"], record["line_share"]
        path.write_text(json.dumps(record | ({"offers": "lines_and_inlines"} if record["has_dwarf"] else {})))


def records_of(directory, sha256):
    return [json.loads(path.read_text()) for path in directory.glob(f"v1/ids/*/*/{sha256}")]


class TraceOfDwarf:
    """One program twice: `whole` has all its DWARF, and `trace`, which is larger, only that of one object."""

    gnu = "7ace" * 10

    def __init__(self, directory):
        functions = (
            f"__attribute__((noinline)) int work_{n}(volatile int *x) {{ return *x * {n + 3}; }}" for n in range(60)
        )
        (directory / "app.c").write_text("\n".join(functions) + "\nint main(int n, char **_) { return work_0(&n); }\n")
        (directory / "vendor.c").write_text("int helper(int x) { return x + 1; }\n")
        run("gcc", "-g", "-c", "vendor.c", cwd=directory)
        self.trace, self.whole, self.stripped = (directory / name for name in ("trace", "whole", "stripped"))
        for output, flag in (self.trace, "-g0"), (self.whole, "-g"):
            run("gcc", "-O2", flag, f"-Wl,--build-id=0x{self.gnu}", "app.c", "vendor.o", "-o", output, cwd=directory)
        run("strip", self.trace, "-o", self.stripped)
        self.trace.write_bytes(self.trace.read_bytes() + bytes(1 << 16))
        self.address = next(int(line.split()[0], 16) for line in run("nm", self.whole).splitlines() if "work_0" in line)
