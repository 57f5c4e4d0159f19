"""Why a file, or a part of one, cannot be read. Each message is a clause for an operator."""


class MalformedFile(Exception):
    """The bytes contradict their format."""


class NotElf(MalformedFile):
    """Not an ELF file, or not a kind that holds names for running code."""


class TruncatedFile(MalformedFile):
    """The headers point past the end of the file."""
