"""The words for why a frame has no name, and for how much a file can tell."""

from enum import IntEnum, StrEnum


class Reason(StrEnum):
    """Why an address was not named. Metrics, logs, `lookup` and reports all use these values."""

    NO_BUILD_ID = "no_build_id"
    NOT_FOUND = "not_found"
    SOURCE_UNAVAILABLE = "source_unavailable"
    STILL_INDEXING = "still_indexing"
    MALFORMED = "malformed"
    TOO_LARGE = "too_large"
    AMBIGUOUS_ID = "ambiguous_id"
    OUTSIDE_ANY_FUNCTION = "outside_any_function"
    MAPPING_MISMATCH = "mapping_mismatch"
    UNSUPPORTED_REVISION = "unsupported_revision"


LINES_LEFT_OUT = "Lines and inlined calls are left out"  # begins the note of an index whose DWARF was over a limit


def out_of_memory(max_memory: int) -> str:
    return f"Indexing needs more than its limit of {max_memory / 2**20:,.0f} MiB of memory."


# The share of a program's own code that must have lines before a file or an index is said to offer them.
LEAST_LINE_SHARE = 0.5


class Quality(IntEnum):
    """What a file or an index offers. Greater is better."""

    NOTHING = 0
    EXPORTED_NAMES = 1  # a dynamic symbol table, which leaves static functions out
    NAMES = 2
    LINES_AND_INLINES = 3

    @property
    def label(self) -> str:
        return ("nothing", "exported names only", "names only", "lines and inlines")[self]


class NameStyle(StrEnum):
    """How C++ and Rust names are written. The linkage name is always kept beside it."""

    FULL = "full"
    SHORT = "short"  # no parameters or template arguments
    NONE = "none"  # left mangled


class SourceUnavailable(Exception):
    """The source could not answer, and may later. The message holds no secret."""

    def __init__(self, message: str, *, retry_at_once: bool = True, is_refusal: bool = False) -> None:
        """Asking again at once is no use after a timeout, or when our credentials were refused.

        `is_refusal` is a 401 or 403, which waiting is unlikely to cure, so it holds no record beyond `max_delay`.
        """
        super().__init__(message)
        self.retry_at_once, self.is_refusal = retry_at_once, is_refusal


class NoSymbols(Exception):
    """The file gives no index. `reason` says why in a word, and the message in full.

    With `source_unavailable` the file is not to blame, and another try may succeed.
    """

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message

    def __str__(self) -> str:
        return self.message
