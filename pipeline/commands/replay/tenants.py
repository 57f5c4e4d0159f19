"""Notices when the Kafka records of several tenants end up in one output."""

import re
from collections.abc import Iterator

from pipeline.commands.replay.inputs.pieces import Job, Piece
from pipeline.config.kafka import KafkaExporterConfig
from pipeline.config.root import Config

_USUAL_NAME = re.compile(r"(?:tenant(?:[-_.]?id)?|org[-_.]?id)$")  # as in X-Scope-OrgID
_MOST_COUNTED, _MOST_SHOWN, _LONGEST_SHOWN = 1000, 5, 64


class Tenants:
    """A tenant's header is one of the exporter's include_metadata_keys, or one that is named like it."""

    def __init__(self, config: Config, *, publishes: bool) -> None:
        self._configured = {name.lower() for name in (config.exporter.include_metadata_keys if config.exporter else ())}
        self._passed_on = self._configured if publishes else set()
        self._passes_all_on = publishes and isinstance(config.exporter, KafkaExporterConfig)
        # An input and its base may be two tenants on purpose, so each is counted apart.
        self._seen: dict[bool, set[frozenset[tuple[str, bytes]]]] = {False: set(), True: set()}

    def note(self, job: Job) -> None:
        for piece in () if self._passes_all_on else job:
            if isinstance(piece, Piece) and piece.origin and len(seen := self._seen[piece.is_base]) < _MOST_COUNTED:
                headers = ((name.lower(), value or b"") for name, value in piece.headers)
                seen.add(frozenset(header for header in headers if self._is_lost(header[0])))

    def warnings(self) -> Iterator[str]:
        for is_base, tenants in self._seen.items():
            if len(tenants) > 1:
                count = f"{len(tenants):,}{' or more' * (len(tenants) == _MOST_COUNTED)}"
                shown = sorted({_describe(tenant) for tenant in tenants})
                listed = "; ".join(shown[:_MOST_SHOWN] + ["..."] * (len(shown) > _MOST_SHOWN))
                yield (
                    f"warning: the records of {count} tenants were merged{' in the base' * is_base} ({listed}). "
                    "Choose one with --header NAME=VALUE."
                )

    def _is_lost(self, name: str) -> bool:
        return name not in self._passed_on and (name in self._configured or bool(_USUAL_NAME.search(name)))


def _describe(tenant: frozenset[tuple[str, bytes]]) -> str:
    """A header with another name may hold a credential, so its value is not shown."""
    parts = (
        f"{name}={value[:_LONGEST_SHOWN].decode(errors='replace')}" if _USUAL_NAME.search(name) else name
        for name, value in sorted(tenant)
    )
    return ", ".join(parts) or "no such header"
