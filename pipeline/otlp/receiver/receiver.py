"""The `otlp` receiver."""

import asyncio
import logging
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from pipeline.config.otlp import GrpcListenerConfig, HttpListenerConfig
from pipeline.config.root import Config
from pipeline.delivery.interfaces import Deliver, unless_stopped
from pipeline.otlp.protocol import require_grpc
from pipeline.otlp.receiver.http_listener import serve_http
from pipeline.otlp.receiver.intake import Intake
from pipeline.telemetry.health import Health
from pipeline.terminal import Failure
from symbolizer.common.errors import describe

log = logging.getLogger(__name__)


class OtlpReceiver:
    def __init__(self, config: Config, health: Health) -> None:
        assert config.receivers.otlp
        self._config, self._own, self._health = config, config.receivers.otlp, health
        health.not_ready("receiver", "not listening yet")

    async def run(self, deliver: Deliver, stopping: asyncio.Event) -> None:
        intake = Intake(self._config, self._own.timeout, deliver)
        async with AsyncExitStack() as stack:
            for name, listener in self._own.protocols:
                if listener is None:
                    continue
                try:
                    await stack.enter_async_context(_serve(listener, intake))
                except (OSError, UnicodeError) as error:
                    key = f"receivers.otlp.protocols.{name}.endpoint"
                    raise Failure(f"cannot listen on {listener.endpoint} ({key}): {describe(error)}") from None
                log.info("Receiving OTLP over %s on %s", "gRPC" if name == "grpc" else "HTTP", listener.endpoint)
            self._health.ready("receiver")
            await unless_stopped(asyncio.shield(intake.failure), stopping)
            self._health.not_ready("receiver", "shutting down")
            await intake.drain()
        if intake.failure.done():
            raise intake.failure.result()


def _serve(listener: GrpcListenerConfig | HttpListenerConfig, intake: Intake) -> AbstractAsyncContextManager[None]:
    if isinstance(listener, HttpListenerConfig):
        return serve_http(listener, intake)
    require_grpc()
    from pipeline.otlp.receiver.grpc_listener import serve_grpc

    return serve_grpc(listener, intake)
