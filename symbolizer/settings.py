"""The pool's limits and periods, with their defaults."""

from dataclasses import dataclass

from symbolizer.reasons import Reason

GIB = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Sizes are bytes and periods are seconds. None is worked out from the machine."""

    max_handles: int = 1024
    max_mapped_bytes: int = 4 * GIB
    cache_max_bytes: int = 10 * GIB
    max_file_bytes: int = 8 * GIB
    max_builds: int | None = None
    build_memory_bytes: int | None = None
    build_timeout: float = 600.0
    retry_missing: float = 300.0
    retry_failed: float = 60.0
    retry_malformed: float = 3600.0
    retry_too_large: float = 86400.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value > 0:
                raise ValueError(f"{name} must be above 0")

    def retry_after(self, reason: Reason) -> float:
        """How long a miss is remembered, unless it is a passing failure."""
        periods = {Reason.MALFORMED: self.retry_malformed, Reason.TOO_LARGE: self.retry_too_large}
        return periods.get(reason, self.retry_missing)
