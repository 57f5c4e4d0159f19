"""What the profiles say of an executable, beside its ids. The stages import this, so it stays free of asyncio."""

from typing import NamedTuple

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


NO_HINTS = Hints()
