"""Cuts perf's stream into records, and puts those of the kernel in order of time."""

from operator import itemgetter

from stages.errors import MalformedBatch
from stages.wire.reader import Reader

# The bits of `sample_type` in linux/perf_event.h, and the order in which their words lie in a record.
IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID = (1 << bit for bit in range(10))
STACK_USER, IDENTIFIER = 1 << 13, 1 << 16
_IN_SAMPLE = IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD
_AFTER_OTHER_RECORDS = TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER
_HEADER_BYTES, _SAMPLE, _FIRST_TYPE_OF_PERF = 8, 9, 64
_NO_TIME = 2**64 - 1
_MOST_QUEUED_BYTES, _BYTES_FOR_AN_ENTRY = 128 << 20, 160


class Layout:
    """Where the words of one event's records lie. An offset of 0 means that there is no such word."""

    def __init__(self, sample_type: int, read_format: int, has_trailer: bool) -> None:
        present = [bit for bit in _IN_SAMPLE if sample_type & bit]
        offsets = {bit: _HEADER_BYTES + 8 * position for position, bit in enumerate(present)}
        self.ip_at, self.tid_at = offsets.get(IP, 0), offsets.get(TID, 0)
        self.time_at, self.period_at = offsets.get(TIME, 0), offsets.get(PERIOD, 0)
        self.id_at, self.rest_at = offsets.get(IDENTIFIER) or offsets.get(ID, 0), _HEADER_BYTES + 8 * len(present)
        present = [bit for bit in reversed(_AFTER_OTHER_RECORDS) if has_trailer and sample_type & bit]
        offsets = {bit: 8 * position for position, bit in enumerate(present, 1)}
        self.time_from_end, self.id_from_end = offsets.get(TIME, 0), offsets.get(IDENTIFIER) or offsets.get(ID, 0)
        self.has_counters, self.has_chain = bool(sample_type & READ), bool(sample_type & CALLCHAIN)
        self.read_format = read_format
        self.number = 0  # the event's position in the file
        self.default_period = 1
        self.is_counted = False  # each of its samples weighs 1, because its period is steady


Entry = tuple[int, bytes, Layout | None]  # a time and a record, with its event if it is a sample


class Queue:
    """Each CPU has its own buffer, and perf empties them in rounds. No record is older than the round before last."""

    def __init__(self, events: list[Layout], by_id: dict[int, Layout]) -> None:
        """A pipe adds to both as it goes."""
        self._events, self._by_id = events, by_id
        self._entries: list[Entry] = []
        self._size = self._latest = self._safe_until = 0

    def take(self, data: bytes, start: int) -> int:
        """Takes the kernel's records from `start` on. Returns where one of perf's own, or a part of one, begins."""
        reader = Reader(data)
        while start + _HEADER_BYTES <= reader.end:
            header = word_at(reader, start)
            size = header >> 48
            if size < _HEADER_BYTES:
                raise MalformedBatch("a record has no length")
            if header & 0xFFFF_FFFF >= _FIRST_TYPE_OF_PERF or start + size > reader.end:
                break
            self._add(reader.between(start, start + size).head(size), header & 0xFFFF_FFFF == _SAMPLE)
            start += size
        return start

    def is_full(self) -> bool:
        """Only a file without rounds fills it."""
        return self._size > _MOST_QUEUED_BYTES

    def end_round(self) -> list[Entry]:
        """The records that no later one can precede."""
        self._entries.sort(key=itemgetter(0))
        count, least = 0, len(self._entries) // 2 if self.is_full() else 0
        for time, record, _ in self._entries:
            if time > self._safe_until and count >= least:
                break
            count += 1
            self._size -= len(record) + _BYTES_FOR_AN_ENTRY
        due, self._safe_until = self._entries[:count], self._latest
        del self._entries[:count]
        return due

    def rest(self) -> list[Entry]:
        self._safe_until = self._latest
        return self.end_round()

    def _add(self, data: bytes, is_sample: bool) -> None:
        if not self._events:
            raise MalformedBatch("a record comes before any event")
        record = Reader(data)
        event = self._event_of(record, is_sample)
        time = word_at(record, event.time_at) if is_sample and event.time_at else 0
        if not is_sample and 0 < event.time_from_end < record.end:
            time = word_at(record, record.end - event.time_from_end)
        time = 0 if time == _NO_TIME else time
        self._entries.append((time, data, event if is_sample else None))
        self._size += record.end + _BYTES_FOR_AN_ENTRY
        self._latest = max(self._latest, time)

    def _event_of(self, record: Reader, is_sample: bool) -> Layout:
        """perf puts the id at one place in the records of all events. Those that it made up itself have id 0."""
        first = self._events[0]
        at = first.id_at if is_sample else record.end - min(first.id_from_end or record.end, record.end)
        if len(self._events) == 1 or not at:
            return first
        number = word_at(record, at)
        if (event := self._by_id.get(number)) is None and is_sample and number:
            raise MalformedBatch("a sample belongs to no event")
        return event or first


def word_at(reader: Reader, at: int) -> int:
    """For a reader of a whole string of bytes. It then stands after that word."""
    reader.at = 0
    reader.skip(at)
    return reader.fixed(8)
