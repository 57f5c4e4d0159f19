"""The receiver's OTLP/gRPC listener."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from functools import partial

from google.protobuf.message import Message

from pipeline.config.otlp import GrpcListenerConfig
from pipeline.otlp.grpc_server import Call, serve_calls
from pipeline.otlp.grpc_wire import EXPORT_METHOD, IncomingMessage
from pipeline.otlp.protocol import Answer, Rejection, response_for
from pipeline.otlp.receiver.intake import Intake, Listener, Request, note_rejection


def serve_grpc(config: GrpcListenerConfig, intake: Intake) -> AbstractAsyncContextManager[None]:
    return serve_calls(config.endpoint, config.tls, partial(_export, Listener(config, intake)))


async def _export(listener: Listener, call: Call) -> Message:
    async def chunks() -> AsyncIterator[bytes]:
        message = IncomingMessage(call.stream)
        async for chunk in message.chunks():
            yield chunk
        if message.is_compressed:
            request.compression = call.header("grpc-encoding")

    request = Request([(name, value.encode("latin-1")) for name, value in call.headers], chunks())
    try:
        if call.header(":path") != EXPORT_METHOD:
            raise Rejection(Answer.UNKNOWN_PATH, f"only profiles are received, at {EXPORT_METHOD}")
        call.require_protobuf()
        return response_for(await listener.take(request))
    except Rejection as rejection:
        note_rejection(rejection)
        raise
