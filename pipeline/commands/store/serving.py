"""`store serve`: the store as a debuginfod. It writes nothing."""

import asyncio
import hashlib
import re
import signal
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, Self

from aiohttp import web

from pipeline.config.otlp import BearerAuthConfig, split_address
from pipeline.config.tls import ServerTlsConfig
from pipeline.net.bearer import BearerTokens
from pipeline.net.tls import server_context
from pipeline.terminal import Failure, UsageError, say
from symbolizer.acquire import matching
from symbolizer.acquire.remeasuring import Remeasurer
from symbolizer.common.errors import describe
from symbolizer.common.http import is_loopback
from symbolizer.common.threads import FILES, TRANSFERS, in_thread
from symbolizer.executables import ExecutableId, Role
from symbolizer.reasons import Quality, SourceUnavailable
from symbolizer.sources.base import Offer
from symbolizer.sources.store import StoreSource, offers_in
from symbolizer.store import layout

_FLAGS = {"auth.bearer_token_file": "--token-file", "tls.cert_file": "--tls-cert", "tls.key_file": "--tls-key"}
_KEY = re.compile("|".join(_FLAGS))


class Listener(NamedTuple):
    host: str
    port: int
    tokens: BearerTokens | None
    tls: ssl.SSLContext | None

    @classmethod
    def of_flags(
        cls, endpoint: str, token_file: Path | None, anonymous: bool, tls_cert: Path | None, tls_key: Path | None
    ) -> Self:
        try:
            host, port = split_address(endpoint)
        except ValueError:
            raise UsageError("--endpoint takes HOST:PORT, such as 127.0.0.1:8002") from None
        if token_file and anonymous:
            raise UsageError("give --token-file or --anonymous, not both")
        if not (is_loopback(host) or token_file or anonymous):
            raise UsageError(f"anyone who reaches {endpoint} could read your programs: add --token-file or --anonymous")
        if bool(tls_cert) != bool(tls_key):
            raise UsageError("--tls-cert and --tls-key go together")
        tls = ServerTlsConfig(cert_file=tls_cert, key_file=tls_key) if tls_cert else None
        try:
            tokens = BearerTokens(BearerAuthConfig(bearer_token_file=token_file)) if token_file else None
            return cls(host, port, tokens, server_context(tls))
        except UsageError as error:
            raise UsageError(_KEY.sub(lambda key: _FLAGS[key[0]], str(error))) from None


async def serve_store(source: StoreSource, listener: Listener) -> None:
    """Until SIGTERM or SIGINT. Raises SourceUnavailable if the store cannot be read at the start."""
    stopping = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    await source.find(ExecutableId(gnu="00"))
    application, handler = web.Application(), _Debuginfod(source, listener.tokens).answer
    application.router.add_get("/buildid/{id}/{kind:debuginfo|executable}", handler)
    application.router.add_get("/buildid/{id}/{kind:section}/{name:.+}", handler)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, listener.host or None, listener.port, ssl_context=listener.tls).start()
        except (OSError, UnicodeError) as error:
            raise Failure(f"cannot listen on {listener.host}:{listener.port}: {describe(error)}") from None
        host, port, *_ = runner.addresses[0]
        shown = f"[{host}]" if ":" in host else host
        say(f"serving {source.name} as a debuginfod at {'https' if listener.tls else 'http'}://{shown}:{port}")
        await stopping.wait()
    finally:
        await runner.cleanup()


class _Debuginfod:
    def __init__(self, source: StoreSource, tokens: BearerTokens | None) -> None:
        self._source, self._tokens, self._remeasurer = source, tokens, Remeasurer(source.store)

    async def answer(self, request: web.Request) -> web.StreamResponse:
        authorization = request.headers.get("Authorization", "").encode(errors="surrogateescape")
        if self._tokens and not await in_thread(FILES, self._tokens.admit, authorization):
            raise web.HTTPUnauthorized(
                text="a valid bearer token is required\n", headers={"WWW-Authenticate": "Bearer"}
            )
        ids, kind = matching.well_formed(ExecutableId(request.match_info["id"])), request.match_info["kind"]
        try:
            offers = _of_one_program(ids, offers_in(await self._source.find(ids.identifying())))
            if offers and kind == "section":  # on this answer, elfutils' client cuts it out of the whole file
                raise web.HTTPServiceUnavailable(text="sections are not served: ask for the whole file\n")
            for offer in await self._best_first(offers, kind):
                if response := await self._send(request, offer):
                    return response
            if (directory := self._source.store.directory) and not await in_thread(FILES, directory.is_dir):
                raise SourceUnavailable("its directory is gone")  # clients remember a 404
        except SourceUnavailable as error:
            say(f"error: cannot use the store {self._source.name}: {error}")
            raise web.HTTPServiceUnavailable(text="the store is unavailable\n") from None
        raise web.HTTPNotFound(text=f"the store has no {kind} with this build id\n")

    async def _best_first(self, offers: list[Offer], kind: str) -> list[Offer]:
        if kind == "executable":
            offers = [offer for offer in offers if offer.facts.role is Role.EXECUTABLE]
        else:  # a stripped Go program counts, since its function table is all that a profiler needs
            offers = [offer for offer in offers if offer.facts.has_dwarf or offer.facts.quality >= Quality.NAMES]
        return sorted(await self._remeasurer.offers(offers) if len(offers) > 1 else offers, key=_worth, reverse=True)

    async def _send(self, request: web.Request, offer: Offer) -> web.StreamResponse | None:
        """None if its content is lost."""
        store, key = self._source.store, layout.file_key(offer.sha256)
        if await store.size(key) != offer.size:
            return None
        largest = request.headers.get("X-DEBUGINFOD-MAXSIZE", "")
        if largest.isdecimal() and 0 < float(largest) < offer.size:
            raise web.HTTPNotAcceptable(text="the file is larger than X-DEBUGINFOD-MAXSIZE\n")
        response = web.StreamResponse(headers={"X-DEBUGINFOD-SIZE": str(offer.size), "X-DEBUGINFOD-FILE": key})
        response.content_type, response.content_length = "application/octet-stream", offer.size
        if request.method == "HEAD":
            return response
        if (chunks := await store.stream(key)) is None:
            return None
        async with aclosing(chunks):
            try:
                with suppress(ConnectionError):  # Parca hangs up once it knows that the file exists
                    await response.prepare(request)
                    async for chunk in _verified(chunks, offer.sha256):
                        await response.write(chunk)
            except SourceUnavailable as error:
                say(f"error: {key} was not sent whole: {error}")
                response.force_close()  # short of its announced length, which every client takes for a failure
        return response


def _of_one_program(ids: ExecutableId, offers: Sequence[Offer]) -> list[Offer]:
    """A client gives only a build id. So among different programs with that id, only trust can decide."""
    offers = [offer for offer in offers if offer.facts.ids.identifying().gnu == ids.gnu]
    highest = max((offer.origin for offer in offers), default=None)
    trusted = [offer.facts for offer in offers if offer.origin is highest]
    if not all(matching.is_same_program(*pair) for pair in combinations(trusted, 2)):
        raise web.HTTPNotFound(text="different programs have this build id\n")
    return [offer for offer in offers if all(matching.is_same_program(offer.facts, facts) for facts in trusted)]


def _worth(offer: Offer) -> tuple[object, ...]:
    """A debugger reads DWARF, but not Go's function table. Of equals, the smaller has less that it does not need."""
    facts = offer.facts
    merits = facts.has_dwarf, offer.origin, facts.line_share or 0.0, not facts.is_extract, not facts.needs_dwz
    return facts.quality, *merits, -offer.size, offer.sha256


async def _verified(chunks: AsyncIterator[bytes], sha256: str) -> AsyncIterator[bytes]:
    """Holds the last piece back until the checksum is known, since clients keep what they get for good."""
    digest, held = hashlib.sha256(), b""
    async for chunk in chunks:
        yield held
        await in_thread(TRANSFERS, digest.update, held := bytes(chunk))
    if digest.hexdigest() != sha256:
        raise SourceUnavailable("its content does not match its checksum: remove it, and upload it again")
    yield held
