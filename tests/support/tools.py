"""Finding the programs that tests need, and keeping what is slow to fetch or build."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("OTLP_SYMBOLIZER_TEST_CACHE") or Path.home() / ".cache" / "otlp-symbolizer-tests")
COMMAND = [sys.executable, "-m", "pipeline"]


def unavailable(reason):
    """Skips the test on a user's machine, and fails it in CI."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need(*names):
    """The path of the first of these programs that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    return unavailable(f"{names[-1]} is not installed")


def cached(name, make):
    """The directory `name` in the cache, which `make(directory)` fills once, whoever asks at the same time."""
    directory, done = CACHE / name, CACHE / f"{name}.done"
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and directory.exists()):
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            make(directory)
            done.touch()
    return directory


def from_conda_forge(package):
    """The prefix that holds this conda-forge package, such as `go-nocgo=1.16`."""

    def install(directory):
        command = [need("micromamba"), "create", "-qy", "-p", directory / "env", "-c", "conda-forge", package]
        subprocess.run(command, check=True)

    return cached(f"conda/{package.replace('=', '-')}", install) / "env"


def cli(*arguments, **options):
    """Runs `otlp-symbolizer` to its end."""
    options = {"capture_output": True, "text": True, "timeout": 300} | options
    return subprocess.run([*COMMAND, *map(str, arguments)], **options)
