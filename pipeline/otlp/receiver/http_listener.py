"""The receiver's OTLP/HTTP listener."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from pipeline.config.otlp import HTTP_PATH, HttpListenerConfig, split_address
from pipeline.delivery.interfaces import Ack, Encoding
from pipeline.net.tls import server_context
from pipeline.otlp.protocol import JSON, PROTOBUF, RETRY_AFTER_SECONDS, Answer, Rejection, encode, response_for
from pipeline.otlp.receiver.intake import Intake, Listener, Request, note_rejection

_ENCODINGS: dict[str, Encoding] = {PROTOBUF: "otlp_proto", "application/protobuf": "otlp_proto", JSON: "otlp_json"}
_HEADERS = {
    Answer.UNAUTHENTICATED: {"WWW-Authenticate": "Bearer"},
    Answer.WRONG_METHOD: {"Allow": "POST"},
    Answer.UNAVAILABLE: {"Retry-After": str(RETRY_AFTER_SECONDS)},
}


@asynccontextmanager
async def serve_http(config: HttpListenerConfig, intake: Intake) -> AsyncIterator[None]:
    listener, tls = Listener(config, intake), server_context(config.tls)

    async def handle(request: web.BaseRequest) -> web.Response:
        content_type = JSON if request.content_type == JSON else PROTOBUF
        try:
            ack = await _take(request, listener)
        except Rejection as rejection:
            note_rejection(rejection)
            body, answer = encode(rejection.status(), content_type), rejection.answer
            return web.Response(
                status=answer.http_status, headers=_HEADERS.get(answer), body=body, content_type=content_type
            )
        return web.Response(body=encode(response_for(ack), content_type), content_type=content_type)

    # A sender that hangs up will send again, so its first copy is not worth finishing.
    server = web.Server(handle, handler_cancellation=True, auto_decompress=False, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    try:
        host, port = split_address(config.endpoint)
        await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


async def _take(request: web.BaseRequest, listener: Listener) -> Ack:
    if request.path != HTTP_PATH:
        raise Rejection(Answer.UNKNOWN_PATH, f"only profiles are received, at {HTTP_PATH}")
    if request.method != "POST":
        raise Rejection(Answer.WRONG_METHOD, "only POST is accepted")
    if request.content_type not in _ENCODINGS:
        raise Rejection(Answer.UNSUPPORTED_ENCODING, f"Content-Type must be {PROTOBUF} or {JSON}")
    headers = [(name.decode("latin-1").lower(), bytes(value)) for name, value in request.raw_headers]
    compression = request.headers.get("Content-Encoding", "").lower()
    return await listener.take(Request(headers, _chunks(request), compression, _ENCODINGS[request.content_type]))


async def _chunks(request: web.BaseRequest) -> AsyncIterator[bytes]:
    try:
        if request.headers.get("Expect", "").lower() == "100-continue":  # as curl sends with a large body
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        async for chunk in request.content.iter_any():
            yield chunk
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise Rejection(Answer.MALFORMED, "the body is cut off") from None
