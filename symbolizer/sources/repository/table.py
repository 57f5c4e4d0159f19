"""One index of a repository, as an SQLite file that leads from a build id to its packages. All of it blocks."""

import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from symbolizer.common.compression import BadCompression, codec_of, expand
from symbolizer.packages.downloads import Blob, DownloadError
from symbolizer.packages.repositories import RepositoryFile, RepositoryFormat
from symbolizer.packages.streams import CHUNK, Stream, drain, read_exactly

MOST_IDS = 5_000_000
LONGEST_INDEX = 2 << 30  # unpacked
_MOST_PACKAGES_FOR_AN_ID = 4
_ID = re.compile(r"(?:[0-9a-fA-F]{2}){1,64}")
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE packages (number INTEGER PRIMARY KEY, path TEXT, digest TEXT, size INTEGER);
    CREATE TABLE ids (id BLOB, package INTEGER, PRIMARY KEY (id, package)) WITHOUT ROWID;
"""


def write_table(path: Path, index: Stream, form: RepositoryFormat, is_cancelled: threading.Event) -> tuple[int, int]:
    """How many ids it has, and how many packages were left out. Raises ValueError, DownloadError or OSError."""
    ids = left_out = 0
    try:
        with closing(sqlite3.connect(path)) as table:
            table.executescript(_SCHEMA)
            for number, (file, listed) in enumerate(form.packages(_unpacked(index, is_cancelled))):
                if (ids := ids + len(listed)) > MOST_IDS:
                    raise ValueError(f"it has more than the limit of {MOST_IDS:,} build ids")
                if file is None:
                    left_out += 1
                    continue
                table.execute("INSERT INTO packages VALUES (?, ?, ?, ?)", (number, file.path, *file.blob))
                rows = ((bytes.fromhex(gnu), number) for gnu in listed if _ID.fullmatch(gnu))
                table.executemany("INSERT OR IGNORE INTO ids VALUES (?, ?)", rows)
            drain(index)  # its digest is checked at its end
            table.commit()
    except BadCompression:
        drain(index)  # a digest that does not match is the better explanation
        raise
    except sqlite3.Error as error:
        raise OSError(str(error)) from None
    return ids, left_out


def look_up(path: Path, gnu: str) -> list[RepositoryFile] | None:
    """None if the table is gone or damaged."""
    query = "SELECT path, digest, size FROM ids JOIN packages ON package = number WHERE id = ? LIMIT ?"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1&mode=ro", uri=True)) as table:
            rows = table.execute(query, (bytes.fromhex(gnu), _MOST_PACKAGES_FOR_AN_ID)).fetchall()
    except sqlite3.Error:
        return None
    return [RepositoryFile(name, Blob(digest, size)) for name, digest, size in rows]


def _unpacked(index: Stream, is_cancelled: threading.Event) -> Iterator[bytes]:
    head, size = read_exactly(index, 16), 0
    chunks = chain([head], iter(lambda: index.read(CHUNK), b""))
    for piece in expand(codec, chunks) if (codec := codec_of(head)) else chunks:
        if is_cancelled.is_set():
            raise DownloadError("the download was cancelled")
        if (size := size + len(piece)) > LONGEST_INDEX:
            raise ValueError(f"it unpacks to more than the limit of {LONGEST_INDEX:,} bytes")
        yield piece
