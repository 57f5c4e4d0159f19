"""Reading from a package repository over HTTP. All of it blocks."""

import posixpath
import ssl
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from symbolizer.common.errors import describe
from symbolizer.common.http import MOST_REDIRECTS, REDIRECTS, USER_AGENT, basic_authorization, public_name
from symbolizer.packages.downloads import (
    SILENCE_SECONDS,
    Blob,
    DownloadError,
    Unobtainable,
    Verified,
    downloading,
    new_opener,
    origin_of,
)
from symbolizer.packages.streams import Stream, read_exactly

_LONGEST_DOCUMENT = 16 << 20


class Document(NamedTuple):
    """A file that no digest vouches for, such as `InRelease`."""

    path: str
    text: str
    conditions: dict[str, str]  # the headers that ask for it only if it has changed


class Mirror:
    """Its methods raise DownloadError. Headers and credentials do not follow a redirect to another server."""

    def __init__(self, url: str, headers: Mapping[str, str], tls: ssl.SSLContext | None) -> None:
        self.url, self.name, parts = url, public_name(url), urlsplit(url)
        self._host = parts.netloc.rpartition("@")[2]
        self._root, self._headers = parts._replace(netloc=self._host, fragment=""), dict(headers)
        if parts.username is not None and "authorization" not in map(str.lower, headers):
            self._headers["Authorization"] = basic_authorization(unquote(parts.username), unquote(parts.password or ""))
        self._opener = new_opener(tls)

    def read(self, path: str, earlier: Document | None) -> Document:
        """Gives `earlier` back if the file has not changed."""
        earlier = earlier if earlier and earlier.path == path else None
        with (
            self._get(path, earlier.conditions if earlier else {}, has_digest=False) as response,
            downloading(self._host),
        ):
            if earlier and response.status == 304:
                return earlier
            if len(text := read_exactly(response, _LONGEST_DOCUMENT + 1)) > _LONGEST_DOCUMENT:
                raise DownloadError(f"{path} is larger than the limit of {_LONGEST_DOCUMENT:,} bytes")
            if response.length:
                raise ConnectionError
        return Document(path, text.decode(errors="replace"), _conditions(response))

    @contextmanager
    def open(self, path: str, blob: Blob) -> Iterator[Stream]:
        with self._get(path, {}, has_digest=True) as response:
            yield Verified(response, blob, self._host, path)

    def _get(self, path: str, conditions: Mapping[str, str], has_digest: bool) -> HTTPResponse:
        if (inside := posixpath.normpath(f"./{path}")).split("/")[0] == "..":
            raise Unobtainable(f"{path} leads out of the repository")
        url = first = self._root._replace(path=f"{self._root.path.rstrip('/')}/{quote(inside)}").geturl()
        for _ in range(MOST_REDIRECTS + 1):
            if not has_digest and urlsplit(url).scheme not in ("https", self._root.scheme):
                raise DownloadError(f"it redirects {path}, which every checksum depends on, to an address without TLS")
            ours = self._headers if origin_of(url) == origin_of(first) else {}
            try:
                request = urllib.request.Request(url, headers={"User-Agent": USER_AGENT, **ours, **conditions})
                response: HTTPResponse = self._opener.open(request, timeout=SILENCE_SECONDS)
                if response.status == 200 or (response.status == 304 and conditions):
                    return response
                response.close()
                if response.status not in REDIRECTS:
                    raise _explain(response.status, path)
                url = urljoin(url, response.headers.get("Location", ""))
            except (OSError, HTTPException, ValueError) as error:
                host = urlsplit(url).netloc.rpartition("@")[2]
                raise DownloadError(f"cannot reach {host}: {describe(error)}") from None
        raise DownloadError(f"{self._host} redirects more than {MOST_REDIRECTS} times")


def _conditions(response: HTTPResponse) -> dict[str, str]:
    if tag := response.headers["ETag"]:
        return {"If-None-Match": tag}
    modified = response.headers["Last-Modified"]
    # A file that was written in this very second could change again and keep its time.
    return {"If-Modified-Since": modified} if modified and modified != response.headers["Date"] else {}


def _explain(status: int, path: str) -> DownloadError:
    if status in (404, 410):
        return Unobtainable(f"it has no {path}")
    if status in (401, 403):  # a bucket answers 403 for a file that it lacks
        return Unobtainable(f"it refused us {path} (HTTP {status}): check the source's url and headers")
    return DownloadError(f"it answered HTTP {status} for {path}")
