"""Measuring two sides in turn, so that a machine's changing speed falls on both."""

import json
import os
import subprocess
import sys
import tempfile
from statistics import median
from typing import NamedTuple

import psutil

BARE_INTERPRETER = [sys.executable, "-S", "-c", "pass"]  # the hook of an editable install would triple it
# A child's peak memory starts at its parent's, so commands are started from a process that has next to none.
_LAUNCHER = """
import json, os, sys, time
started = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
cost = usage.ru_utime + usage.ru_stime, time.monotonic() - started, usage.ru_maxrss * 1024 / 1e6
os.write(int(sys.argv[1]), json.dumps(cost).encode())
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Result(NamedTuple):
    work: str
    unit: str
    ours: float
    peer: float | None  # None when the target is absolute
    peer_name: str
    figure: float  # what the target limits: the median of each round's ratio, or our own value
    target: float | None  # None for a figure that is only reported
    at_least: bool = False
    note: str = ""
    is_charted: bool = True  # false when the other side is ourselves

    @property
    def is_met(self):
        if self.target is None:
            return True
        return self.figure >= self.target if self.at_least else self.figure <= self.target


class Cost(NamedTuple):
    cpu: float  # seconds, children included
    wall: float
    megabytes: float  # the peak of its largest process


def interleave(rounds, *sides):
    """Each side's results, a list for each. Who goes first changes every round."""
    results = [[] for _ in sides]
    for number in range(rounds):
        for at in range(len(sides))[:: -1 if number % 2 else 1]:
            results[at].append(sides[at]())
    return results


def compared(work, unit, ours, peer, peer_name, target, **more):
    ratio = median(mine / theirs for mine, theirs in zip(ours, peer, strict=True))
    return Result(work, unit, median(ours), median(peer), peer_name, ratio, target, **more)


def limited(work, unit, ours, target, **more):
    return Result(work, unit, median(ours), None, "", median(ours), target, is_charted=False, **more)


def cost_of(command, stdin=None, stdout=None):
    with (
        tempfile.TemporaryFile() as report,
        open(stdin or os.devnull) as source,
        open(stdout or os.devnull, "w") as sink,
    ):
        launch = [sys.executable, "-IS", "-c", _LAUNCHER, str(report.fileno()), *map(str, command)]
        done = subprocess.run(launch, stdin=source, stdout=sink, stderr=subprocess.PIPE, pass_fds=[report.fileno()])
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stderr.decode()[-2000:]}")
        report.seek(0)
        return Cost(*json.load(report))


def cpu_seconds(pid):
    """Of a running process, with its threads and its children, ended or not."""
    process = psutil.Process(pid)
    return sum(sum(one.cpu_times()[:4]) for one in [process, *process.children(recursive=True)])
