"""Setting aside what cannot be delivered."""

import logging

from pipeline.delivery.headers import as_dead_letter
from pipeline.delivery.interfaces import Exporter, Record, Refused
from pipeline.telemetry.metrics import DELIVERED_RECORDS
from pipeline.terminal import Failure

log = logging.getLogger(__name__)

_LONGEST_REASON = 1000  # a backend's message may be a whole page


class DeadLetters:
    def __init__(self, exporter: Exporter, max_consecutive: int) -> None:
        self._exporter, self._max_consecutive = exporter, max_consecutive
        self._run = 0

    def end_run(self) -> None:
        self._run = 0

    async def write(self, record: Record, why: str, *, suspect: bool) -> None:
        """`suspect` says that a long run of such letters would mean a bad deploy, which raises `Failure`."""
        why = why[:_LONGEST_REASON]
        self._run += suspect
        if suspect and 0 < self._max_consecutive < self._run:
            raise Failure(
                f"stopping after {self._max_consecutive} dead letters in a row (dead_letter.max_consecutive), "
                f"which suggests a bad deploy; the next would be because {why}"
            )
        record.tracker.is_leaving = True
        try:
            await self._exporter.send(as_dead_letter(record, why))
        except Refused as refusal:
            raise type(refusal)(f"{why}, and it cannot be a dead letter either: {refusal}") from None
        DELIVERED_RECORDS.labels("dead_letter").inc()
        log.warning("A record went to the dead-letter topic: %s", why)
