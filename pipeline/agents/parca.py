"""Parca's four upload calls. The store is their only shared state."""

import asyncio
import hashlib
import logging
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO, Any

from cachetools import FIFOCache
from google.protobuf.message import DecodeError, Message

from pipeline.agents import messages
from pipeline.agents.claim import Claim
from pipeline.config.uploads import ParcaUploadsConfig
from pipeline.net.bearer import BearerTokens
from pipeline.otlp.grpc_server import Call
from pipeline.otlp.grpc_wire import IncomingMessage
from pipeline.otlp.protocol import Answer, Rejection, decompress
from pipeline.telemetry import metrics
from symbolizer.acquire import matching
from symbolizer.acquire.jobs import inspect_files, split_units_needed
from symbolizer.common.errors import describe
from symbolizer.common.threads import FILES, TRANSFERS, in_thread
from symbolizer.executables import Defect, Unusable
from symbolizer.reasons import SourceUnavailable
from symbolizer.sources.base import Offer
from symbolizer.sources.store import StoreSource
from symbolizer.store.inventory import Renewals
from symbolizer.store.writer import put_file

log = logging.getLogger(__name__)

_MOST_CALLS = 256
_MOST_UNARY_BYTES = 64 << 10
_MOST_REFUSALS = 10_000
_TYPES = (messages.DEBUG_FILE, messages.EXECUTABLE)
_OTHER_TYPE = "only executables and debug files are taken"


class ParcaUploads:
    """An agent remembers a "no" until it restarts, so every passing failure is answered with UNAVAILABLE."""

    def __init__(self, config: ParcaUploadsConfig, source: StoreSource, scratch: Path | None) -> None:
        self._config, self._source, self._scratch = config, source, scratch
        self._renewals = Renewals(source.store)
        self._tokens = BearerTokens(config.auth) if config.auth else None
        self._slots, self._calls = asyncio.Semaphore(config.max_concurrent), 0
        # An agent sends a file again and again unless InitiateUpload refuses it.
        self._refusals: FIFOCache[Claim, str] = FIFOCache(_MOST_REFUSALS)
        self._methods = {
            messages.SERVICE + "ShouldInitiateUpload": self._should_initiate,
            messages.SERVICE + "InitiateUpload": self._initiate,
            messages.SERVICE + "Upload": self._upload,
            messages.SERVICE + "MarkUploadFinished": self._mark_finished,
        }

    async def answer(self, call: Call) -> Message:
        self._calls += 1
        try:
            return await self._dispatch(call)
        except Rejection as rejection:
            if rejection.answer is not Answer.ALREADY_EXISTS:
                metrics.AGENT_UPLOADS.labels("failed" if rejection.answer is Answer.UNAVAILABLE else "refused").inc()
                log.warning("Did not take an agent's upload: %s", rejection)
            raise
        finally:
            self._calls -= 1

    async def _dispatch(self, call: Call) -> Message:
        authorization = call.header("authorization").encode("latin-1")
        if self._tokens and not await in_thread(FILES, self._tokens.admit, authorization):
            raise Rejection(Answer.UNAUTHENTICATED, "a valid bearer token is required")
        if not (method := self._methods.get(call.header(":path"))):
            raise Rejection(Answer.UNKNOWN_PATH, "only symbol files are received here; send profiles to a Collector")
        call.require_protobuf()
        if self._calls > _MOST_CALLS:
            raise Rejection(Answer.UNAVAILABLE, f"{_MOST_CALLS} calls are waiting already")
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
        return response

    async def _should_initiate(self, call: Call) -> Any:
        request = await self._read_one(call, messages.ShouldRequest)
        if request.type not in _TYPES:
            return messages.ShouldResponse(reason=_OTHER_TYPE.encode())
        claim = Claim(request.build_id, request.id_type)
        files = [offer.facts for offer in await self._stored(claim)]
        is_exact = any(matching.is_exact(claim.ids, facts) for facts in files)
        if not request.force and files and (is_exact or matching.Rank.of(files).is_full(files[0])):
            return messages.ShouldResponse(reason=b"the store has all that this file can offer")
        return messages.ShouldResponse(should_upload=True, reason=b"the store may lack what this file offers")

    async def _initiate(self, call: Call) -> Any:
        request = await self._read_one(call, messages.InitiateRequest)
        claim = Claim(request.build_id, request.id_type, request.size)
        if request.type not in _TYPES:
            raise Rejection(Answer.MALFORMED, _OTHER_TYPE)
        self._check_size(claim)
        is_stored = await self._is_stored(claim)
        if not request.force and claim in self._refusals:
            raise Rejection(Answer.MALFORMED, self._refusals[claim])
        if not request.force and is_stored:
            metrics.AGENT_UPLOADS.labels("known").inc()
            raise Rejection(Answer.ALREADY_EXISTS, "the store has a file with this id and size")
        instructions = messages.Instructions(
            build_id=claim.build_id, upload_id=claim.upload_id, strategy=messages.GRPC_STRATEGY, type=request.type
        )
        return messages.InitiateResponse(instructions=instructions)

    async def _upload(self, call: Call) -> Any:
        async with self._slots:
            requests = self._read(call, messages.UploadRequest, self._config.max_recv_msg_size_mib << 20)
            info = (await anext(requests, messages.UploadRequest())).info
            claim = Claim.of_upload(info.build_id, info.upload_id)
            self._check_size(claim)
            # A file without a name is gone even when we are killed.
            with await in_thread(FILES, lambda: tempfile.TemporaryFile(dir=self._scratch)) as file:
                sha256 = await _receive(requests, file, claim.size)
                await self._store(claim, Path(f"/proc/{os.getpid()}/fd/{file.fileno()}"), sha256)
        return messages.UploadResponse(build_id=claim.build_id, size=claim.size)

    async def _store(self, claim: Claim, path: Path, sha256: str) -> None:
        (facts,) = await inspect_files([path])
        if isinstance(facts, Unusable):
            if facts.defect is Defect.UNREADABLE:
                raise Rejection(Answer.UNAVAILABLE, f"the file could not be checked: {facts.detail}")
            raise self._refuse(claim, facts.detail)
        if why := claim.why_not(facts):
            raise self._refuse(claim, why)
        units = await split_units_needed(path) if facts.is_split else ()
        is_new = await put_file(self._source.store, path, "", sha256, claim.size, facts, units)
        if not is_new:
            await self._renewals.renew([sha256])
        metrics.AGENT_UPLOADS.labels("stored" if is_new else "known").inc()

    async def _mark_finished(self, call: Call) -> Any:
        request = await self._read_one(call, messages.UploadInfo)
        claim = Claim.of_upload(request.build_id, request.upload_id)
        # An extract that was announced by an htlhash lies under its Go id, which this call does not give.
        can_be_found = claim.id_type != messages.HTLHASH and not matching.is_redacted(claim.ids)
        if can_be_found and not await self._is_stored(claim):
            raise Rejection(Answer.OUT_OF_ORDER, "the store lacks this file: call Upload first")
        return messages.FinishResponse()

    async def _stored(self, claim: Claim) -> list[Offer]:
        """The files of this program, which are in use since an agent asks. Bazel's shared id tells of no program."""
        findings = [] if matching.is_redacted(claim.ids) else await self._source.find(claim.ids)
        offers = [finding for finding in findings if isinstance(finding, Offer)]
        await self._renewals.renew(offer.sha256 for offer in offers)
        return offers

    async def _is_stored(self, claim: Claim) -> bool:
        return any(offer.size == claim.size for offer in await self._stored(claim))

    def _check_size(self, claim: Claim) -> None:
        if not 0 < claim.size <= (limit := self._config.max_file_bytes):
            raise Rejection(Answer.MALFORMED, f"its size must be 1 to {limit} bytes: see uploads.parca.max_file_bytes")

    def _refuse(self, claim: Claim, why: str) -> Rejection:
        self._refusals[claim] = f"{next(filter(None, claim.ids))}: {why}"
        return Rejection(Answer.MALFORMED, self._refusals[claim])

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
