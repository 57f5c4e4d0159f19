"""The `uploads` section."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from pipeline.config.base import ByteSize, Interval, Section
from pipeline.config.otlp import Address, BearerAuthConfig, split_address
from pipeline.config.symbolizer import StoreConfig
from pipeline.config.tls import ServerTlsConfig
from symbolizer.common.http import is_loopback

AGENTS_PORT = 7071


class UploadsAuthConfig(BearerAuthConfig):
    anonymous: bool = False
    """Let anyone who can reach the port add files to the store."""

    @model_validator(mode="after")
    def _has_one_token(self) -> Self:
        has_token = bool(self.bearer_token and self.bearer_token.get_secret_value().strip())
        if has_token + bool(self.bearer_token_file) + self.anonymous != 1:
            raise ValueError("give either bearer_token, bearer_token_file or `anonymous: true`")
        return self


class ParcaUploadsConfig(Section):
    endpoint: Address = f"127.0.0.1:{AGENTS_PORT}"
    """Where to listen, as host:port. parca-agent itself listens on 7071, so beside one use 14319."""
    tls: ServerTlsConfig | None = None
    """Serve TLS."""
    auth: UploadsAuthConfig | None = None
    """Require a token. Beyond loopback, either this or `tls.client_ca_file` is required."""
    max_recv_msg_size_mib: int = Field(default=32, gt=0)
    """The largest message, before or after decompression, in MiB. parca-agent sends 8."""
    max_file_bytes: ByteSize = 2 << 30
    """A larger file is refused before it is sent."""
    max_concurrent: int = Field(default=2, gt=0)
    """How many files are received at once. Each lies on disk meanwhile, and the others wait."""
    timeout: Interval = 60.0
    """How long one message may take to arrive."""

    @model_validator(mode="after")
    def _is_guarded_beyond_loopback(self) -> Self:
        if not (is_loopback(split_address(self.endpoint)[0]) or self.auth or (self.tls and self.tls.client_ca_file)):
            raise ValueError(
                f"anyone who reaches {self.endpoint} could add files to the store: require a token with "
                "auth.bearer_token_file or a certificate with tls.client_ca_file, or set auth: {anonymous: true}"
            )
        return self


class UploadsConfig(Section):
    holds_components: ClassVar[bool] = True

    parca: ParcaUploadsConfig
    """Serve the calls with which parca-agent and parca-debuginfo upload. It needs the `grpc` extra."""
    store: StoreConfig
    """Where the files go. It is also the last symbol source, unless `symbolizer.sources` lists it."""
