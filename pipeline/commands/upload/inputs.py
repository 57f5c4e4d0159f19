"""What each argument of `upload` stands for."""

import os
import re
import sys
from pathlib import Path

from symbolizer.packages.images import ImageReader
from symbolizer.packages.references import SCHEME, parse_reference
from symbolizer.packages.unpack import Found, Problem, Skipped, Unpacker

_USER_AND_QUERY = re.compile(r"^(\w+://)?[^/@]*:[^/@]*@(?!sha256:)|\?.*")


def read_input(name: str, unpacker: Unpacker, images: ImageReader, skipped: Path | None = None) -> Found:
    """A path wins over an image of the same name. `skipped` is a directory not to enter: the store's own."""
    if name == "-":
        yield from unpacker.unpack("standard input", sys.stdin.buffer, was_named=True)
    elif os.path.isdir(name):
        yield from _read_directory(name, unpacker, {unpacker.scratch.resolve(), skipped and skipped.resolve()})
    elif os.path.lexists(name):
        yield from _read_file(name, unpacker, was_named=True)
    elif reference := parse_reference(name):
        yield from images.read(name, reference)
    else:
        label = _USER_AND_QUERY.sub(lambda match: match[1] or "", name)
        if name.startswith(SCHEME):
            yield Problem(label, "it is not an image reference, such as docker://example.com/team/app:1.2")
        else:
            yield Problem(label, f"there is no such file or directory. For an image, write {SCHEME}NAME")


def _read_directory(root: str, unpacker: Unpacker, skipped: set[Path | None]) -> Found:
    """Links are not followed: in an unpacked image, they would lead to this machine's own files."""
    pending = [root]
    while pending:
        directory = pending.pop()
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            yield Problem(directory, f"it cannot be read: {error.strerror}")
            continue
        below = [entry.path for entry in reversed(entries) if entry.is_dir(follow_symlinks=False)]
        pending += [path for path in below if Path(path).resolve() not in skipped]
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                yield from _read_file(entry.path, unpacker, was_named=False)
            elif entry.is_symlink():
                unpacker.on_skip(Skipped(entry.path, "a link, which is followed only when it is named"))


def _read_file(path: str, unpacker: Unpacker, was_named: bool) -> Found:
    try:
        with open(path, "rb") as file:
            yield from unpacker.unpack(path, file, was_named=was_named)
    except OSError as error:
        yield Problem(path, f"it cannot be read: {error.strerror}")
