"""What the receiver does with a request, whichever transport brought it."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from pipeline.config.otlp import GrpcListenerConfig, HttpListenerConfig
from pipeline.config.root import Config
from pipeline.delivery.interfaces import Ack, Deliver, Encoding, Record, Refused, TooLarge
from pipeline.net.bearer import BearerTokens
from pipeline.otlp.protocol import VERSION, VERSION_HEADER, Answer, Rejection, decompress
from pipeline.telemetry import metrics
from pipeline.terminal import Failure
from stages.errors import MalformedBatch, OverLimit
from stages.formats.otlp_json import from_json
from stages.formats.signals import Content, identify
from stages.limits import Limits
from stages.otlp.checks import check_entries, check_samples
from symbolizer.common.threads import FILES, compute, in_thread

log = logging.getLogger(__name__)

_REPEAT_SECONDS = 300.0  # for which a Collector repeats a request by default


@dataclass
class Request:
    headers: list[tuple[str, bytes]]
    """With names in lower case."""
    chunks: AsyncIterator[bytes]
    compression: str = ""
    """Final once the chunks are read."""
    encoding: Encoding = "otlp_proto"

    def values(self, name: str) -> list[bytes]:
        return [value for key, value in self.headers if key == name]


@dataclass(eq=False)
class _Claim:
    """One request's share of the bytes in flight."""

    deadline: asyncio.Timeout
    size: int = 0
    done: asyncio.Event = field(default_factory=asyncio.Event)


class Intake:
    """The requests in flight, from all listeners."""

    def __init__(self, config: Config, timeout: float, deliver: Deliver) -> None:
        self.limits, self._timeout, self._deliver = config.limits, timeout, deliver
        self.header_names = config.exporter.include_metadata_keys if config.exporter else []
        self.failure: asyncio.Future[Failure] = asyncio.get_running_loop().create_future()
        self._claims: dict[_Claim, None] = {}  # oldest first
        self._orphans: dict[bytes, asyncio.Task[Ack]] = {}  # deliveries whose sender has gone, by request
        self._held_bytes = 0
        self._is_open = True
        self._one_at_a_time = asyncio.Lock()  # what a body expands to is known only afterwards

    async def take(self, request: Request, headers: tuple[tuple[str, bytes], ...], limit: int) -> Ack:
        """Returns once the output is acknowledged. Raises `Rejection`."""
        if not self._is_open:
            raise Rejection(Answer.UNAVAILABLE, "the stage is shutting down")
        try:
            async with self._claiming(self._timeout) as claim:
                message = await self._read(request, claim, limit)
                return await self._deliver_once(Record(message, headers=headers)) if message else Ack()
        except TimeoutError:
            raise Rejection(Answer.UNAVAILABLE, "the output was not acknowledged in time") from None
        except Refused as refusal:
            answer = Answer.TOO_LARGE if isinstance(refusal, TooLarge) else Answer.MALFORMED
            raise Rejection(answer, str(refusal)) from None
        except Failure:
            raise Rejection(Answer.UNAVAILABLE, "the stage is shutting down") from None

    @asynccontextmanager
    async def _claiming(self, seconds: float) -> AsyncIterator[_Claim]:
        claim = _Claim(asyncio.timeout(seconds))
        self._claims[claim] = None
        try:
            async with claim.deadline:
                yield claim
        except Failure as failure:
            if not self.failure.done():
                self.failure.set_result(failure)
            raise
        finally:
            self._resize(claim, 0)
            del self._claims[claim]
            claim.done.set()

    async def _deliver_once(self, record: Record) -> Ack:
        """If the sender goes away once a part may have left, the rest follows, and its repeat gets that outcome."""
        orphan = self._orphans.pop(_digest(record), None) if self._orphans else None
        delivery = orphan or asyncio.ensure_future(self._deliver(record))
        try:
            return await asyncio.shield(delivery)
        except asyncio.CancelledError:
            if self._is_open and (orphan or (record.tracker.is_in_parts and record.tracker.is_leaving)):
                self._keep(_digest(record), orphan or asyncio.create_task(self._finish_alone(record, delivery)))
            else:
                delivery.cancel()
            raise

    async def _finish_alone(self, record: Record, delivery: Awaitable[Ack]) -> Ack:
        async with self._claiming(_REPEAT_SECONDS) as claim:
            self._resize(claim, len(record.value or b""), is_granted=True)
            return await delivery

    def _keep(self, digest: bytes, orphan: asyncio.Task[Ack]) -> None:
        def forget() -> None:
            if self._orphans.get(digest) is orphan:
                del self._orphans[digest]

        self._orphans[digest] = orphan
        orphan.add_done_callback(lambda _: orphan.cancelled() or orphan.exception())  # nobody may ever ask for it
        asyncio.get_running_loop().call_later(_REPEAT_SECONDS, forget)

    async def drain(self) -> None:
        """Takes no more. Requests that outlast `limits.drain_timeout` are told to try again."""
        self._is_open = False
        latest = asyncio.get_running_loop().time() + (0 if self.failure.done() else self.limits.drain_timeout)
        for claim in self._claims:
            if not claim.deadline.expired():
                claim.deadline.reschedule(min(latest, claim.deadline.when() or latest))
        for claim in list(self._claims):
            await claim.done.wait()

    async def _read(self, request: Request, claim: _Claim, limit: int) -> bytes:
        body = bytearray()
        async for chunk in request.chunks:
            if len(body) + len(chunk) > limit:
                raise Rejection(Answer.TOO_LARGE, f"the request is too large: the limit is {limit} bytes")
            self._resize(claim, len(body) + len(chunk))
            body += chunk
        async with self._one_at_a_time:
            message = await compute(len(body), _open, bytes(body), request, limit, self.limits.per_batch, is_slow=True)
            self._resize(claim, len(message))
        return message

    def _resize(self, claim: _Claim, size: int, *, is_granted: bool = False) -> None:
        """The oldest request may always grow, so that one larger than the whole budget still gets through."""
        held = self._held_bytes + size - claim.size
        is_granted = is_granted or size <= claim.size or claim is next(iter(self._claims))
        if held > self.limits.max_in_flight_bytes and not is_granted:
            raise Rejection(Answer.UNAVAILABLE, "the stage is overloaded: limits.max_in_flight_bytes is reached")
        metrics.IN_FLIGHT_BYTES.inc(size - claim.size)
        self._held_bytes, claim.size = held, size


class Listener:
    """One listener's way into the intake."""

    def __init__(self, config: GrpcListenerConfig | HttpListenerConfig, intake: Intake) -> None:
        self._intake = intake
        self._tokens = BearerTokens(config.auth) if config.auth else None
        self._limit = min(
            config.max_request_body_size, intake.limits.max_record_bytes, intake.limits.max_decompressed_bytes
        )
        self._header_names = intake.header_names if config.include_metadata else []

    async def take(self, request: Request) -> Ack:
        authorization = next(iter(request.values("authorization")), b"")
        if self._tokens and not await in_thread(FILES, self._tokens.admit, authorization):
            raise Rejection(Answer.UNAUTHENTICATED, "a valid bearer token is required")
        if request.values(VERSION_HEADER) not in ([], [VERSION.encode()]):
            raise Rejection(Answer.MALFORMED, f"only {VERSION_HEADER} {VERSION} is supported")
        headers = tuple((name, value) for name in self._header_names for value in request.values(name.lower()))
        try:
            return await self._intake.take(request, headers, self._limit)
        except Rejection:
            raise
        except Exception:
            log.exception("A request met a fault of ours, and its sender is told to try again")
            raise Rejection(Answer.UNAVAILABLE, "an internal error; see the stage's log") from None


def note_rejection(rejection: Rejection) -> None:
    metrics.REFUSED_REQUESTS.labels(rejection.answer.name.lower()).inc()
    log.warning("Refused an OTLP request: %s", rejection)


def _digest(record: Record) -> bytes:
    return hashlib.sha256(record.value or b"").digest() + hashlib.sha256(repr(record.headers).encode()).digest()


def _open(body: bytes, request: Request, limit: int, limits: Limits) -> bytes:
    message = decompress(body, request.compression, limit)
    try:
        if request.encoding == "otlp_json":
            return from_json(message, limits) if message.strip() else b""
        check_entries(message, limits)
        # This sender can be told, so garbage goes no further.
        if identify(message) is Content.PPROF:
            raise MalformedBatch("it is pprof, which only `replay` reads")
        check_samples(message)
    except OverLimit as error:
        raise Rejection(Answer.TOO_LARGE, str(error)) from None
    except MalformedBatch as error:
        raise Rejection(Answer.MALFORMED, f"this is not a batch of OTLP profiles: {error}") from None
    return message
