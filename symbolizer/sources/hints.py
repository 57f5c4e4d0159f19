"""What the profiles say of an executable, beside its ids. The stages import this, so it stays free of asyncio."""

import sys
from typing import NamedTuple

_MOST_HINTS = 32
_VDSO_NAMES = ("linux-vdso", "linux-gate", "[vdso]")


class Hints(NamedTuple):
    """They say where to look and never decide a match. They come from a batch, so they are untrusted text."""

    file_names: tuple[str, ...] = ()  # of its mappings
    images: tuple[str, ...] = ()  # the container images whose samples touch it
    frames: int = 0  # how many wait for it
    is_kernel: bool = False

    @property
    def is_of_the_host(self) -> bool:
        """The kernel and its vdso, which no container image holds and few fleets supply symbols for."""
        return self.is_kernel or any(name.startswith(_VDSO_NAMES) for name in self.file_names)

    def updated(self, newer: "Hints") -> "Hints":
        file_names, images = _merged(self.file_names, newer.file_names), _merged(self.images, newer.images)
        return Hints(file_names, images, newer.frames, self.is_kernel or newer.is_kernel)


NO_HINTS = Hints()


def _merged(known: tuple[str, ...], given: tuple[str, ...]) -> tuple[str, ...]:
    """The newest first. Many executables run in one image, and share its name's memory."""
    return (*(sys.intern(hint) for hint in given[:_MOST_HINTS] if hint not in known), *known)[:_MOST_HINTS]
