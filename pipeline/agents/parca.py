"""Parca's four upload calls. The store is their only shared state."""

import asyncio
import hashlib
import logging
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from cachetools import TTLCache
from google.protobuf.message import DecodeError, Message

from pipeline.agents import messages, need
from pipeline.agents.claim import Claim
from pipeline.agents.turns import MOST_UPLOADS, Turns
from pipeline.config.uploads import ParcaUploadsConfig
from pipeline.net.bearer import BearerTokens
from pipeline.otlp.grpc_server import Call
from pipeline.otlp.grpc_wire import IncomingMessage
from pipeline.otlp.protocol import Answer, Rejection, decompress
from pipeline.telemetry import metrics
from symbolizer.acquire.jobs import inspect_files, split_units_needed
from symbolizer.acquire.remeasuring import Remeasurer, path_of
from symbolizer.common.errors import describe
from symbolizer.common.threads import FILES, TRANSFERS, in_thread
from symbolizer.executables import Defect, ExecutableId, Unusable
from symbolizer.reasons import SourceUnavailable
from symbolizer.sources.base import Offer
from symbolizer.sources.store import StoreSource, offers_in
from symbolizer.store import layout
from symbolizer.store.origin import Origin
from symbolizer.store.writer import StoreWriter

log = logging.getLogger(__name__)

_MOST_UNARY_CALLS = 1024
_MOST_UNARY_BYTES = 64 << 10
_MOST_REMEMBERED, _REMEMBERED_SECONDS = 10_000, 3600
_WAIT_FOR_ANOTHER_AGENT_SECONDS = 15.0  # the agent gives a unary call two minutes
_TYPES = (messages.DEBUG_FILE, messages.EXECUTABLE)
_OTHER_TYPE = "only executables and debug files are taken"
_NOT_NEEDED = "the store has this file, or one as good"


class ParcaUploads:
    """An agent remembers a "no" until it restarts, so every passing failure is answered with UNAVAILABLE.

    It retries unary calls at once, and a failed stream late or never. So a stream is never refused for load.
    """

    def __init__(self, config: ParcaUploadsConfig, source: StoreSource, scratch: Path | None) -> None:
        self._config, self._source, self._scratch = config, source, scratch
        self._writer = StoreWriter(source.store, Origin.AGENT, split_units_needed)
        self._remeasurer = Remeasurer(source.store, self._writer, scratch)
        self._tokens = BearerTokens(config.auth) if config.auth and not config.auth.anonymous else None
        self._turns, self._unary_calls = Turns(config.max_concurrent), 0
        # Files that were read and not stored. An agent sends one again and again unless InitiateUpload refuses it.
        self._unwanted: TTLCache[Claim, tuple[Answer, str]] = TTLCache(_MOST_REMEMBERED, _REMEMBERED_SECONDS)
        self._methods = {
            messages.SERVICE + "ShouldInitiateUpload": self._should_initiate,
            messages.SERVICE + "InitiateUpload": self._initiate,
            messages.SERVICE + "Upload": self._upload,
            messages.SERVICE + "MarkUploadFinished": self._mark_finished,
        }

    async def answer(self, call: Call) -> Message:
        try:
            return await self._dispatch(call)
        except Rejection as rejection:
            if rejection.answer is Answer.ALREADY_EXISTS:
                metrics.AGENT_UPLOADS.labels("known").inc()
            else:
                metrics.AGENT_UPLOADS.labels("failed" if rejection.answer is Answer.UNAVAILABLE else "refused").inc()
                log.warning("Did not take an agent's upload: %s", rejection)
            raise

    async def _dispatch(self, call: Call) -> Message:
        authorization = call.header("authorization").encode("latin-1")
        if self._tokens and not await in_thread(FILES, self._tokens.admit, authorization):
            raise Rejection(Answer.UNAUTHENTICATED, "a valid bearer token is required")
        if not (method := self._methods.get(call.header(":path"))):
            raise Rejection(Answer.UNKNOWN_PATH, "only symbol files are received here; send profiles to a Collector")
        call.require_protobuf()
        is_unary = method != self._upload
        if is_unary and self._unary_calls >= _MOST_UNARY_CALLS:
            raise Rejection(Answer.UNAVAILABLE, f"{_MOST_UNARY_CALLS} calls are waiting already")
        self._unary_calls += is_unary
        try:
            response: Message = await method(call)
        except SourceUnavailable as error:
            raise Rejection(Answer.UNAVAILABLE, f"the store is unavailable: {error}") from None
        except TimeoutError:
            raise Rejection(Answer.UNAVAILABLE, "the agent fell silent: see uploads.parca.timeout") from None
        except OSError as error:
            raise Rejection(Answer.UNAVAILABLE, f"it cannot be written to disk: {describe(error)}") from None
        except Rejection:
            raise
        except Exception:
            log.exception("An upload met a fault of ours, and its agent is told to try again")
            raise Rejection(Answer.UNAVAILABLE, "an internal error; see the stage's log") from None
        finally:
            self._unary_calls -= is_unary
        return response

    async def _should_initiate(self, call: Call) -> Any:
        request = await self._read_one(call, messages.ShouldRequest)
        if request.type not in _TYPES:
            return messages.ShouldResponse(reason=_OTHER_TYPE.encode())
        ids = Claim(request.build_id, request.id_type).ids
        if need.is_satisfied(ids, await self._stored(ids)) and not request.force:
            return messages.ShouldResponse(reason=b"the store has all that this file can offer")
        return messages.ShouldResponse(should_upload=True, reason=b"the store may lack what this file offers")

    async def _initiate(self, call: Call) -> Any:
        request = await self._read_one(call, messages.InitiateRequest)
        claim = Claim(request.build_id, request.id_type, request.size, request.force)
        if request.type not in _TYPES:
            raise Rejection(Answer.MALFORMED, _OTHER_TYPE)
        self._check_size(claim)
        deadline = time.monotonic() + _WAIT_FOR_ANOTHER_AGENT_SECONDS
        await self._check_wanted(claim)
        while self._turns.is_under_way(claim) and time.monotonic() < deadline:
            await self._turns.wait_while_under_way(claim, deadline)
            await self._check_wanted(claim)
        if self._turns.is_full:
            raise Rejection(Answer.UNAVAILABLE, f"{MOST_UPLOADS} uploads are waiting already")
        self._turns.expect(claim)
        instructions = messages.Instructions(
            build_id=claim.build_id, upload_id=claim.upload_id, strategy=messages.GRPC_STRATEGY, type=request.type
        )
        return messages.InitiateResponse(instructions=instructions)

    async def _check_wanted(self, claim: Claim) -> None:
        ids = claim.ids
        if claim.is_forced:
            return
        if claim in self._unwanted:
            raise Rejection(*self._unwanted[claim])
        stored = await self._stored(ids)
        if need.is_satisfied(ids, stored) or any(offer.size == claim.size for offer in stored):
            raise Rejection(Answer.ALREADY_EXISTS, _NOT_NEEDED)

    async def _upload(self, call: Call) -> Any:
        requests = self._read(call, messages.UploadRequest, self._config.max_recv_msg_size_mib << 20)
        info = (await anext(requests, messages.UploadRequest())).info
        claim = Claim.of_upload(info.build_id, info.upload_id)
        self._check_size(claim)
        async with self._turns.take(claim):
            try:
                with suppress(SourceUnavailable):  # the store may be back by the time the file has arrived
                    await self._check_wanted(claim)
                with await in_thread(FILES, lambda: tempfile.TemporaryFile(dir=self._scratch)) as file:
                    await self._store(claim, path_of(file), await _receive(requests, file, claim.size))
            except Rejection as rejection:
                if rejection.answer is not Answer.ALREADY_EXISTS:  # to an agent, that would be a failed stream
                    raise
                metrics.AGENT_UPLOADS.labels("known").inc()
        return messages.UploadResponse(build_id=claim.build_id, size=claim.size)

    async def _store(self, claim: Claim, path: Path, sha256: str) -> None:
        (facts,) = await inspect_files([path])
        if isinstance(facts, Unusable):
            if facts.defect is Defect.UNREADABLE:
                raise Rejection(Answer.UNAVAILABLE, f"the file could not be checked: {facts.detail}")
            raise self._refuse(claim, facts.detail)
        if why := claim.why_not(facts):
            raise self._refuse(claim, why)
        others = [offer for offer in await self._stored(facts.ids) if offer.sha256 != sha256]
        if rival := need.rival_that_stays(others, facts):
            raise self._refuse(claim, f"a rival, which is a different program, has this id already: {rival.location}")
        if not need.adds_to(others, facts):
            raise self._refuse(claim, _NOT_NEEDED, Answer.ALREADY_EXISTS)
        put = await self._writer.put(path, "", sha256, claim.size, facts)
        metrics.AGENT_UPLOADS.labels("stored" if put.is_new else "known").inc()

    async def _mark_finished(self, call: Call) -> Any:
        request = await self._read_one(call, messages.UploadInfo)
        claim = Claim.of_upload(request.build_id, request.upload_id)
        # An extract that was announced by an htlhash lies under its Go id, which this call does not give.
        can_be_found = claim.id_type != messages.HTLHASH and any(claim.ids.identifying())
        if can_be_found and not offers_in(await self._source.find(claim.ids)):
            raise Rejection(Answer.OUT_OF_ORDER, "the store lacks this file: call Upload first")
        return messages.FinishResponse()

    async def _stored(self, ids: ExecutableId) -> list[Offer]:
        """The files with any of these ids, which are in use since an agent asks."""
        found = offers_in(await self._source.find(ids.identifying()))
        offers = [offer for offer in found if need.is_identified_by(ids, offer.facts)]
        await self._writer.marks.confirm(offer.sha256 for offer in offers)
        held = [offer for offer in offers if await self._source.store.size(layout.file_key(offer.sha256)) == offer.size]
        return await self._remeasurer.offers(held)

    def _check_size(self, claim: Claim) -> None:
        if not 0 < claim.size <= (limit := self._config.max_file_bytes):
            raise Rejection(Answer.MALFORMED, f"its size must be 1 to {limit} bytes: see uploads.parca.max_file_bytes")

    def _refuse(self, claim: Claim, why: str, answer: Answer = Answer.MALFORMED) -> Rejection:
        self._unwanted[claim] = answer, f"{next(filter(None, claim.ids))}: {why}"
        return Rejection(*self._unwanted[claim])

    async def _read_one(self, call: Call, kind: Any) -> Any:
        return await anext(self._read(call, kind, _MOST_UNARY_BYTES), kind())

    async def _read(self, call: Call, kind: Any, limit: int) -> AsyncIterator[Any]:
        while True:
            message, body = IncomingMessage(call.stream), bytearray()
            async with asyncio.timeout(self._config.timeout):
                if not await message.begin():
                    return
                if message.size > limit:
                    raise Rejection(Answer.TOO_LARGE, f"a message is too large: the limit is {limit} bytes")
                async for chunk in message.chunks():
                    body += chunk
            compression = call.header("grpc-encoding") if message.is_compressed else ""
            try:
                yield kind.FromString(await in_thread(TRANSFERS, decompress, bytes(body), compression, limit))
            except DecodeError:
                raise Rejection(Answer.MALFORMED, "a message is not valid protobuf") from None


async def _receive(requests: AsyncIterator[Any], file: IO[bytes], size: int) -> str:
    """Writes the chunks, and returns their SHA-256."""
    digest, received = hashlib.sha256(), 0

    def write(chunk: bytes) -> None:
        digest.update(chunk)
        file.write(chunk)
        file.flush()

    async for request in requests:
        if (received := received + len(chunk := request.chunk)) > size:
            raise Rejection(Answer.MALFORMED, f"more than the announced {size} bytes were sent")
        await in_thread(TRANSFERS, write, chunk)
    if received < size:
        raise Rejection(Answer.UNAVAILABLE, "the upload ended before its announced size")
    return digest.hexdigest()
