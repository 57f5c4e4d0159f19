"""What names an executable."""

from typing import NamedTuple

# Bazel gives every Go program this Go id, and so one GNU id too.
REDACTED = "redacted"


class ExecutableId(NamedTuple):
    """An executable's GNU build id, Go build id and htlhash, each empty when unknown.

    Build it with `of` from text that came from outside: such text is never safe as a path or URL.
    """

    gnu: str = ""
    go: str = ""
    htlhash: str = ""

    @classmethod
    def of(cls, gnu: str = "", go: str = "", htlhash: str = "") -> "ExecutableId":
        """Folds the hexadecimal ids to lower case. A Go id is case-sensitive."""
        return cls(gnu.lower(), go, htlhash.lower())
