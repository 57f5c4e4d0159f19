"""How much of a budget of bytes each partition may hold, so that a stalled one cannot stop the others."""

from collections import Counter
from collections.abc import Collection, Hashable

MOST_WAITING_RECORDS = 10_000


class Budget:
    """Half of it is reserved for the partitions in equal shares. The other half goes to whichever needs it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._partitions = max_bytes, 1
        self.held: Counter[Hashable] = Counter()  # with each record at its named size, once it has one
        self.waiting: Counter[Hashable] = Counter()  # records that hold no bytes, and will be read again
        self.received = 0  # with each record at the size that it came with
        self._borrowed = 0

    def share_among(self, partitions: Collection[Hashable]) -> None:
        self._partitions = max(len(partitions), 1)
        self._borrowed = sum(max(held - self._share, 0) for held in self.held.values())

    @property
    def is_spent(self) -> bool:
        """One record may be far larger than a share, so the shares alone do not bound the total."""
        return self.received >= self._max_bytes

    def add(self, partition: Hashable, size: int, received: int) -> None:
        """Negative sizes give bytes back."""
        before = self.held[partition]
        self.held[partition] += size
        self._borrowed += max(before + size - self._share, 0) - max(before - self._share, 0)
        self.received += received

    def has_bytes_for(self, partition: Hashable) -> bool:
        return not self.is_spent and (self.held[partition] < self._share or self._borrowed < self._max_bytes // 2)

    def is_crowded(self, partition: Hashable) -> bool:
        """Whether it may have no more waiting records."""
        has_its_share = self.waiting[partition] * self._partitions >= MOST_WAITING_RECORDS
        return has_its_share and self.waiting.total() >= MOST_WAITING_RECORDS

    def has_ample_room_for(self, partition: Hashable, held_when_full: int) -> bool:
        is_relieved = self.held[partition] <= held_when_full // 2 and self.received <= self._max_bytes * 3 // 4
        return is_relieved and self.waiting[partition] * self._partitions <= MOST_WAITING_RECORDS // 2

    @property
    def _share(self) -> int:
        return max(self._max_bytes // 2 // self._partitions, 1)
