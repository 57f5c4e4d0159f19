"""Runs commands in the test's own process, since starting another takes longer than most of them."""

import subprocess

from typer.testing import CliRunner

from pipeline.cli.main import app
from pipeline.terminal import Failure


def command(*arguments, store, status=0):
    result = CliRunner().invoke(app, [*map(str, arguments), "--store", store])
    done = subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)
    if isinstance(result.exception, Failure):
        done.returncode, done.stderr = result.exception.exit_status, f"{done.stderr}error: {result.exception}\n"
    elif result.exception:
        raise result.exception
    assert done.returncode == status, done.stderr
    return done


def upload(*arguments, **options):
    return command("upload", *arguments, **options)


def line_of(done, path):
    """A file's line of the listing, with single spaces."""
    return next(" ".join(line.split()) for line in done.stdout.splitlines() if f" {path} " in f"{line} ")
