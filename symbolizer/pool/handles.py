"""Open indexes, counted by reference. Only an idle one is ever closed."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping

from symbolizer.executables import ExecutableId
from symbolizer.index.reader import Index
from symbolizer.reasons import Reason

Leased = Mapping[ExecutableId, Index | Reason]  # what a lease gives; the stages import this, so no asyncio here


class Handle:
    __slots__ = ("index", "key", "leases")

    def __init__(self, key: str, index: Index) -> None:
        self.key, self.index, self.leases = key, index, 1


class OpenIndexes:
    def __init__(self, max_handles: int, max_mapped_bytes: int) -> None:
        self.max_handles, self.max_mapped_bytes = max_handles, max_mapped_bytes
        self.mapped_bytes = 0
        self.open: dict[str, Handle] = {}
        self.idle: OrderedDict[str, Handle] = OrderedDict()  # the longest idle first

    def take(self, key: str) -> Handle | None:
        """A lease on the handle, if it is open."""
        handle = self.open.get(key)
        if handle is not None:
            if not handle.leases:
                del self.idle[key]
            handle.leases += 1
        return handle

    def add(self, key: str, index: Index) -> Handle:
        """Takes over an index that is not open here yet, and gives the first lease on it."""
        handle = self.open[key] = Handle(key, index)
        self.mapped_bytes += index.size
        self._evict()
        return handle

    def release(self, handles: Iterable[Handle]) -> None:
        for handle in handles:
            handle.leases -= 1
            if not handle.leases:
                self.idle[handle.key] = handle
        self._evict()

    def close(self) -> None:
        """Closes the idle handles now, and each of the others when its last lease ends."""
        self.max_handles = 0
        self._evict()

    def _evict(self) -> None:
        while self.idle and (len(self.open) > self.max_handles or self.mapped_bytes > self.max_mapped_bytes):
            key, handle = self.idle.popitem(last=False)
            del self.open[key]
            self.mapped_bytes -= handle.index.size
            handle.index.close()


def named_or_reason(answer: Index | Reason) -> Index | Reason:
    """An index without any name counts as none."""
    return Reason.NOT_FOUND if isinstance(answer, Index) and not answer.image.quality else answer
