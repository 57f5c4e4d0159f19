"""One attempt at OTLP/gRPC, and what its answer means."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress

from grpclib.const import Status
from grpclib.exceptions import StreamTerminatedError
from grpclib.metadata import decode_bin_value, decode_grpc_message, encode_timeout
from grpclib.protocol import Stream
from grpclib.utils import Wrapper
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError

from pipeline.config.otlp import OtlpGrpcExporterConfig, split_address
from pipeline.delivery.interfaces import Ack, Refused, TooLarge
from pipeline.net.tls import client_context
from pipeline.otlp import protocol
from pipeline.otlp.grpc_wire import ALPN, CONTENT_TYPE, EXPORT_METHOD, ClientConnection, IncomingMessage, frame
from pipeline.otlp.protocol import HeaderList, Rejection, ServerError, TenantRefused, TenantThrottled, TryAgain
from symbolizer.common.errors import describe

_RETRYABLE = (
    Status.CANCELLED,
    Status.DEADLINE_EXCEEDED,
    Status.ABORTED,
    Status.OUT_OF_RANGE,
    Status.UNAVAILABLE,
    Status.DATA_LOSS,
    Status.RESOURCE_EXHAUSTED,
)
_REFUSALS_OF_US = (Status.UNAUTHENTICATED, Status.PERMISSION_DENIED, Status.UNIMPLEMENTED, Status.NOT_FOUND)
_FAILURES_OF_ONE_TENANT: dict[Status, type[TryAgain]] = {
    Status.UNAUTHENTICATED: TenantRefused,
    Status.PERMISSION_DENIED: TenantRefused,
    Status.RESOURCE_EXHAUSTED: TenantThrottled,
}
# RESOURCE_EXHAUSTED is also a quota, so only the words of gRPC's implementations tell a size limit.
_SIZE_LIMIT = re.compile(r"larger than|too (large|big)|exceeds (the )?maximum [a-z ]*size", re.IGNORECASE)
_RATE_LIMIT = re.compile(r"\brate\b|quota", re.IGNORECASE)
_MOST_RESPONSE_BYTES = 4 << 20


class GrpcTransport:
    def __init__(self, config: OtlpGrpcExporterConfig) -> None:
        self._config, self.address = config, config.address
        self.secrets: list[str] = []
        tls = config.tls.model_copy(update={"insecure": False}) if config.uses_tls else None
        self._tls = client_context(tls, ALPN)
        self._connection: ClientConnection | None = None
        self._connecting = asyncio.Lock()

    async def post(self, body: bytes, content_type: str, headers: HeaderList) -> Ack:
        try:
            async with asyncio.timeout(self._config.timeout):
                connection = await self._connect()
        except (OSError, UnicodeError) as error:
            raise TryAgain(describe(error)) from None
        started, call = time.monotonic(), _Call(connection)
        try:
            message = frame(body, compressed=self._config.compression != "none")
            finished = await call.run(self._opening() + headers, message, self._config.timeout)
            is_silent = not finished and (connection.connection.last_data_received or 0) < started
            is_used_up = finished and call.stream.id is None  # a busy stage runs out of stream ids within weeks
            if is_silent or is_used_up:
                connection.is_retired = True
            return await _judge(call.stream, finished)
        finally:
            call.release()
            connection.close_if_spent()

    async def close(self) -> None:
        if self._connection:
            self._connection.processor.close()

    async def _connect(self) -> ClientConnection:
        async with self._connecting:
            if self._connection is None or not self._connection.takes_calls:
                _, self._connection = await asyncio.get_running_loop().create_connection(
                    ClientConnection, *split_address(self.address), ssl=self._tls
                )
            return self._connection

    def _opening(self) -> HeaderList:
        config = self._config
        return [
            (":method", "POST"),
            (":scheme", "https" if self._tls else "http"),
            (":path", EXPORT_METHOD),
            (":authority", config.authority or config.tls.server_name_override or self.address),
            ("te", "trailers"),
            ("content-type", CONTENT_TYPE),
            ("grpc-timeout", encode_timeout(config.timeout)),
            *([] if config.compression == "none" else [("grpc-encoding", config.compression)]),
        ]


class _Call:
    """A server may answer and reset the stream while we are still sending, so the answer is judged afterwards."""

    def __init__(self, connection: ClientConnection) -> None:
        self._connection, self._wrapper = connection, Wrapper()
        self._release_stream: Callable[[], None] | None = None
        self.stream = connection.connection.create_stream(wrapper=self._wrapper)

    async def run(self, headers: HeaderList, message: bytes, seconds: float) -> bool:
        """False when the time ran out. It is a task of its own because grpclib interrupts a call by cancelling."""
        exchange = asyncio.create_task(self._exchange(headers, message))
        try:
            await asyncio.wait([exchange], timeout=seconds)
            return exchange.done()
        finally:
            exchange.cancel()

    def release(self) -> None:
        if self._release_stream:
            if self.stream.closable:
                self.stream.reset_nowait(ErrorCodes.CANCEL)
            self._release_stream()

    async def _exchange(self, headers: HeaderList, message: bytes) -> None:
        with suppress(StreamTerminatedError, ProtocolError, OSError), self._wrapper:
            if self._connection.connection.is_closing():
                return
            self._release_stream = await self.stream.send_request(headers, _processor=self._connection.processor)
            await self.stream.send_data(message, end_stream=True)
            opening = dict(await self.stream.recv_headers())
            if opening.get(":status") == "200" and "grpc-status" not in opening:
                await self.stream.recv_trailers()


async def _judge(stream: Stream, finished: bool) -> Ack:
    answer = dict(stream.headers or []) | dict(stream.trailers or [])
    if "grpc-status" not in answer:
        raise _without_a_status(answer.get(":status", "200"), finished)
    status = next((status for status in Status if str(status.value) == answer["grpc-status"]), Status.UNKNOWN)
    if status is Status.OK:
        return protocol.read_response(await _read(stream, answer.get("grpc-encoding", "")))
    explanation = f"gRPC {status.name}: {decode_grpc_message(answer.get('grpc-message', ''))}".removesuffix(": ")
    delay = None
    with suppress(ValueError):
        delay = protocol.read_retry_delay(decode_bin_value(answer.get("grpc-status-details-bin", "").encode()))
    is_size = _SIZE_LIMIT.search(explanation) and not _RATE_LIMIT.search(explanation)
    if status is Status.RESOURCE_EXHAUSTED and is_size and delay is None:
        raise TooLarge(explanation)
    failure = _FAILURES_OF_ONE_TENANT.get(status, TryAgain)
    if status in _RETRYABLE:
        raise failure(explanation, delay or 0.0)
    if status in _REFUSALS_OF_US or "grpc-encoding" in explanation:
        raise failure(f"it refuses us; check the endpoint, credentials and compression ({explanation})", delay or 0.0)
    if status in (Status.INTERNAL, Status.UNKNOWN):
        raise ServerError(explanation, delay or 0.0)
    raise Refused(explanation)


def _without_a_status(http_status: str, finished: bool) -> Exception:
    if http_status == "413":
        return TooLarge("HTTP 413 from a proxy")
    if http_status != "200":
        failure = protocol.FAILURES_OF_ONE_TENANT.get(int(http_status) if http_status.isdecimal() else 0, TryAgain)
        return failure(f"it answers HTTP {http_status}, not gRPC")
    if finished:
        return TryAgain("the connection closed before an answer; check that the port serves gRPC, and the tls section")
    return TryAgain(describe(TimeoutError()))


async def _read(stream: Stream, compression: str) -> bytes:
    """The trailers have come, so all of the response is here."""
    stream.buffer.eof()
    message = IncomingMessage(stream)
    try:
        body = b"".join([chunk async for chunk in message.chunks()])
        return protocol.decompress(body, compression if message.is_compressed else "", _MOST_RESPONSE_BYTES)
    except (Rejection, ProtocolError, AttributeError):  # the last two when the connection has closed since
        return b""
