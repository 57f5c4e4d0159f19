"""The `otlp` receiver and the `otlp_grpc` and `otlp_http` exporters, with the Collector's keys."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, WithJsonSchema, field_validator, model_validator

from pipeline.config.base import (
    TENANT_HEADER,
    ByteSize,
    Duration,
    Section,
    StringList,
    check_header_name,
    check_http_url,
    is_secret_header,
)
from pipeline.config.sending import RetryConfig, SendingQueueConfig
from pipeline.config.tls import ClientTlsConfig, ServerTlsConfig

HTTP_PATH = "/v1development/profiles"
# Set by the protocol itself, on each hop anew.
_RESERVED_HEADERS = re.compile(r"content-(type|length|encoding)|transfer-encoding|connection|te|grpc-.*", re.IGNORECASE)
_NO_TUNING = "connections are tuned automatically; remove it"


def split_address(address: str) -> tuple[str, int]:
    """The host may be empty, which to a listener means every interface."""
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+(?:%\w+)?)\]|([\w.-]*)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise ValueError("expected host:port, such as 127.0.0.1:4317")
    return match[1] or match[2], int(match[3])


def is_header_value(value: str) -> bool:
    return not re.search(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]", value)


def _address(address: str) -> str:
    split_address(address)
    return address


def _header_names(names: list[str]) -> list[str]:
    for name in names:
        check_header_name(name)
        if _RESERVED_HEADERS.fullmatch(name):
            raise ValueError(f"the protocol sets {name} itself")
    return names


def _headers_by_name(headers: Any) -> Any:
    """The Collector takes a list of names and values too."""
    if not isinstance(headers, list):
        return headers
    if not all(isinstance(item, dict) and set(item) == {"name", "value"} for item in headers):
        raise ValueError("expected a mapping, or a list in which each item has a name and a value")
    return {str(item["name"]): item["value"] for item in headers}


def _valid_headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    _header_names(list(headers))
    # A token that came from a file often ends in a newline.
    values = {name: value.get_secret_value().strip() for name, value in headers.items()}
    for name, value in values.items():
        if not is_header_value(value):
            raise ValueError(f"the value of {name} holds a control character")
    return {name: SecretStr(value) for name, value in values.items()}


Address = Annotated[str, AfterValidator(_address)]
HttpUrl = Annotated[str, AfterValidator(lambda url: url and check_http_url(url)), Field(repr=False)]
HeaderNames = Annotated[StringList, AfterValidator(_header_names)]
Headers = Annotated[
    dict[str, SecretStr],
    BeforeValidator(_headers_by_name),
    AfterValidator(_valid_headers),
    WithJsonSchema({"type": ["object", "array"]}),
]


class BearerAuthConfig(Section):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "authenticator": "there are no extensions; give bearer_token or bearer_token_file here"
    }

    bearer_token: SecretStr | None = None
    """Require `Authorization: Bearer` with this token."""
    bearer_token_file: Path | None = None
    """Require one of the tokens in this file, which holds one a line and may change at any time."""

    @model_validator(mode="after")
    def _has_one_token(self) -> Self:
        if bool(self.bearer_token and self.bearer_token.get_secret_value().strip()) == bool(self.bearer_token_file):
            raise ValueError("give either bearer_token or bearer_token_file")
        return self


class ListenerConfig(Section):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "cors": "browsers are not served",
        "transport": "only TCP is served",
        "middlewares": "there are no extensions",
        "response_headers": "answers carry only the protocol's headers",
        "compression_algorithms": "gzip, zstd and deflate are always accepted",
        "max_concurrent_streams": "requests are bounded in bytes, in the limits section",
        **dict.fromkeys(("traces_url_path", "metrics_url_path", "logs_url_path"), "only profiles are received"),
        **dict.fromkeys(("read_timeout", "read_header_timeout", "write_timeout"), "use receivers.otlp.timeout"),
        **dict.fromkeys(("keepalive", "idle_timeout", "read_buffer_size", "write_buffer_size"), _NO_TUNING),
    }

    endpoint: Address
    tls: ServerTlsConfig | None = None
    """Serve TLS."""
    auth: BearerAuthConfig | None = None
    """Require a token."""
    include_metadata: bool = True
    """Pass on the request headers that the exporter's include_metadata_keys names."""


class GrpcListenerConfig(ListenerConfig):
    endpoint: Address = "127.0.0.1:4317"
    """Where to listen, as host:port."""
    max_recv_msg_size_mib: int = Field(default=32, gt=0)
    """The largest request, before or after decompression, in MiB. The `limits` section applies too."""

    @property
    def max_request_body_size(self) -> int:
        return self.max_recv_msg_size_mib << 20


class HttpListenerConfig(ListenerConfig):
    endpoint: Address = "127.0.0.1:4318"
    """Where to listen, as host:port."""
    max_request_body_size: ByteSize = 32 << 20
    """The largest request, before or after decompression. The `limits` section applies too."""


class ProtocolsConfig(Section):
    holds_components: ClassVar[bool] = True

    grpc: GrpcListenerConfig | None = None
    """OTLP over gRPC. It needs the `grpc` extra."""
    http: HttpListenerConfig | None = None
    """OTLP over HTTP, as protobuf or JSON."""

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if not (self.grpc or self.http):
            raise ValueError("name grpc, http or both")
        return self


class OtlpReceiverConfig(Section):
    protocols: ProtocolsConfig
    """The transports to serve."""
    timeout: Duration = Field(default=60.0, gt=0)
    """How long a request may wait for its output's acknowledgement before the sender is told to try again."""


class PerTenantConfig(Section):
    max_bytes_per_second: ByteSize | None = None
    """Paces each tenant in each replica, measured before compression. A tenant may be one second ahead."""
    overrides: dict[str, ByteSize] = Field(default_factory=dict)
    """Other rates for some tenants, each named by its header's value. Several values are joined by commas."""


class OtlpExporterConfig(Section):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "auth": "there are no extensions; put Authorization under headers",
        "middlewares": "there are no extensions",
        "compression_params": "the fastest level is always used",
        "balancer_name": "each replica keeps one connection; put a load balancer in front of the backend",
        **dict.fromkeys(("traces_endpoint", "metrics_endpoint", "logs_endpoint"), "only profiles are sent"),
        **dict.fromkeys(("keepalive", "wait_for_ready", "read_buffer_size", "write_buffer_size"), _NO_TUNING),
        **dict.fromkeys(("max_idle_conns", "max_conns_per_host", "idle_conn_timeout"), _NO_TUNING),
    }

    endpoint: str
    tls: ClientTlsConfig = Field(default_factory=ClientTlsConfig)
    """How the backend is verified, and how we prove who we are."""
    headers: Headers = Field(default_factory=dict)
    """Sent with every request. Their values are never shown."""
    include_metadata_keys: HeaderNames = Field(default_factory=lambda: [TENANT_HEADER])
    """Headers of the incoming record or request to send on. Those that you list override `headers`. The default yields
    to `headers` that set the tenant or hold credentials, and `[]` sends on none."""
    compression: Literal["gzip", "zstd", "none"] = "gzip"
    """How requests are compressed."""
    timeout: Duration = Field(default=30.0, gt=0)
    """How long one attempt may take."""
    max_request_bytes: ByteSize = 64 << 20
    """A larger batch, measured before compression, is split without being tried."""
    max_bytes_per_second: ByteSize | None = None
    """Paces each replica's requests, measured before compression, so that catching up does not flood the backend."""
    per_tenant: PerTenantConfig = Field(default_factory=PerTenantConfig)
    """Limits for each tenant, which is the values of include_metadata_keys."""
    retry_on_failure: RetryConfig = Field(default_factory=RetryConfig)
    """The waits between attempts."""
    sending_queue: SendingQueueConfig = Field(default_factory=SendingQueueConfig)
    """Accepted so that a Collector's block can be pasted."""

    @property
    def lists_metadata_keys(self) -> bool:
        """Whether the user chose them. Then a record without those headers is of a tenant too."""
        return "include_metadata_keys" in self.model_fields_set

    @property
    def _decides_the_tenant(self) -> bool:
        return any(name.lower() == TENANT_HEADER.lower() or is_secret_header(name) for name in self.headers)

    @model_validator(mode="after")
    def _settles_the_tenant(self) -> Self:
        if self._decides_the_tenant and not self.lists_metadata_keys:
            self.include_metadata_keys.clear()  # or any sender could write to any tenant, with our credentials
        if (self.per_tenant.max_bytes_per_second or self.per_tenant.overrides) and not self.include_metadata_keys:
            raise ValueError("per_tenant needs include_metadata_keys, whose headers tell the tenants apart")
        return self


class OtlpGrpcExporterConfig(OtlpExporterConfig):
    endpoint: str
    """The backend, as host:port. TLS is on unless `tls.insecure` is set or this starts with http://."""
    authority: str = Field(default="", pattern=r"^[!-~]*$")
    """The `:authority` header, when it is not the endpoint."""
    compatibility: Literal["none", "parca"] = "none"
    """With parca, profiles get the period type that Parca insists on, and a batch that it would misread is refused."""

    @property
    def address(self) -> str:
        return _without_scheme(self.endpoint)

    @property
    def uses_tls(self) -> bool:
        if self.endpoint.startswith("http://"):
            return False
        return self.endpoint.startswith("https://") or self.tls.enabled

    @field_validator("endpoint")
    @classmethod
    def _has_host_and_port(cls, endpoint: str) -> str:
        if not split_address(_without_scheme(endpoint))[0]:
            raise ValueError("expected a host before the port")
        return endpoint

    @model_validator(mode="after")
    def _suits_the_backend(self) -> Self:
        if self.compatibility == "parca" and self.compression == "zstd":
            raise ValueError("Parca cannot read compression: zstd; use gzip, which is the default")
        return self


def _without_scheme(endpoint: str) -> str:
    return re.sub(r"^(https?://|dns:///)", "", endpoint).removesuffix("/")


class OtlpHttpExporterConfig(OtlpExporterConfig):
    refused_keys: ClassVar[Mapping[str, str]] = {
        **OtlpExporterConfig.refused_keys,
        "compatibility": "Parca takes only gRPC, so use otlp_grpc",
    }

    endpoint: HttpUrl = ""
    """The backend's base URL, to which /v1development/profiles is added."""
    profiles_endpoint: HttpUrl = ""
    """The whole URL, in place of `endpoint`."""
    encoding: Literal["proto", "json"] = "proto"
    """The form of a request's body."""
    proxy_url: HttpUrl = ""
    """A proxy, in place of the one that HTTPS_PROXY, HTTP_PROXY and NO_PROXY choose."""

    @property
    def url(self) -> str:
        base = urlsplit(self.endpoint)
        path = base.path.rstrip("/").removesuffix(HTTP_PATH) + HTTP_PATH
        return self.profiles_endpoint or base._replace(path=path).geturl()

    @property
    def _decides_the_tenant(self) -> bool:
        return "@" in urlsplit(self.url).netloc or super()._decides_the_tenant

    @model_validator(mode="after")
    def _has_one_address_and_identity(self) -> Self:
        if not (self.endpoint or self.profiles_endpoint):
            raise ValueError("give endpoint, such as http://127.0.0.1:4318")
        names = {name.lower() for name in (*self.headers, *self.include_metadata_keys)}
        if "@" in urlsplit(self.url).netloc and "authorization" in names:
            raise ValueError("give credentials in the URL or in an Authorization header, not both")
        return self
