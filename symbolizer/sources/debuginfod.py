"""One debuginfod server. It knows files by GNU build id only, and can describe one only by sending it."""

import hashlib
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import aiohttp
from cachetools import TTLCache
from yarl import URL

from symbolizer.common.errors import describe
from symbolizer.common.http import (
    MOST_REDIRECTS,
    REDIRECTS,
    USER_AGENT,
    basic_authorization,
    proxy_from_environment,
    public_name,
)
from symbolizer.common.threads import TRANSFERS, in_thread
from symbolizer.executables import Defect, ExecutableId, Role, Unusable
from symbolizer.reasons import Quality, Reason, SourceUnavailable
from symbolizer.sources.base import (
    Downloads,
    Findings,
    NewFile,
    Offer,
    PartlyAnswered,
    Rejection,
    Source,
    SourceContext,
)
from symbolizer.sources.hints import NO_HINTS, Hints

_LONGEST_DOWNLOAD_SECONDS = 900
_CHUNK = 1 << 20
# While a better file is looked for, the weak one that we have is downloaded again no more often than this.
_OFFERS_LAST_SECONDS = 3600


class _Saved(NamedTuple):
    path: Path
    sha256: str


class _ErrorStatus(SourceUnavailable):
    """The server did answer."""


class DebuginfodSource(Source):
    """Asks for `debuginfo`, and for `executable` unless the first answer has everything."""

    downloads_to_find = True

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
        proxy: str | None = None,
        timeout: float = 15.0,
    ) -> None:
        """`timeout` is how long the server may stay silent. Without `proxy`, the usual variables apply."""
        parsed = URL(url)
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise ValueError("a debuginfod server needs an http or https URL")
        self._url, self._headers = parsed.with_user(None), dict(headers or {})
        if parsed.user is not None and "authorization" not in map(str.lower, self._headers):
            self._headers["Authorization"] = basic_authorization(parsed.user, parsed.password or "")
        self.name = public_name(str(self._url))
        self._tls, self._proxy, self._timeout = tls, proxy, timeout
        self._offers: TTLCache[str, Offer] = TTLCache(10_000, _OFFERS_LAST_SECONDS)

    async def start(self, context: SourceContext) -> None:
        await super().start(context)
        self._session = aiohttp.ClientSession(
            headers={"User-Agent": USER_AGENT},
            timeout=aiohttp.ClientTimeout(_LONGEST_DOWNLOAD_SECONDS, connect=self._timeout, sock_read=self._timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    def understood(self, ids: ExecutableId) -> ExecutableId:
        return ExecutableId(ids.gnu)

    async def find(self, ids: ExecutableId, downloads: Downloads, hints: Hints = NO_HINTS) -> Findings:
        debuginfo = await self._examine("debuginfo", ids.gnu, downloads)
        findings = [debuginfo] if debuginfo else []
        if isinstance(debuginfo, Offer) and _is_enough(debuginfo):
            return findings
        try:
            executable = await self._examine("executable", ids.gnu, downloads)
        except SourceUnavailable as error:
            was_remembered = isinstance(debuginfo, Offer) and not debuginfo.downloaded
            if was_remembered and not isinstance(error, _ErrorStatus):
                raise  # nothing shows that the server is up
            raise PartlyAnswered(error, findings) from None
        return [*findings, executable] if executable else findings

    async def fetch(self, offer: Offer, new_file: NewFile) -> Path:
        saved = await self._download(offer.location, new_file, offer.size)
        if not isinstance(saved, _Saved) or saved.sha256 != offer.sha256:
            self._offers.pop(offer.location, None)
            raise SourceUnavailable("it no longer has the file that it sent before", retry_at_once=False)
        return saved.path

    async def _examine(self, kind: str, gnu: str, downloads: Downloads) -> Offer | Rejection | None:
        location = f"buildid/{gnu}/{kind}"
        if remembered := self._offers.get(location):
            return remembered
        saved = await self._download(location, downloads.new_file, self.context.max_file_bytes, downloads.began)
        if not isinstance(saved, _Saved):
            return saved
        path, sha256 = saved
        facts = await self.context.inspect(path)
        if isinstance(facts, Unusable):
            if facts.defect is Defect.UNREADABLE:
                raise SourceUnavailable(f"its file could not be checked: {facts.detail}", retry_at_once=False)
            return Rejection(Reason.MALFORMED, f"{location}: {facts.detail}")
        if facts.ids.gnu != gnu:
            return Rejection(Reason.MALFORMED, f"{location}: the file has another build id ({facts.ids.gnu or 'none'})")
        offer = self._offers[location] = Offer(facts, location, (await in_thread(TRANSFERS, path.stat)).st_size, sha256)
        return replace(offer, downloaded=path)

    async def _download(
        self, location: str, new_file: NewFile, limit: int, began: Callable[[], None] = lambda: None
    ) -> _Saved | Rejection | None:
        """None if the server has no such file."""
        too_large = Rejection(Reason.TOO_LARGE, f"{location}: it is over the limit of {limit:,} bytes")
        try:
            async with await self._get(location, limit) as response:
                if response.status == 404:
                    return None
                if response.status == 406 or (response.status == 200 and (response.content_length or 0) > limit):
                    return too_large
                _check_status(response.status)
                began()
                return await _save(response, new_file(), limit) or too_large
        except TimeoutError:
            raise SourceUnavailable(f"no answer within {self._timeout:g} s", retry_at_once=False) from None
        except aiohttp.ClientError as error:
            raise _unavailable(error) from None

    async def _get(self, location: str, limit: int) -> aiohttp.ClientResponse:
        """Follows redirects itself, since aiohttp would carry our headers to another server."""
        url = (self._url / location).with_query(self._url.query)
        for _ in range(MOST_REDIRECTS + 1):
            is_ours = (url.scheme, url.host, url.port) == (self._url.scheme, self._url.host, self._url.port)
            headers = {"X-DEBUGINFOD-MAXSIZE": str(limit), **(self._headers if is_ours else {})}
            proxy = self._proxy or proxy_from_environment(url.scheme, url.host, url.port)
            response = await self._session.get(
                url, headers=headers, ssl=self._tls or True, proxy=proxy, allow_redirects=False
            )
            if response.status not in REDIRECTS:
                return response
            response.close()
            url = _redirected(url, response.headers.get("Location", ""))
        raise SourceUnavailable(f"it redirected more than {MOST_REDIRECTS} times", retry_at_once=False)


def _is_enough(offer: Offer) -> bool:
    facts = offer.facts
    is_unstripped = facts.role is Role.EXECUTABLE and facts.quality is Quality.LINES_AND_INLINES
    # Of a Go program whose id was set by hand, only the file that ran will do, and that may be the stripped one.
    return facts.role is Role.DWZ or (is_unstripped and facts.ids.identifying() == facts.ids)


def _redirected(url: URL, location: str) -> URL:
    with suppress(ValueError):
        target = url.join(URL(location, encoded=True))  # a signed URL must go on exactly as it came
        if location and target.scheme in ("http", "https"):
            return target
    raise SourceUnavailable("it redirected to something that is no http or https URL", retry_at_once=False)


def _check_status(status: int) -> None:
    if status in (401, 403):
        raise _ErrorStatus(
            f"it refused us (HTTP {status}): check the source's headers", retry_at_once=False, is_refusal=True
        )
    if status != 200:
        raise _ErrorStatus(f"it answered HTTP {status}", retry_at_once=status >= 500)


async def _save(response: aiohttp.ClientResponse, path: Path, limit: int) -> _Saved | None:
    """None if it is too large. The limit counts decoded bytes, which no header promises."""
    digest, size = hashlib.sha256(), 0
    with await in_thread(TRANSFERS, lambda: path.open("wb")) as file:
        async for chunk in response.content.iter_chunked(_CHUNK):
            if (size := size + len(chunk)) > limit:
                return None
            await in_thread(TRANSFERS, digest.update, chunk)
            await in_thread(TRANSFERS, file.write, chunk)
    declared = response.headers.get("X-DEBUGINFOD-SIZE", "")
    if declared.isdecimal() and size < int(declared[:20]):
        raise SourceUnavailable("the download broke off")
    return _Saved(path, digest.hexdigest())


def _unavailable(error: aiohttp.ClientError) -> SourceUnavailable:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return SourceUnavailable(f"the proxy answered HTTP {error.status}", retry_at_once=False)
    if isinstance(error, aiohttp.ClientConnectorError):
        why = f"cannot connect to {error.host}:{error.port}: {describe(error)}"
        return SourceUnavailable(why, retry_at_once=not isinstance(error, aiohttp.ClientSSLError))
    return SourceUnavailable(
        "the download broke off" if isinstance(error, aiohttp.ClientPayloadError) else describe(error)
    )
