"""One attempt at OTLP/HTTP, and what its answer means."""

from contextlib import suppress

import aiohttp
from yarl import URL

from pipeline.config.otlp import OtlpHttpExporterConfig
from pipeline.delivery.interfaces import Ack, Refused, TooLarge
from pipeline.net.tls import client_context
from pipeline.otlp.protocol import (
    FAILURES_OF_ONE_TENANT,
    HeaderList,
    ServerError,
    TryAgain,
    read_explanation,
    read_response,
)
from pipeline.terminal import UsageError
from symbolizer.common.errors import describe
from symbolizer.common.http import basic_authorization, is_loopback, proxy_from_environment, retry_after

_RETRYABLE = (429, 502, 503, 504)
# Every record would get these, so setting one aside fixes nothing.
_REFUSALS_OF_US = (401, 402, 403, 404, 405, 406, 407, 410, 415, 421, 426, 431, 501, 505, 511)
_MOST_RESPONSE_BYTES = 4 << 20


class HttpTransport:
    def __init__(self, config: OtlpHttpExporterConfig) -> None:
        try:
            url = self._url = URL(config.url)
            # As in Go, the environment sends nothing for this machine through a proxy.
            usual = None if is_loopback(url.host) else proxy_from_environment(url.scheme, url.host, url.port)
            self._proxy = URL(proxy) if (proxy := config.proxy_url or usual) else None
        except ValueError:
            raise UsageError("exporters.otlp_http: the endpoint or the proxy is not a valid URL") from None
        self._config = config
        self._session: aiohttp.ClientSession | None = None
        self._tls = client_context(config.tls.model_copy(update={"insecure": self._url.scheme == "http"}))
        self.address = str(self._url.origin())
        self.secrets = [*self._url.query.values(), self._url.raw_query_string, self._url.password or ""]
        if self._url.password:
            self.secrets.append(basic_authorization(self._url.user or "", self._url.password))

    async def post(self, body: bytes, content_type: str, headers: HeaderList) -> Ack:
        if self._session is None:
            timeout = aiohttp.ClientTimeout(total=self._config.timeout)
            self._session = aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())
        headers = [*headers, ("Content-Type", content_type)]
        if self._config.compression != "none":
            headers.append(("Content-Encoding", self._config.compression))
        try:
            async with self._session.post(
                self._url,
                data=body,
                headers=headers,
                ssl=self._tls or True,
                proxy=self._proxy,
                allow_redirects=False,  # a redirected POST becomes a GET, whose 200 would lose the batch
            ) as response:
                return _judge(response, await _read(response))
        except aiohttp.ClientHttpProxyError as error:
            raise TryAgain(f"the proxy answers HTTP {error.status}") from None
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise TryAgain(describe(error)) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = b""
    with suppress(aiohttp.ClientError, OSError):  # the status is the answer, and a retry after a 200 counts twice
        while len(body) < _MOST_RESPONSE_BYTES and (chunk := await response.content.readany()):
            body += chunk
    return body


def _judge(response: aiohttp.ClientResponse, body: bytes) -> Ack:
    status, content_type = response.status, response.content_type
    if 200 <= status < 300:
        if content_type == "text/html" and body.lstrip().startswith(b"<"):
            raise TryAgain("it answers with a web page, not with OTLP; check the endpoint")
        return read_response(body, content_type)
    explanation = f"HTTP {status}: {read_explanation(body, content_type) or response.reason}"
    delay = retry_after(response.headers.get("Retry-After", ""))
    failure = FAILURES_OF_ONE_TENANT.get(status, TryAgain)
    if status in _RETRYABLE:
        raise failure(explanation, delay)
    if status < 400 or status in _REFUSALS_OF_US:
        raise failure(f"it refuses us; check the endpoint and credentials ({explanation})", delay)
    # A Collector answers 400, not 413, to a body over its limit.
    if status == 413 or "request body too large" in explanation:
        raise TooLarge(explanation)
    raise ServerError(explanation, delay) if status >= 500 else Refused(explanation)
