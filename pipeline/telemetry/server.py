"""The telemetry endpoint: /metrics, /healthz, /readyz and /executables."""

import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from pipeline.config.telemetry import TelemetryConfig
from pipeline.errors import Failure
from pipeline.report.page import CONTENT_SECURITY_POLICY, render_page
from pipeline.rewriter import Rewriter
from pipeline.telemetry.health import Health
from pipeline.telemetry.metrics import PREFIX, REGISTRY
from pipeline.telemetry.pool_metrics import PoolCollector
from pipeline.terminal import printable
from symbolizer.pool import Pool

log = logging.getLogger(__name__)
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Routes:
    def __init__(self, health: Health, rewriter: Rewriter, pool: Pool) -> None:
        self._health, self._rewriter = health, rewriter
        self._on_demand = CollectorRegistry()
        self._on_demand.register(PoolCollector(pool))
        ProcessCollector(registry=self._on_demand)
        ready = Gauge(PREFIX + "ready", "1 when /readyz passes.", registry=self._on_demand)
        ready.set_function(lambda: not health.why_not_ready())
        healthy = Gauge(PREFIX + "healthy", "1 when /healthz passes.", registry=self._on_demand)
        healthy.set_function(lambda: not health.why_stuck())

    async def metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(REGISTRY) + generate_latest(self._on_demand)
        return web.Response(body=body, headers={"Content-Type": _METRICS_TYPE})

    async def healthz(self, _: web.Request) -> web.Response:
        return _verdict(self._health.why_stuck())

    async def readyz(self, _: web.Request) -> web.Response:
        return _verdict(self._health.why_not_ready())

    async def executables(self, request: web.Request) -> web.Response:
        """A browser gets the page, and anything else JSON, unless `?format=` says otherwise."""
        wanted = request.query.get("format") or ("html" if "text/html" in request.headers.get("Accept", "") else "json")
        headers = {"Vary": "Accept", "X-Content-Type-Options": "nosniff"}
        if wanted == "json":
            reports = [report.to_json() for report in self._rewriter.report()]
            return web.json_response({"executables": reports}, headers=headers)
        if wanted == "html":
            headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
            return web.Response(text=render_page(self._rewriter.report()), content_type="text/html", headers=headers)
        raise web.HTTPBadRequest(text="format must be json or html\n")


def _verdict(problems: Mapping[str, str]) -> web.Response:
    if not problems:
        return web.Response(text="ok\n")
    return web.Response(status=503, text="".join(f"{part}: {printable(why)}\n" for part, why in problems.items()))


@asynccontextmanager
async def serve(config: TelemetryConfig, health: Health, rewriter: Rewriter, pool: Pool) -> AsyncIterator[None]:
    if not config.endpoint:
        yield
        return
    routes, application = _Routes(health, rewriter, pool), web.Application()
    for handler in (routes.metrics, routes.healthz, routes.readyz, routes.executables):
        application.router.add_get(f"/{handler.__name__}", handler)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        host, _, port = config.endpoint.rpartition(":")
        try:
            await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
        except OSError as error:
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise Failure(f"cannot listen on {config.endpoint} (telemetry.endpoint): {why}") from error
        log.info("Serving /metrics, /healthz, /readyz and /executables on %s:%d.", host, runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
