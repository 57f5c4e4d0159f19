"""Who supplied a file."""

from enum import IntEnum


class Origin(IntEnum):
    """Among files of one quality, the greater origin ranks first."""

    AGENT = 0
    IMAGE = 1
    OPERATOR = 2  # a directory, `upload`, debuginfod or a package repository
