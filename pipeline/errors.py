"""Failures that end a command with one plain sentence and no traceback."""


class Failure(Exception):
    """The work cannot go on. Exit status 1."""

    exit_status = 1


class UsageError(Failure):
    """The command line or the configuration is wrong. Exit status 2."""

    exit_status = 2
