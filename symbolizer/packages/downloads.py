"""What registries and package repositories share: blocking GET requests, and downloads checked against a digest."""

import hashlib
import ssl
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import NamedTuple
from urllib.parse import urlsplit

from symbolizer.packages.streams import Metered, Stream, drain
from symbolizer.packages.unpack import Copy, Problem, Unpacker

SILENCE_SECONDS = 60


class DownloadError(Exception):
    """Something cannot be fetched. The message holds no secret."""


class Unobtainable(DownloadError):
    """The server works, and lacks it or refuses it to us. Asking again at once would give the same."""


class Blob(NamedTuple):
    """A layer, a package or an index, as the document that leads to it describes it."""

    digest: str  # such as sha256:HEX
    size: int  # as it is downloaded


class Verified:
    """A blob as it arrives. It raises DownloadError, which the unpacker does not mistake for a damaged archive."""

    def __init__(self, response: HTTPResponse, blob: Blob, host: str, label: str) -> None:
        self._response, self._host, self._label, self._left = response, host, label, blob.size
        algorithm, _, self._expected = blob.digest.partition(":")
        self._digest = hashlib.new(algorithm)

    def read(self, size: int, /) -> bytes:
        with downloading(self._host):
            data = self._response.read1(size)  # whatever has come, so that a slow download can be stopped
            if not data and self._left and self._response.length != 0:
                raise ConnectionError
        self._digest.update(data)
        self._left -= len(data)
        if self._left < 0 or (not data and self._digest.hexdigest() != self._expected):
            raise DownloadError(f"{self._label} does not match its digest")
        return data


def unpack_download(
    download: Stream, unpacker: Unpacker, label: str, on_read: Callable[[int], None] = lambda _: None
) -> list[Copy | Problem]:
    """Only its ELF files touch the disk, and none is left there after a failure. Raises DownloadError."""
    found: list[Copy | Problem] = []
    try:
        found.extend(unpacker.unpack(label, metered := Metered(download, on_read), level=1))
        drain(metered)
    except BaseException:
        for item in found:
            if isinstance(item, Copy):
                item.path.unlink(missing_ok=True)
        raise
    return found


@contextmanager
def downloading(host: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException):
        raise DownloadError(f"the connection to {host} broke during a download") from None


def new_opener(tls: ssl.SSLContext | None) -> urllib.request.OpenerDirector:
    """It follows no redirect, and has no handler for file: or ftp:, where one might lead."""
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler(),
        urllib.request.UnknownHandler(),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(context=tls),
    ):
        opener.add_handler(handler)
    return opener


def origin_of(url: str) -> str:
    return f"{urlsplit(url).scheme}://{urlsplit(url).netloc.lower()}"
