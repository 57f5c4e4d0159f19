"""The `tls` sections, with the Collector's keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import SecretStr, model_validator

from pipeline.config.base import Duration, Section

TlsVersion = Literal["1.2", "1.3"]


class TlsConfig(Section):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "cipher_suites": "the TLS library's secure defaults apply; to narrow them, set min_version to 1.3",
        "include_insecure_cipher_suites": "only secure cipher suites are offered",
        "curve_preferences": "the TLS library's secure defaults apply",
        "tpm": "give the key as key_file or key_pem",
    }

    ca_file: Path | None = None
    """The authorities that a client trusts, in place of the system's. A server checks clients by client_ca_file."""
    ca_pem: SecretStr | None = None
    """The same, as text."""
    include_system_ca_certs_pool: bool = False
    """Trust the system's authorities as well."""
    cert_file: Path | None = None
    """Our own certificate, followed by its chain."""
    cert_pem: SecretStr | None = None
    """The same, as text."""
    key_file: Path | None = None
    """That certificate's private key, not encrypted."""
    key_pem: SecretStr | None = None
    """The same, as text."""
    min_version: TlsVersion = "1.2"
    """The oldest version of TLS that is accepted."""
    max_version: TlsVersion = "1.3"
    """The newest version of TLS that is accepted."""
    reload_interval: Duration = 0.0
    """The least time between two looks for renewed files. With 0, each new connection looks."""

    @property
    def has_certificate(self) -> bool:
        return bool(self.cert_file or self.cert_pem)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name in ("ca", "cert", "key"):
            if getattr(self, f"{name}_file") and getattr(self, f"{name}_pem"):
                raise ValueError(f"give {name}_file or {name}_pem, not both")
        if self.has_certificate != bool(self.key_file or self.key_pem):
            raise ValueError("a certificate and its key go together: give both cert_file and key_file")
        if self.min_version > self.max_version:
            raise ValueError("min_version is above max_version")
        return self


class ClientTlsConfig(TlsConfig):
    insecure: bool = False
    """Connect without TLS. As in the Collector, TLS stays on when an authority is given."""
    insecure_skip_verify: bool = False
    """Use TLS, and accept any certificate."""
    server_name_override: str = ""
    """The name expected in the server's certificate, when it is not the host that we connect to."""

    @property
    def enabled(self) -> bool:
        return not self.insecure or bool(self.ca_file or self.ca_pem)


class ServerTlsConfig(TlsConfig):
    client_ca_file: Path | None = None
    """Require of each client a certificate that one of these authorities signed."""
    client_ca_file_reload: bool = True
    """Pick up a renewed client_ca_file."""

    @model_validator(mode="after")
    def _has_a_certificate(self) -> Self:
        if not self.has_certificate:
            raise ValueError("a server needs cert_file and key_file")
        return self
