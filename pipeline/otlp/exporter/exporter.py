"""The `otlp_grpc` and `otlp_http` exporters: all that does not depend on the transport."""

import asyncio
import logging
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol
from weakref import WeakKeyDictionary

from pipeline.config.base import TENANT_HEADER, is_secret_header
from pipeline.config.otlp import OtlpGrpcExporterConfig, OtlpHttpExporterConfig, is_header_value
from pipeline.delivery.interfaces import Ack, Order, Record, Refused, Send, Throttled, TooLarge, Tracker
from pipeline.delivery.tenants import Tenant, Tenants
from pipeline.otlp import protocol
from pipeline.otlp.exporter.http_client import HttpTransport
from pipeline.otlp.exporter.pacing import GIVE_WAY_SECONDS, Pacer
from pipeline.otlp.exporter.server_errors import ServerErrors
from pipeline.otlp.protocol import JSON, PROTOBUF, HeaderList, ServerError, TenantRefused, TenantThrottled, TryAgain
from pipeline.telemetry import metrics
from pipeline.telemetry.health import Health
from stages.errors import MalformedBatch
from stages.formats.otlp_json import to_json
from stages.otlp.outline import take_apart
from stages.samples.inlining import inline_attributes
from stages.samples.parca import with_doubled_functions, with_resources_and_scopes, without_refusable_parts
from stages.samples.utf8 import with_valid_utf8
from symbolizer.common.compression import compress
from symbolizer.common.events import wait_for
from symbolizer.common.http import USER_AGENT
from symbolizer.common.threads import compute

log = logging.getLogger(__name__)

ExporterConfig = OtlpGrpcExporterConfig | OtlpHttpExporterConfig
_MOST_REQUESTS = 16


class Transport(Protocol):
    address: str
    """Holds no secret."""
    secrets: list[str]

    async def post(self, body: bytes, content_type: str, headers: HeaderList) -> Ack:
        """One attempt. Raises `Refused`, `TooLarge` or `TryAgain`."""

    async def close(self) -> None: ...


def otlp_exporter(
    config: ExporterConfig,
    health: Health,
    tenants: Tenants | None = None,
    *,
    has_overflow: bool = False,
    has_dead_letters: bool = False,
) -> "OtlpExporter":
    if isinstance(config, OtlpHttpExporterConfig):
        return OtlpExporter(config, HttpTransport(config), health, tenants, has_overflow, has_dead_letters)
    protocol.require_grpc()
    from pipeline.otlp.exporter.grpc_client import GrpcTransport

    return OtlpExporter(config, GrpcTransport(config), health, tenants, has_overflow, has_dead_letters)


@dataclass
class _Evidence:
    """One for each tenant: a backend may fail for one and work for another."""

    server_errors: ServerErrors = field(default_factory=ServerErrors)
    next_taken: asyncio.Event = field(default_factory=asyncio.Event)
    following: int = 0  # later parts of records that wait for the tenant's rate

    def taken(self, send: object) -> None:
        self.server_errors.taken(send)
        self.next_taken.set()
        self.next_taken = asyncio.Event()


class OtlpExporter:
    refuses_sound_records = True

    def __init__(
        self,
        config: ExporterConfig,
        transport: Transport,
        health: Health,
        tenants: Tenants | None,
        has_overflow: bool,
        has_dead_letters: bool,
    ) -> None:
        """Without `tenants`, throttling and refused credentials are an outage."""
        self._config, self._transport, self._tenants, self._has_overflow = config, transport, tenants, has_overflow
        self._readiness = _Readiness(health, config.retry_on_failure.max_interval)
        self._pacer, self._has_dead_letters = Pacer(config.max_bytes_per_second), has_dead_letters
        # The later parts of a record have slots of their own, so that they need not queue behind new records.
        self._slots = {follows: asyncio.Semaphore(_MOST_REQUESTS) for follows in (False, True)}
        self._evidence: WeakKeyDictionary[object, _Evidence] = WeakKeyDictionary()
        self._wants_json = isinstance(config, OtlpHttpExporterConfig) and config.encoding == "json"
        self._is_grpc = isinstance(config, OtlpGrpcExporterConfig)
        self._is_parca = isinstance(config, OtlpGrpcExporterConfig) and config.compatibility == "parca"

    async def start(self) -> None:
        """OTLP has no greeting, so the first batch is the first that we learn of the backend."""
        log.info("Sending OTLP to %s", self._transport.address)
        if not (self._config.include_metadata_keys or self._config.lists_metadata_keys):
            log.info(
                "The exporter's own headers or credentials decide the tenant, so %s is not passed on", TENANT_HEADER
            )

    async def prepare(self, record: Record) -> Send:
        """Only the backend knows its limits."""
        return partial(self.send, record)

    async def send(self, record: Record, order: Order | None = None) -> Ack:
        if not record.value:
            return Ack()
        headers = self._headers(record)
        is_slow = self._wants_json or self._is_parca
        body, content_type, size = await compute(len(record.value), self._encode, record, is_slow=is_slow)
        try:
            with self._tenants.using(record) if self._tenants else nullcontext() as tenant:
                ack = await self._post_until_answered(order, tenant, body, content_type, headers, size, record.tracker)
        except Refused as refusal:
            raise type(refusal)(self._scrub(str(refusal), headers)) from None
        ack = Ack(ack.rejected_profiles, self._scrub(ack.message, headers))
        if ack.rejected_profiles:
            sent = await compute(size, self._count_profiles, record, is_slow=True) if self._has_dead_letters else 0
            if 0 < sent <= ack.rejected_profiles:
                raise Refused(f"the backend rejected every profile: {ack.message or 'it gave no reason'}")
            metrics.REJECTED_PROFILES.inc(ack.rejected_profiles)
            log.warning("The backend rejected some profiles of a batch, which are not sent again: %s", ack.message)
        elif ack.message:
            log.warning("The backend took a batch, with a warning: %s", ack.message)
        return ack

    async def close(self) -> None:
        await self._transport.close()

    def _encode(self, record: Record) -> tuple[bytes, str, int]:
        message, content_type = self._adapted(record), PROTOBUF
        if self._wants_json and not record.problem:
            with suppress(MalformedBatch):
                message, content_type = to_json(message), JSON
        if len(message) > self._config.max_request_bytes:
            why = f"{len(message)} bytes are more than the exporter's max_request_bytes"
            raise TooLarge(why, len(message) / self._config.max_request_bytes)
        return compress(self._config.compression, message), content_type, len(message)

    def _adapted(self, record: Record) -> bytes:
        """The batch in a form that every backend reads rightly."""
        message = record.value or b""
        try:
            if record.problem:
                raise MalformedBatch(record.problem)
            message = with_resources_and_scopes(message)
            message = with_valid_utf8(message)
            message = inline_attributes(message)
            if self._is_parca:
                message = without_refusable_parts(message)
            if self._is_grpc:  # Parca takes nothing else
                message = with_doubled_functions(message)
        except MalformedBatch as error:
            # Other backends get it as it is, and judge it themselves.
            if self._is_parca:
                raise Refused(f"Parca would show wrong names for a batch that cannot be adapted: {error}") from None
        return message

    def _count_profiles(self, record: Record) -> int:
        try:
            return sum(len(resource.profiles()) for resource in take_apart(self._adapted(record)))
        except MalformedBatch:
            return 0

    def _headers(self, record: Record) -> HeaderList:
        named = {name.lower(): name for name in self._config.include_metadata_keys}
        passed = [
            (named[name.lower()], value.decode(errors="surrogateescape").strip())
            for name, value in record.headers
            if name.lower() in named and value and value.strip()  # a Collector sends an empty one for no tenant
        ]
        for name, value in passed:
            # Sent without it, the batch would land in another tenant.
            if not is_header_value(value):
                raise Refused(f"the header {name} holds bytes that OTLP cannot carry")
        fixed = [(name, value.get_secret_value()) for name, value in self._config.headers.items()]
        headers = [("User-Agent", USER_AGENT)]
        for layer in (fixed, passed, [(protocol.VERSION_HEADER, protocol.VERSION)]):
            overridden = {name.lower() for name, _ in layer}
            headers = [header for header in headers if header[0].lower() not in overridden] + layer
        return headers

    async def _post_until_answered(
        self,
        order: Order | None,
        tenant: Tenant | None,
        body: bytes,
        content_type: str,
        headers: HeaderList,
        size: int,
        tracker: Tracker,
    ) -> Ack:
        follows = tracker.has_partly_left
        send, waits = object(), self._config.retry_on_failure.pauses()
        evidence = self._evidence.setdefault(tenant or self, _Evidence())
        errors = evidence.server_errors
        try:
            while True:
                tracker.is_leaving = follows  # while it only waits here, a drain may give it up
                if tenant:
                    await _wait_for_tenant(tenant, evidence, order, size, follows)
                try:
                    async with self._slots[follows]:
                        if tenant and tenant.is_paused:  # since it began to wait for a slot
                            continue
                        await self._pacer.wait(size, follows)
                        next_taken, had_proof = evidence.next_taken, errors.has_proof(send)
                        tracker.is_leaving = True
                        ack = await self._transport.post(body, content_type, headers)
                except TryAgain as failure:
                    if tenant and self._pauses_one_tenant(failure, headers):
                        errors.unavailable()
                        self._readiness.answered(send)
                        metrics.EXPORT_RETRIES.inc()
                        tenant.pause(self._scrub(str(failure), headers), failure.after)
                        continue
                    self._pacer.hold(failure.after)
                    if not isinstance(failure, ServerError):
                        for each in self._evidence.values():
                            each.server_errors.unavailable()
                    elif errors.failed(send, had_proof):
                        raise Refused(f"the backend takes other records, and keeps failing on it: {failure}") from None
                    why = f"cannot send to {self._transport.address}: {self._scrub(str(failure), headers)}"
                    self._readiness.failed(send, why)
                    metrics.EXPORT_RETRIES.inc()
                    if isinstance(failure, ServerError) and errors.is_in_doubt(send):
                        if order:
                            order.in_doubt()
                        await wait_for(next_taken, next(waits))  # so as to try while the backend is known to work
                    else:
                        await asyncio.sleep(next(waits))
                else:
                    evidence.taken(send)
                    self._answered(send, tenant)
                    return ack
        except Refused:
            self._answered(send, tenant)
            raise
        except (asyncio.CancelledError, Throttled):
            self._readiness.abandoned(send)
            raise
        finally:
            errors.forget(send)

    def _pauses_one_tenant(self, failure: TryAgain, headers: HeaderList) -> bool:
        """By default, a record that names no tenant speaks for the whole stage, and its failure is an outage."""
        if not isinstance(failure, TenantRefused):
            return False
        keys = {key.lower() for key in self._config.include_metadata_keys}
        if self._config.lists_metadata_keys or any(name.lower() in keys for name, _ in headers):
            return True
        return self._has_overflow and isinstance(failure, TenantThrottled)

    def _answered(self, send: object, tenant: Tenant | None) -> None:
        self._readiness.answered(send)
        if tenant:
            tenant.answered()

    def _scrub(self, text: str, headers: HeaderList) -> str:
        """A backend may quote the credentials that it refuses."""
        values = [value.get_secret_value() for value in self._config.headers.values()] + self._transport.secrets
        values += [value for name, value in headers if is_secret_header(name)]
        secrets = {part for value in values for part in (value, value.rpartition(" ")[2]) if len(part) >= 4}
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text.encode(errors="replace")[: protocol.MESSAGE_BYTES].decode(errors="ignore")


async def _wait_for_tenant(tenant: Tenant, evidence: _Evidence, order: Order | None, size: int, follows: bool) -> None:
    """It holds no slot meanwhile, and later parts go first, as in `Pacer`. Raises `Throttled` if `order` does."""
    evidence.following += follows
    try:
        while (delay := tenant.delay) or (evidence.following and not follows):
            if order and delay:
                order.throttled(by_backend=tenant.is_paused)
            await asyncio.sleep(delay or GIVE_WAY_SECONDS)
    finally:
        evidence.following -= follows
    tenant.pay(size)


class _Readiness:
    """Not ready while any send is failing."""

    def __init__(self, health: Health, patience: float) -> None:
        self._health, self._patience = health, patience
        self._failing: set[object] = set()
        self._was_failing = False
        self._giving_up: asyncio.TimerHandle | None = None

    def failed(self, send: object, why: str) -> None:
        self._failing.add(send)
        self._was_failing = True
        self._health.not_ready("exporter", why)
        log.warning("Waiting to try again: %s", why)

    def answered(self, send: object) -> None:
        self._failing.discard(send)
        if self._was_failing and not self._failing:
            self._was_failing = False
            self._health.ready("exporter")
            log.info("The backend answers again")

    def abandoned(self, send: object) -> None:
        """A stage that is not ready gets no requests, so with no send left to try, the verdict has to lapse."""
        if send in self._failing:
            self._failing.remove(send)
            if self._giving_up:
                self._giving_up.cancel()
            self._giving_up = asyncio.get_running_loop().call_later(self._patience, self._lapse)

    def _lapse(self) -> None:
        if not self._failing:
            self._health.ready("exporter")
