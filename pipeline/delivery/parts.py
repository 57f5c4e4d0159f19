"""Making a batch smaller: first in halves or quarters, and for a lone sample by leaving out our names."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

from pipeline.delivery.interfaces import Send, TooLarge
from stages.errors import MalformedBatch, OverLimit
from stages.limits import DEFAULT_LIMITS, Limits
from stages.samples.splitting import split

_FUTILE_SHARE = 0.9


class Splitter:
    """Cuts the parts of one record, and counts that work against the limits."""

    def __init__(self, limits: Limits = DEFAULT_LIMITS) -> None:
        self._limits, self._bytes, self._futile_bytes = limits, 0, 0

    def pieces(self, message: bytes, count: int = 2) -> list[bytes]:
        """Fewer than two if it cannot be split. Raises `TooLarge`."""
        try:
            self._bytes += len(message)
            self._limits.check("max_split_bytes", self._bytes, "fitting it into the output takes halving {} bytes")
            pieces = split(message, count)
            if len(pieces) > 1 and min(map(len, pieces)) > _FUTILE_SHARE * len(message):
                self._futile_bytes += len(message)
                problem = "it is too large for the output, and halving {} bytes of it left the parts no smaller"
                self._limits.check("max_futile_split_bytes", self._futile_bytes, problem)
        except OverLimit as error:
            raise TooLarge(str(error)) from None
        except MalformedBatch:  # in its samples, which naming never reads
            return []
        return pieces


@dataclass(frozen=True)
class Part:
    value: bytes
    unnamed: Callable[[], bytes] | None  # the same samples as they came in; None once that is what `value` holds
    splitter: Splitter = field(default_factory=Splitter)
    prepared: dict[tuple[int, int], Send] = field(default_factory=dict)  # by the number and total in its header

    def smaller(self, times_the_limit: float = 1) -> list["Part"]:
        """Empty when nothing more can be done. Raises `TooLarge` at a limit."""
        if (unnamed := self.unnamed) is None:
            return []
        count = 4 if times_the_limit > 2 else 2  # which spares making halves that cannot both fit
        pieces = self.splitter.pieces(self.value, count)
        if len(pieces) < 2:
            return [Part(unnamed(), None)]
        # Names change no sample, so both forms are cut at the same places.
        twins = cache(lambda: self.splitter.pieces(unnamed(), count))
        return [
            Part(piece, partial(lambda index: twins()[index], index), self.splitter)
            for index, piece in enumerate(pieces)
        ]
