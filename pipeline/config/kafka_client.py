"""How to reach a Kafka cluster and authenticate to it, with the Collector's keys."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from pipeline.config.base import Interval, Section, StringList, only
from pipeline.config.tls import ClientTlsConfig

_KEYS_NEEDED = {"OAUTHBEARER": ("oauthbearer_token_source",), "AWS_MSK_IAM_OAUTHBEARER": ("aws_msk",)}


class TokenSourceConfig(Section):
    """A file that something else keeps fresh, or the keys of the Collector's oauth2client extension."""

    token_file: Path | None = None
    """A file that holds the token. It is read for each new connection."""
    token_url: SecretStr | None = None
    """An OAuth 2.0 token endpoint, asked with the client credentials grant."""
    client_id: str = ""
    """Who we are to token_url."""
    client_secret: SecretStr = SecretStr("")
    """The secret of client_id. It is sent in a header, or as a form field if that is refused."""
    scopes: StringList = Field(default_factory=list)
    """The scopes to ask for."""
    endpoint_params: dict[str, SecretStr] = Field(default_factory=dict)
    """More parameters of the request, such as an audience."""
    timeout: Interval = 10.0
    """The longest wait for token_url."""
    tls: ClientTlsConfig | None = None
    """TLS toward token_url."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.token_file) == bool(self.token_url):
            raise ValueError("give either token_file or token_url")
        if self.token_url and not re.match(r"https?://[^/]", self.token_url.get_secret_value()):
            raise ValueError("token_url must begin with https:// or http://")
        if self.token_url and not self.client_id:
            raise ValueError("token_url needs client_id")
        return self


class AwsMskConfig(Section):
    region: str
    """The cluster's AWS region."""

    @field_validator("region")
    @classmethod
    def _is_a_region(cls, region: str) -> str:
        if not re.fullmatch(r"[a-z0-9-]+", region):
            raise ValueError("expected an AWS region, such as eu-west-1")
        return region


class SaslConfig(Section):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM_OAUTHBEARER"]
    """The SASL mechanism."""
    username: str = ""
    """For PLAIN and SCRAM."""
    password: SecretStr = SecretStr("")
    """For PLAIN and SCRAM."""
    oauthbearer_token_source: TokenSourceConfig | None = None
    """Where OAUTHBEARER gets its token."""
    oauthbearer_extensions: dict[str, str] = Field(default_factory=dict)
    """Sent with the OAUTHBEARER token, such as Confluent Cloud's logicalCluster and identityPoolId."""
    aws_msk: AwsMskConfig | None = None
    """For AWS_MSK_IAM_OAUTHBEARER, which needs the `msk` extra."""
    version: Annotated[int, only(1, "the handshake's version is negotiated")] = 1
    """The version of the SASL handshake."""

    @field_validator("oauthbearer_extensions")
    @classmethod
    def _follow_rfc_7628(cls, extensions: dict[str, str]) -> dict[str, str]:
        for name, value in extensions.items():
            if name == "auth" or not re.fullmatch(r"[A-Za-z]+", name):
                raise ValueError("an extension's name is made of letters, and is not auth")
            if not re.fullmatch(r"[ -~]+", value):
                raise ValueError(f"the value of {name} must be printable ASCII, and not empty")
        return extensions

    @field_validator("oauthbearer_token_source", mode="before")
    @classmethod
    def _is_not_an_extension(cls, source: Any) -> Any:
        if isinstance(source, str):
            raise ValueError(
                "there are no extensions here: put the extension's token_url, client_id and client_secret "
                "under this key, or give token_file"
            )
        return source

    @model_validator(mode="after")
    def _fits_the_mechanism(self) -> Self:
        needed = _KEYS_NEEDED.get(self.mechanism, ("username", "password"))
        allowed = {"mechanism", "version", *needed}
        if self.mechanism == "OAUTHBEARER":
            allowed.add("oauthbearer_extensions")
        given = {name for name, value in self if value}
        if not given.issuperset(needed):
            raise ValueError(f"{self.mechanism} takes {' and '.join(needed)}")
        if surplus := given - allowed:
            raise ValueError(f"{self.mechanism} takes no {' or '.join(sorted(surplus))}")
        if self.aws_msk and not find_spec("aws_msk_iam_sasl_signer"):
            raise ValueError("MSK's IAM authentication needs one more package: pip install 'otlp-symbolizer[msk]'")
        return self


class AuthConfig(Section):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "kerberos": "Kerberos is not supported; use SASL or mutual TLS",
        "plain_text": "use auth.sasl with mechanism PLAIN",
        "tls": "move it up a level, beside auth",
    }
    is_off_without_keys: ClassVar[bool] = True

    sasl: SaslConfig | None = None
    """SASL credentials: a mechanism, with a username and password or a token."""


class MetadataConfig(Section):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "full": "all topics are listed once at start-up, and only ours afterwards",
        "retry": "metadata is asked for until Kafka answers",
    }

    refresh_interval: Interval = 300.0
    """How often to look for new partitions and brokers."""


class KafkaClientConfig(Section):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "protocol_version": "versions are negotiated with each broker, so remove it",
        "resolve_canonical_bootstrap_servers_only": "broker names are used as they are given",
    }

    brokers: Annotated[StringList, Field(min_length=1)] = Field(default_factory=lambda: ["localhost:9092"])
    """The brokers to ask first, as host:port."""
    client_id: str = "otlp-symbolizer"
    """Our name in the brokers' logs and quotas."""
    rack_id: str = ""
    """Read from a replica in this rack, where the cluster allows it."""
    use_leader_epoch: Annotated[bool, only(False, "the Kafka client does not send leader epochs")] = False
    """Leader epochs are not used."""
    conn_idle_timeout: Interval = 540.0
    """An idle connection is closed after this long."""
    metadata: MetadataConfig = Field(default_factory=MetadataConfig)
    """What we know of the cluster."""
    tls: ClientTlsConfig | None = None
    """Connect with TLS. Without this key, connections are plain text."""
    auth: AuthConfig = Field(default_factory=AuthConfig)
    """The credentials."""

    @field_validator("brokers")
    @classmethod
    def _are_hosts_and_ports(cls, brokers: list[str]) -> list[str]:
        for broker in brokers:
            match = re.fullmatch(r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?", broker)
            if not match or not 0 < int(match[1] or 9092) < 65536:
                raise ValueError("expected host:port, such as kafka-0:9092, with no scheme")
        return brokers
