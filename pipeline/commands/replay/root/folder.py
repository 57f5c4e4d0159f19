"""A folder that stands for `/`. No path and no link leads out of it."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_MOST_LINKS = 40  # as Linux allows
_LARGEST_TEXT = 512 << 20


class Root:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()  # not resolved: /proc/PID/root is a link that reads as `/`

    @property
    def is_this_machine(self) -> bool:
        return self.path.samefile("/")

    def file(self, recorded: str) -> Path | None:
        """None unless it is a regular file: reading a pipe or a device may never end."""
        path = self._resolve(recorded)
        return path if path and os.path.isfile(path) else None

    def names_in(self, directory: str) -> list[str]:
        with suppress(OSError):
            return sorted(os.listdir(path)) if (path := self._resolve(directory)) else []
        return []

    def read(self, recorded: str) -> bytes:
        return read_text(self.file(recorded))

    def _resolve(self, recorded: str) -> Path | None:
        """As after `chroot`: an absolute link starts again at the root, and `..` stops there."""
        if "\0" in recorded:
            return None
        parts: list[str] = []
        pending, links = recorded.split("/")[::-1], 0
        while pending:
            if (name := pending.pop()) == "..":
                del parts[-1:]
            elif name not in ("", "."):
                path = self.path.joinpath(*parts, name)
                try:
                    target = os.readlink(path) if stat.S_ISLNK(path.lstat().st_mode) else None
                except OSError:
                    return None
                if target is None:
                    parts.append(name)
                elif (links := links + 1) > _MOST_LINKS:
                    return None
                else:
                    parts = [] if target.startswith("/") else parts
                    pending += target.split("/")[::-1]
        return self.path.joinpath(*parts)


def read_text(path: Path | None) -> bytes:
    """Nothing if it cannot be read, or is too large to be a list of symbols."""
    with suppress(OSError):
        if path and path.stat().st_size <= _LARGEST_TEXT:
            return path.read_bytes()
    return b""
