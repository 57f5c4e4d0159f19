"""How long to wait between tries."""

import random
from collections.abc import Iterator


def backoff(first: float, longest: float, multiplier: float = 2.0, jitter: float = 0.0) -> Iterator[float]:
    """Growing pauses, for ever. Each strays by up to `jitter` of itself, so that replicas do not return in step."""
    pause = min(first, longest)
    while True:
        yield pause * (1 + jitter * random.uniform(-1, 1))
        pause = min(pause * multiplier, longest)
