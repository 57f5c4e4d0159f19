"""gRPC's framing, over grpclib's HTTP/2 streams.

We frame messages ourselves because no Python gRPC library reads zstd, and a Collector drops a batch that is
refused for its compression.
"""

from collections.abc import AsyncIterator

from grpclib.config import Configuration
from grpclib.protocol import AbstractHandler, H2Protocol, Stream
from h2.config import H2Configuration

from pipeline.otlp.protocol import Answer, Rejection

EXPORT_METHOD = "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export"
CONTENT_TYPE = "application/grpc"
ALPN = ("h2",)
_CHUNK_BYTES = 256 << 10


def new_connection(handler: AbstractHandler, *, client_side: bool) -> H2Protocol:
    settings = Configuration().__for_client__() if client_side else Configuration().__for_server__()
    return H2Protocol(handler, settings, H2Configuration(client_side=client_side, header_encoding="latin-1"))


def frame(message: bytes, *, compressed: bool = False) -> bytes:
    return bytes([compressed]) + len(message).to_bytes(4) + message


class IncomingMessage:
    """The one message of a unary call."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.is_compressed = False

    async def chunks(self) -> AsyncIterator[bytes]:
        prefix = await self._read(5)
        self.is_compressed, size = bool(prefix[0]), int.from_bytes(prefix[1:])
        for at in range(0, size, _CHUNK_BYTES):
            yield await self._read(min(_CHUNK_BYTES, size - at))

    async def _read(self, size: int) -> bytes:
        try:
            data = await self._stream.recv_data(size)
        except AssertionError:  # grpclib's word for a short read
            data = b""
        if len(data) < size:
            raise Rejection(Answer.MALFORMED, "the gRPC message is cut off")
        return data
