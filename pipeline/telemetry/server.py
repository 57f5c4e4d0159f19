"""The telemetry endpoint: metrics, probes, and the pages that say what is unnamed or waiting."""

import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import TypeVar

from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from pipeline.config.root import TelemetryConfig
from pipeline.telemetry.health import Health
from pipeline.telemetry.holds import Holds, Pause
from pipeline.telemetry.metrics import PREFIX, REGISTRY, HoldsCollector, PoolCollector
from pipeline.telemetry.report import page
from pipeline.telemetry.report.executable import ExecutableReport, State, time_text
from pipeline.telemetry.report.frame_counts import FrameCounts
from pipeline.telemetry.report.paging import JSON_ROWS, PAGE_ROWS, BadQuery, Listing, choice, listing_of
from pipeline.telemetry.report.services import ServiceReport
from pipeline.terminal import Failure, count_of, printable
from symbolizer.common.errors import describe
from symbolizer.common.threads import FILES, in_thread
from symbolizer.pool.pool import Pool
from symbolizer.reasons import Reason

log = logging.getLogger(__name__)
T = TypeVar("T")
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PAGE_HEADERS = {
    "Vary": "Accept",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": page.CONTENT_SECURITY_POLICY,
}


class _Routes:
    def __init__(self, health: Health, counts: FrameCounts, pool: Pool, holds: Holds) -> None:
        self._health, self._counts, self._pool, self._holds = health, counts, pool, holds
        self._on_demand = CollectorRegistry()
        self._on_demand.register(PoolCollector(pool))
        self._on_demand.register(HoldsCollector(holds))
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
        paused = (f"tenant {tenant} is paused: {pause.why}" for tenant, pause in self._holds.paused.items())
        return _verdict(self._health.why_not_ready(), *paused)

    async def index(self, request: web.Request) -> web.Response:
        findings = list(self._findings())
        if _wants_page(request):
            return _as_page(page.index_page(findings))
        routes = {f"/{route}": meaning for route, meaning in page.ROUTES.items()}
        verdicts = {"ready": not self._health.why_not_ready(), "healthy": not self._health.why_stuck()}
        return await _as_json(lambda: {**verdicts, "problems": [text for _, text in findings], "routes": routes})

    def _findings(self) -> Iterator[page.Finding]:
        for part, why in self._health.why_not_ready().items():
            yield page.Finding("readyz", f"Not ready. {part}: {why}")
        for part, why in self._health.why_stuck().items():
            yield page.Finding("healthz", f"Stuck. {part}: {why}")
        if paused := len(self._holds.paused):
            yield page.Finding("tenants", f"{count_of(paused, 'tenant is', 'tenants are')} paused.")
        reports = self._executables()
        if holding := sum(bool(report.held) for report in reports):
            yield page.Finding("executables", f"Records wait for {count_of(holding, 'executable')}.")
        if lacking := sum(report.needs_attention for report in reports):
            yield page.Finding("executables", f"{count_of(lacking, 'executable needs', 'executables need')} attention.")

    def _executables(self) -> list[ExecutableReport]:
        return self._counts.executables_now(self._pool.explain, self._holds.by_executable())

    async def executables(self, request: web.Request) -> web.Response:
        state, reason = choice(request.query, "state", State), choice(request.query, "reason", Reason)
        reports = [one for one in self._executables() if state in ("", one.state) and reason in ("", one.reason)]
        return await _listed(
            request, "executables", reports, _texts_of, page.executables_page, ExecutableReport.to_json
        )

    async def services(self, request: web.Request) -> web.Response:
        def texts_of(report: ServiceReport) -> Iterable[str]:
            return *report.owner, *(text for gap in report.gaps for text in (gap.executable.name, *gap.executable.ids))

        reports = self._counts.services_now(self._pool.explain, self._holds.by_executable())
        return await _listed(request, "services", reports, texts_of, page.services_page, ServiceReport.to_json)

    async def tenants(self, request: web.Request) -> web.Response:
        def to_json(entry: tuple[str, Pause]) -> object:
            tenant, (why, since, until) = entry
            return {"tenant": tenant, "why": why, "paused_since": time_text(since), "next_try": time_text(until)}

        paused = self._holds.paused.items()
        return await _listed(request, "tenants", paused, lambda entry: entry[:1], page.tenants_page, to_json)


def _texts_of(report: ExecutableReport) -> Iterable[str]:
    return report.name, report.reason or "", *report.ids, *report.seen_in.values()


async def _listed(
    request: web.Request,
    key: str,
    entries: Iterable[T],
    texts_of: Callable[[T], Iterable[str]],
    to_page: Callable[[Listing[T]], str],
    to_json: Callable[[T], object],
) -> web.Response:
    if _wants_page(request):
        return _as_page(to_page(listing_of(entries, request.query, texts_of, PAGE_ROWS)))
    listing = listing_of(entries, request.query, texts_of, JSON_ROWS)
    return await _as_json(
        lambda: {key: list(map(to_json, listing.entries)), "total": listing.total, "next": listing.next}
    )


def _wants_page(request: web.Request) -> bool:
    """A browser gets the page, and anything else JSON, unless `?format=` says otherwise."""
    wanted = choice(request.query, "format", ("json", "html"))
    return wanted == "html" if wanted else "text/html" in request.headers.get("Accept", "")


def _as_page(html: str) -> web.Response:
    return web.Response(text=html, content_type="text/html", headers=_PAGE_HEADERS)


async def _as_json(data: Callable[[], object]) -> web.Response:
    return web.json_response(text=await in_thread(FILES, lambda: json.dumps(data())), headers=_PAGE_HEADERS)


@web.middleware
async def _refuse_bad_queries(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except BadQuery as error:
        raise web.HTTPBadRequest(text=f"{error}\n") from None


def _verdict(problems: Mapping[str, str], *notes: str) -> web.Response:
    lines = [f"{part}: {why}" for part, why in problems.items()] or ["ok"]
    text = "".join(f"{printable(line)}\n" for line in (*lines, *notes))
    return web.Response(status=503 if problems else 200, text=text)


@asynccontextmanager
async def serve(
    config: TelemetryConfig, health: Health, counts: FrameCounts, pool: Pool, holds: Holds | None = None
) -> AsyncIterator[None]:
    if not config.endpoint:
        yield
        return
    routes = _Routes(health, counts, pool, holds or Holds())
    application = web.Application(middlewares=[_refuse_bad_queries])
    application.router.add_get("/", routes.index)
    for route in page.ROUTES:
        application.router.add_get(f"/{route}", getattr(routes, route))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        host, _, port = config.endpoint.rpartition(":")
        try:
            await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
        except OSError as error:
            raise Failure(f"cannot listen on {config.endpoint} (telemetry.endpoint): {describe(error)}") from error
        log.info("Serving metrics, probes and pages on %s:%d.", host, runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
