"""Listens for uploads while the stage runs."""

import errno
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from pipeline.config.base import revealed
from pipeline.config.otlp import split_address
from pipeline.config.uploads import AGENTS_PORT, UploadsConfig
from pipeline.otlp.protocol import require_grpc
from pipeline.terminal import Failure, UsageError
from symbolizer.common.errors import describe
from symbolizer.sources.store import StoreSource

log = logging.getLogger(__name__)


@asynccontextmanager
async def serve_uploads(config: UploadsConfig, scratch: Path | None) -> AsyncIterator[None]:
    require_grpc("uploads.parca")
    from pipeline.agents.parca import ParcaUploads
    from pipeline.otlp.grpc_server import serve_calls

    parca, options = config.parca, revealed(config.store.options)
    try:
        source = StoreSource(config.store.url, options, patient=True)  # an agent may never send a file again
    except ValueError as error:
        raise UsageError(f"uploads.store: {error}") from None
    service = ParcaUploads(parca, source, scratch)
    async with AsyncExitStack() as stack:
        try:
            if source.store.directory:
                source.store.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Failure(f"cannot make {source.name} (uploads.store.url): {describe(error)}") from None
        try:
            await stack.enter_async_context(serve_calls(parca.endpoint, parca.tls, service.answer, calls_may_wait=True))
        except (OSError, UnicodeError) as error:
            why = describe(error)
            if getattr(error, "errno", None) == errno.EADDRINUSE and split_address(parca.endpoint)[1] == AGENTS_PORT:
                why += f". {AGENTS_PORT} is also parca-agent's own port (--http-address): choose another, such as 14319"
            raise Failure(f"cannot listen on {parca.endpoint} (uploads.parca.endpoint): {why}") from None
        log.info("Receiving symbol files from Parca's agents on %s, for %s", parca.endpoint, source.name)
        yield
