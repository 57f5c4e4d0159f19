"""The `telemetry` section."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from pipeline.config.base import Section


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class LogsConfig(Section):
    level: Annotated[Literal["debug", "info", "warn", "error"], BeforeValidator(_lower)] = "info"
    """The least severe messages that are written."""
    encoding: Literal["console", "json"] = "console"
    """Plain text, or one JSON object a line."""


class TelemetryConfig(Section):
    endpoint: str = "127.0.0.1:8888"
    """Where /metrics, /healthz, /readyz and /executables are served, as host:port. Empty turns them off."""
    logs: LogsConfig = Field(default_factory=LogsConfig)
    """What is written to standard error, and how."""

    @field_validator("endpoint")
    @classmethod
    def _is_host_and_port(cls, endpoint: str) -> str:
        _, colon, port = endpoint.rpartition(":")
        if endpoint and not (colon and port.isdecimal() and int(port) < 65536 and "/" not in endpoint):
            raise ValueError("expected host:port, such as 127.0.0.1:8888")
        return endpoint
