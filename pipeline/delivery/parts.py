"""Making a batch smaller: first in halves or quarters, and for a lone sample by leaving out our names."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

from pipeline.delivery.interfaces import Send, TooLarge
from stages.errors import MalformedBatch, OverLimit
from stages.limits import DEFAULT_LIMITS, Limits
from stages.samples.splitting import split

_FUTILE_SHARE = 0.9
_MOST_EVEN_PARTS = 64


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


@dataclass(eq=False)
class Part:
    """The `number`th of `total` equal shares of a batch's samples, so those two always tell which samples it has."""

    value: bytes
    unnamed: Callable[[], bytes]  # the same samples as they came in
    splitter: Splitter = field(default_factory=Splitter)
    number: int = 1
    total: int = 1
    has_names: bool = True
    send: Send | None = None  # once the exporter has found that it fits

    @property
    def label(self) -> str:
        return f"{self.number}/{self.total}" if self.total > 1 else ""

    def pieces(self, count: int = 2) -> list["Part"]:
        """Empty if it cannot be split. Raises `TooLarge` at a limit."""
        pieces = self.splitter.pieces(self.value, count) if self.has_names else []
        if len(pieces) < 2:
            return []
        # Names change no sample, so both forms are cut at the same places.
        twins = cache(lambda: split(self.unnamed(), count))
        first, total = (self.number - 1) * len(pieces) + 1, self.total * len(pieces)
        return [
            Part(piece, partial(lambda index: twins()[index], index), self.splitter, first + index, total)
            for index, piece in enumerate(pieces)
        ]

    def smaller(self, times_the_limit: float = 1) -> list["Part"]:
        """Empty when nothing more can be done. Raises `TooLarge` at a limit."""
        if not self.has_names:
            return []
        count = 4 if times_the_limit > 2 else 2  # which spares making halves that cannot both fit
        return self.pieces(count) or [replace(self, value=self.unnamed(), has_names=False, send=None)]


def evened(parts: list[Part]) -> list[Part]:
    """Halves those that are larger shares than the rest, so that a reader gets `1/n` to `n/n`, unless n is large."""
    if (total := max(part.total for part in parts)) > _MOST_EVEN_PARTS:
        return parts
    return [piece for part in parts for piece in (part.pieces() if part.total < total else []) or [part]]
