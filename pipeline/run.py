"""The running stage: a receiver, the rewriter and an exporter, wired together as the configuration says."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple

from pipeline.config.kafka import SideTopicConfig, WaitingTopicConfig
from pipeline.config.root import Config
from pipeline.delivery.dead_letters import DeadLetters
from pipeline.delivery.delivery import Delivery, Ways
from pipeline.delivery.interfaces import Deliver, Exporter, Mover, Receiver, Resume, unless_stopped
from pipeline.delivery.tenants import Tenants
from pipeline.delivery.waiting import DeferredTopic, OverflowTopic
from pipeline.kafka.client.consumer import ignore_abandoned_requests
from pipeline.kafka.exporter import KafkaExporter
from pipeline.kafka.receiver import KafkaReceiver
from pipeline.kafka.topic_settings import why_unfit_for_waiting
from pipeline.reload import reloading_on_sighup
from pipeline.rewriter import Rewriter
from pipeline.symbols import ConfiguredSources, open_pool
from pipeline.telemetry.health import Health
from pipeline.telemetry.holds import Holds
from pipeline.telemetry.server import serve
from pipeline.terminal import Failure, UsageError
from symbolizer.common.compiled import how_it_runs
from symbolizer.pool.pool import Pool

log = logging.getLogger(__name__)


class Routes(NamedTuple):
    """What takes the records of the input, and those of the deferred and overflow topics."""

    deliver: Deliver
    waiting: list[tuple[WaitingTopicConfig, Resume, Mover | None]]


async def run_stage(config: Config, file: Path) -> None:
    """Runs until SIGTERM or SIGINT, then drains. SIGHUP reloads `file`. Raises `Failure`."""
    stopping, health, symbols = _stop_on_signals(), Health(), config.symbolizer
    if how_it_runs() == "compiled":
        log.info("The stages run compiled.")
    else:
        log.warning(
            "The stages run interpreted, which is far slower. Install a C compiler, and then this package again."
        )
    asyncio.get_running_loop().set_exception_handler(ignore_abandoned_requests)
    health.not_ready("receiver", "starting")
    holds = Holds(*(section.kafka.topic if section else None for section in (config.defer, config.overflow)))
    receiver, sources = _receiver(config, health), ConfiguredSources(is_stage=True)
    async with open_pool(symbols, configured=sources) as pool, AsyncExitStack() as stack:
        await stack.enter_async_context(reloading_on_sighup(file, config, sources, pool))
        rewriter = Rewriter.configured(pool, symbols, config.limits.per_batch, is_live=True)
        await stack.enter_async_context(serve(config.telemetry, health, rewriter.frame_counts, pool, holds))
        if config.uploads:
            from pipeline.agents.server import serve_uploads

            await stack.enter_async_context(serve_uploads(config.uploads, symbols.cache.directory))
        opening = asyncio.create_task(stack.enter_async_context(open_routes(config, rewriter, health, pool, holds)))
        if await unless_stopped(opening, stopping):
            gc.freeze()  # what exists by now lives for ever, so no collection need walk it again
            await receive(config, receiver, opening.result(), health, stopping)
    log.info("Stopped.")


@asynccontextmanager
async def open_delivery(config: Config, rewriter: Rewriter, health: Health) -> AsyncIterator[Deliver]:
    """For a caller that reads no deferred or overflow topic, and so must put nothing there."""
    config = config.model_copy(update={"defer": None, "overflow": None})
    async with open_routes(config, rewriter, health, None, Holds()) as routes:
        yield routes.deliver


@asynccontextmanager
async def open_routes(
    config: Config, rewriter: Rewriter, health: Health, pool: Pool | None, holds: Holds
) -> AsyncIterator[Routes]:
    """Connects to the exporter and the topics beside it, waiting out an outage. Only `defer` needs the pool."""
    async with AsyncExitStack() as stack:

        async def start(exporter: Exporter) -> None:
            stack.push_async_callback(exporter.close)
            await exporter.start()

        async def writer(topic: SideTopicConfig, section: str) -> KafkaExporter:
            await start(exporter := KafkaExporter(config.writer_of(topic), health, side_topic=section))
            if isinstance(topic, WaitingTopicConfig) and exporter.settings:
                max_delay = config.defer.max_delay if config.defer else 0
                if why := why_unfit_for_waiting(exporter.settings, max_delay):
                    raise Failure(f"the topic {topic.topic} ({section}.kafka.topic) {why}")
            return exporter

        backend = config.exporters.otlp_grpc or config.exporters.otlp_http
        tenants = Tenants(backend, holds) if backend and (backend.include_metadata_keys or config.overflow) else None
        await start(exporter := _exporter(config, health, tenants))
        dead_letters, deferred, overflow = None, None, None
        if section := config.dead_letter:
            dead_letters = DeadLetters(await writer(section.kafka, "dead_letter"), section.max_consecutive)
        if config.defer and pool:
            await pool.finder.start_deferring(max_delay := config.defer.max_delay)
            deferred = DeferredTopic(await writer(config.defer.kafka, "defer"), max_delay, pool.finder, holds)
        if config.overflow:
            topic = await writer(config.overflow.kafka, "overflow")
            retention = topic.settings.retention_seconds if topic.settings and dead_letters else inf
            overflow = OverflowTopic(topic, retention, tenants)
        delivery = Delivery(config, rewriter, health, Ways(exporter, tenants, dead_letters, deferred, overflow))
        routes = Routes(delivery.deliver, [])
        if config.defer and deferred:
            routes.waiting.append((config.defer.kafka, partial(delivery.resume, deferred), None))
        if config.overflow and overflow:
            routes.waiting.append((config.overflow.kafka, partial(delivery.resume, overflow), delivery))
        yield routes


async def receive(config: Config, receiver: Receiver, routes: Routes, health: Health, stopping: asyncio.Event) -> None:
    """Runs the receiver, and a consumer for any waiting topic that it cannot read too. If one fails, all drain."""
    receivers = [receiver]
    for topic, resume, mover in routes.waiting:
        wanted = topic.as_receiver(config.writer_of(topic), config.receivers.kafka)
        reader = next((one for one in receivers if isinstance(one, KafkaReceiver) and one.can_read(wanted)), None)
        if reader is None:
            health.not_ready(part := f"reader of {topic.topic}", "starting")
            receivers.append(reader := KafkaReceiver(wanted, config.limits, health, part))
        reader.add_waiting_topic(topic.topic, resume, mover)

    async def run(one: Receiver) -> None:
        try:
            await one.run(routes.deliver, stopping)
        finally:
            stopping.set()

    for ending in await asyncio.gather(*map(run, receivers), return_exceptions=True):
        if ending:
            raise ending


def _receiver(config: Config, health: Health) -> Receiver:
    if config.receivers.kafka:
        return KafkaReceiver(config.receivers.kafka, config.limits, health)
    from pipeline.otlp.receiver.receiver import OtlpReceiver

    return OtlpReceiver(config, health)


def _exporter(config: Config, health: Health, tenants: Tenants | None) -> Exporter:
    if config.exporters.kafka:
        return KafkaExporter(config.exporters.kafka, health)
    if backend := config.exporters.otlp_grpc or config.exporters.otlp_http:
        from pipeline.otlp.exporter.exporter import otlp_exporter

        return otlp_exporter(
            backend, health, tenants, has_overflow=bool(config.overflow), has_dead_letters=bool(config.dead_letter)
        )
    raise UsageError("the configuration has no exporter")


def _stop_on_signals() -> asyncio.Event:
    """A second signal ends the process at once, which costs duplicates and loses nothing."""
    stopping, loop, signals = asyncio.Event(), asyncio.get_running_loop(), (signal.SIGTERM, signal.SIGINT)

    def stop() -> None:
        log.info("Stopping: finishing the records in flight.")
        stopping.set()
        for number in signals:
            signal.signal(number, signal.SIG_DFL)

    for number in signals:
        loop.add_signal_handler(number, stop)
    return stopping
