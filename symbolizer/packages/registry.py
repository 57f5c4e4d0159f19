"""Reading from a container registry: GET with its redirects, logins and retries. All of it blocks."""

import json
import re
import ssl
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException, HTTPResponse
from itertools import islice
from pathlib import Path
from urllib.parse import urlencode, urljoin, urlsplit

from symbolizer.common.backoff import backoff
from symbolizer.common.errors import causes, describe, speaks_no_tls
from symbolizer.common.http import MOST_REDIRECTS, REDIRECTS, USER_AGENT, is_loopback, retry_after
from symbolizer.packages.credentials import Login, find_logins
from symbolizer.packages.downloads import SILENCE_SECONDS, DownloadError, Unobtainable, new_opener, origin_of
from symbolizer.packages.references import DOCKER_HUB, Reference, canonical_host

_REPOSITORY_IN_PATH = re.compile(r"/v2/(.+)/(?:manifests|blobs)/")
_RETRIES = 2
# We sit out a `Retry-After` up to the first. Beyond it requests fail without being sent, for up to the second.
_LONGEST_WAIT_SECONDS, _LONGEST_PAUSE_SECONDS = 60, 6 * 3600
_LONGEST_TOKEN_ANSWER = 1 << 20


@dataclass(frozen=True)
class Access:
    """How registries are reached, and which of them asked us to wait. Proxies come from `HTTPS_PROXY`."""

    plain_http: bool = False
    tls: ssl.SSLContext | None = None  # by default the system's authorities, or `SSL_CERT_FILE`
    credentials_file: Path | None = None  # by default Docker's and podman's
    plain_http_advice: str = "pass --plain-http"
    authority_advice: str = "set SSL_CERT_FILE to its CA"
    login_advice: str = "run `docker login {host}`"
    not_before: dict[str, float] = field(default_factory=dict)  # by host, on the monotonic clock


class Refused(Unobtainable):
    """The registry answered 401 or 403. Other credentials might do."""


class _ErrorAnswer(Exception):
    """An answer that is neither the content nor a redirect."""

    def __init__(self, response: HTTPResponse, host: str, is_of_a_token: bool = False) -> None:
        self.status, self.host, self.is_of_a_token = response.status, host, is_of_a_token
        self.wait = retry_after(response.headers.get("Retry-After", "")) if self.status in (429, 503) else 0.0


class Repository:
    """Each server gets only the login that is filed under its own name, and so does the token service that it names."""

    def __init__(self, reference: Reference, access: Access) -> None:
        self.reference, self._access = reference, access
        self._host = "registry-1.docker.io" if reference.host == DOCKER_HUB else reference.host
        self._scheme = "http" if access.plain_http else "https"
        self._authorizations: dict[str, str] = {}  # by origin
        self._hosts_with_a_login: set[str] = set()
        self._last_asked = reference.host  # a firewall may let us reach the registry, and not where it sends us
        self._opener = new_opener(access.tls)

    def get(self, path: str, accept: str = "*/*") -> HTTPResponse:
        """`path` is `manifests/...` or `blobs/...`. Raises DownloadError."""
        waits = islice(backoff(0.5, 2.0, multiplier=4), _RETRIES)
        while True:
            self._wait_if_asked_to()
            try:
                return self._follow(f"{self._scheme}://{self._host}/v2/{self.reference.repository}/{path}", accept)
            except _ErrorAnswer as answered:
                if answered.wait:
                    self._access.not_before[self._host] = time.monotonic() + min(answered.wait, _LONGEST_PAUSE_SECONDS)
                is_passing, error = answered.status == 429 or answered.status >= 500, self._explain_answer(answered)
            except (OSError, HTTPException, ValueError) as failure:
                cause = list(causes(failure))[-1]
                hostname = urlsplit(f"//{self._host}").hostname
                if self._scheme == "https" and speaks_no_tls(cause) and is_loopback(hostname):
                    self._scheme = "http"  # as Docker does
                    continue
                is_passing, error = isinstance(cause, ConnectionResetError | TimeoutError), self._explain(cause)
            if not (is_passing and (wait := next(waits, None))):
                raise error
            time.sleep(wait)

    def _wait_if_asked_to(self) -> None:
        wait = self._access.not_before.get(self._host, 0.0) - time.monotonic()
        if wait > _LONGEST_WAIT_SECONDS:
            until = time.strftime("%H:%M UTC", time.gmtime(time.time() + wait))
            raise DownloadError(f"{self.reference.host} limits our requests, and asked us to wait until {until}")
        time.sleep(max(wait, 0))

    def _follow(self, url: str, accept: str) -> HTTPResponse:
        for redirects in range(MOST_REDIRECTS + 1):
            response = self._open_authorized(url, accept, is_redirected=redirects > 0)
            if response.status == 200:
                return response
            url = _redirected(url, response)
        raise DownloadError(f"{self.reference.host} redirects more than {MOST_REDIRECTS} times")

    def _open_authorized(self, url: str, accept: str, is_redirected: bool) -> HTTPResponse:
        """A redirect is first tried without a login, even on the same server: a signed URL refuses to have one too."""
        held = self._authorizations.get(origin_of(url), "")
        response = self._open(url, "" if is_redirected else held, accept)
        if is_redirected and held and response.status in (401, 403, 404):
            response = self._open(url, held, accept)
        if response.status != 401 or not self._is_secure(url):  # a token that has expired gives 401 too
            return response
        challenge, in_path = response.headers.get("WWW-Authenticate", ""), _REPOSITORY_IN_PATH.match(urlsplit(url).path)
        host, repository = _host_of(url), in_path[1] if in_path else self.reference.repository
        if logins := find_logins(host, repository, self._access.credentials_file):
            self._hosts_with_a_login.add(host)

        def open_with(login: Login | None) -> HTTPResponse:
            self._authorizations[origin_of(url)] = fresh = self._answer(host, repository, challenge, login)
            return self._open(url, fresh, accept)

        for login in logins[:-1]:  # as the kubelet does, so that a stale entry does not hide a good one
            with suppress(_ErrorAnswer):
                if (response := open_with(login)).status not in (401, 403):
                    return response
        return open_with(logins[-1] if logins else None)

    def _open(self, url: str, authorization: str, accept: str = "*/*", form: bytes | None = None) -> HTTPResponse:
        """Only an answer of 200 is left open."""
        request = urllib.request.Request(url, form, {"Accept": accept, "User-Agent": USER_AGENT})
        if authorization:
            request.add_header("Authorization", authorization)
        self._last_asked = _host_of(url)
        response: HTTPResponse = self._opener.open(request, timeout=SILENCE_SECONDS)
        if response.status != 200:
            response.close()
        return response

    def _is_secure(self, url: str) -> bool:
        """No less so than the registry itself."""
        return urlsplit(url).scheme in ("https", self._scheme)

    def _answer(self, host: str, repository: str, challenge: str, login: Login | None) -> str:
        """The `Authorization` that meets the challenge of `host`."""
        if not challenge.lower().startswith("bearer"):
            return login.basic if login and not login.is_identity_token else ""
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not self._is_secure(realm := fields.get("realm", "")):
            raise DownloadError(f"{host} names no secure address to get a token from")
        query = {"service": fields.get("service", ""), "scope": fields.get("scope", f"repository:{repository}:pull")}
        return f"Bearer {self._fetch_token(host, realm, query, login)}"

    def _fetch_token(self, host: str, realm: str, query: dict[str, str], login: Login | None) -> str:
        if login and login.is_identity_token:
            query |= {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "otlp-symbolizer"}
            url, basic, form = realm, "", urlencode(query).encode()
        else:
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
            basic, form = login.basic if login else "", None
        for _ in range(MOST_REDIRECTS + 1):
            is_the_realm = origin_of(url) == origin_of(realm)
            response = self._open(url, basic, form=form) if is_the_realm else self._open(url, "")
            if response.status not in REDIRECTS:
                break
            url = _redirected(url, response)
        if response.status != 200:
            raise _ErrorAnswer(response, host, is_of_a_token=True)
        with response:
            answer = json.loads(response.read(_LONGEST_TOKEN_ANSWER))
        if not isinstance(answer, dict) or not (token := answer.get("token") or answer.get("access_token")):
            raise DownloadError(f"the token service of {host} gave no token")
        return str(token)

    def _explain_answer(self, answered: _ErrorAnswer) -> DownloadError:
        host, status = answered.host, answered.status
        if status == 404 and not answered.is_of_a_token:
            return Unobtainable(f"{host} has no such image")
        if status not in (401, 403):
            return DownloadError(f"{host} answered {status}")
        if host in self._hosts_with_a_login:
            return Refused(f"{host} refused our credentials for it ({status})")
        advice = self._access.login_advice.format(host=host)
        return Refused(f"{host} wants credentials for it, or has no such image: {advice}")

    def _explain(self, cause: BaseException) -> DownloadError:
        host = self._last_asked
        if isinstance(cause, ssl.SSLCertVerificationError):
            said = f"the certificate of {host} is not trusted ({cause.verify_message}): {self._access.authority_advice}"
        elif speaks_no_tls(cause):
            said = f"{host} does not speak TLS: {self._access.plain_http_advice} if that is intended"
        elif isinstance(cause, OSError):
            said = f"cannot reach {host}: {describe(cause)}"
        else:
            said = f"{host} gave an answer that is not a registry's"
        return DownloadError(said)


def _redirected(url: str, response: HTTPResponse) -> str:
    if response.status not in REDIRECTS or not (location := response.headers.get("Location")):
        raise _ErrorAnswer(response, _host_of(url))
    return urljoin(url, location)


def _host_of(url: str) -> str:
    """As a login is filed. A redirect's URL may hold a password, which is left out."""
    return canonical_host(urlsplit(url).netloc.rpartition("@")[2])
