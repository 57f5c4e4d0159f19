"""SIGHUP: the configuration file is read again, and its symbol sources and log level are applied."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from pipeline.config.load import changed_keys, dotted, load_config
from pipeline.config.root import Config
from pipeline.symbols import ConfiguredSources
from pipeline.telemetry.logs import set_level
from pipeline.terminal import UsageError, count_of
from symbolizer.common.threads import FILES, in_thread
from symbolizer.pool.pool import Pool

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)  # whoever sent the signal is told the result, at any log level

_RELOADED_KEYS = (("symbolizer", "sources"), ("telemetry", "logs", "level"))


@asynccontextmanager
async def reloading_on_sighup(
    file: Path, running: Config, sources: ConfiguredSources, pool: Pool
) -> AsyncIterator[None]:
    """A signal that was blocked until now counts too. After the block, SIGHUP is ignored."""
    asked, loop = asyncio.Event(), asyncio.get_running_loop()

    async def reload_when_asked() -> None:
        while await asked.wait():
            asked.clear()
            try:
                await _reload(file, running, sources, pool)
            except UsageError as error:
                log.error("Cannot reload, so the old settings stay: %s", "; ".join(str(error).split("\n       ")))
            except OSError as error:  # such as a source's part of the cache that cannot be written
                log.error("Cannot reload, so the old settings stay: %s", error)
            except Exception as error:  # its text could quote the file
                log.error("Reloading failed with an internal error: %s", type(error).__name__)

    # The loop's own way to handle a signal ends by restoring the default, which kills.
    signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(asked.set))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    task = asyncio.create_task(reload_when_asked())
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        task.cancel()
        await asyncio.wait([task])


async def _reload(file: Path, running: Config, sources: ConfiguredSources, pool: Pool) -> None:
    config = await in_thread(FILES, load_config, file)
    wanted = await in_thread(FILES, sources.update, config.symbolizer.sources)
    await pool.finder.replace_sources(wanted)
    set_level(level := config.telemetry.logs.level)
    log.info("Reloaded %s: %s, and the log level is %s", file, count_of(len(wanted), "symbol source"), level)
    if others := [dotted(key) for key in changed_keys(running, config) if key not in _RELOADED_KEYS]:
        log.warning("Restart the stage to apply %s", ", ".join(others))
