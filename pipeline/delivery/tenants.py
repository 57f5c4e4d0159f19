"""A tenant is the values of the exporter's `include_metadata_keys`. The backend may pause each one alone."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipeline.config.base import is_secret_header
from pipeline.config.otlp import OtlpExporterConfig
from pipeline.delivery.interfaces import Record
from pipeline.delivery.order import OldestFirst
from pipeline.telemetry.holds import Holds

log = logging.getLogger(__name__)

MOST_IDLE_TENANTS = 1024
LONGEST_PAUSE_SECONDS = 3600.0  # a backend's mistake must not stop us for days
_BURST_SECONDS = 1.0
_MOST_FROM_OVERFLOW = 4  # at a time. Each that meets a new pause was read and named in vain.
_LONGEST_VALUE = 100


class Tenant:
    def __init__(self, name: str, rate: int | None, config: OtlpExporterConfig, holds: Holds) -> None:
        self.name, self._rate, self._retry, self._holds = name, rate, config.retry_on_failure, holds
        self.records = 0  # that are using it
        self.overflow_slots = OldestFirst(_MOST_FROM_OVERFLOW)
        self._pauses: Iterator[float] | None = None  # set from a refusal until a record is taken
        self._paused_until = self._paid_until = 0.0

    @property
    def is_paused(self) -> bool:
        return self._paused_until > time.monotonic()

    @property
    def delay(self) -> float:
        """Seconds until it may send, by the backend's word and by its own rate."""
        return max(max(self._paused_until, self._paid_until - _BURST_SECONDS) - time.monotonic(), 0.0)

    async def wait(self) -> None:
        while delay := self.delay:  # noqa: ASYNC110 (the wait may grow meanwhile)
            await asyncio.sleep(delay)

    def pay(self, size: int) -> None:
        if self._rate:
            self._paid_until = max(self._paid_until, time.monotonic()) + size / self._rate

    def pause(self, why: str, at_least: float) -> None:
        """Requests that were on their way when a pause began do not make it longer, unless the backend says so."""
        self._pauses = self._pauses or self._retry.pauses()
        seconds = max(0.0 if self.is_paused else next(self._pauses), min(at_least, LONGEST_PAUSE_SECONDS))
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)
        self._holds.pause(self.name, why, time.time() + self.delay)
        log.warning("The tenant %s is paused, and the others go on: %s", self.name, why)

    def answered(self) -> None:
        if self._pauses and not self.is_paused:
            self._pauses = None
            self._holds.resume(self.name)
            log.info("The backend takes records of the tenant %s again", self.name)


class Tenants:
    """Those that have records in flight, and a bounded number of others."""

    def __init__(self, config: OtlpExporterConfig, holds: Holds) -> None:
        self._config, self._holds = config, holds
        self.keys = config.include_metadata_keys
        self._busy: dict[bytes, Tenant] = {}
        self._idle: dict[bytes, Tenant] = {}  # the longest idle first

    def key_of(self, record: Record) -> bytes:
        """Short, and the same in every replica."""
        return hashlib.sha256(repr(_values(record, self.keys)).encode()).digest()

    @contextmanager
    def using(self, record: Record) -> Iterator[Tenant]:
        key = self.key_of(record)
        tenant = self._busy[key] = self._busy.get(key) or self._idle.pop(key, None) or self._new(record)
        tenant.records += 1
        try:
            yield tenant
        finally:
            tenant.records -= 1
            if not tenant.records:
                self._idle[key] = self._busy.pop(key)
                if len(self._idle) > MOST_IDLE_TENANTS:
                    self._holds.resume(self._idle.pop(next(iter(self._idle))).name)

    def _new(self, record: Record) -> Tenant:
        limits, values = self._config.per_tenant, (_shown(*header) for header in _values(record, self.keys))
        rate = limits.overrides.get(",".join(values), limits.max_bytes_per_second)
        return Tenant(tenant_name(record, self.keys) or "(no header)", rate, self._config, self._holds)


def tenant_name(record: Record, keys: Sequence[str]) -> str:
    """For logs and pages, so it holds no secret. It is empty for a record without these headers."""
    return ",".join([f"{key}={_shown(key, value)}" for key, value in _values(record, keys)])[: 10 * _LONGEST_VALUE]


def _values(record: Record, keys: Sequence[str]) -> list[tuple[str, bytes]]:
    """An empty value is none: a Collector's headers_setter sends that when there is no tenant."""
    return [
        (key, text)
        for key in keys
        for name, value in record.headers
        if name.lower() == key.lower() and (text := (value or b"").strip())
    ]


def _shown(header: str, value: bytes) -> str:
    if is_secret_header(header) or len(value) > _LONGEST_VALUE:
        return f"sha256:{hashlib.sha256(value).hexdigest()[:8]}"
    return value.decode(errors="backslashreplace")
