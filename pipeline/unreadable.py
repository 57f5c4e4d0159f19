"""A value that is known to be no batch."""

from typing import Self


class Unreadable(bytes):
    """Bytes to pass on exactly as they are, and why."""

    why: str

    def __new__(cls, content: bytes | memoryview, why: str = "") -> Self:
        self = super().__new__(cls, content)
        self.why = why
        return self
