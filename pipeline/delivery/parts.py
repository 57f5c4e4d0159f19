"""Making a batch smaller: first by halves, and for a lone sample by leaving out our names."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from stages.errors import MalformedBatch
from stages.full import split


@dataclass(frozen=True)
class Part:
    value: bytes
    unnamed: Callable[[], bytes] | None  # the same samples as they came in; None once that is what `value` holds

    def smaller(self) -> list["Part"]:
        """Empty when nothing more can be done. Slow: call it in a thread."""
        if (unnamed := self.unnamed) is None:
            return []
        try:
            halves = split(self.value)
        except MalformedBatch:  # in its samples, which naming never reads
            halves = []
        if len(halves) < 2:
            return [Part(unnamed(), None)]
        # Names change no sample, so both forms are cut at the same places.
        twins = cache(lambda: split(unnamed()))
        return [Part(half, partial(lambda index: twins()[index], index)) for index, half in enumerate(halves)]
