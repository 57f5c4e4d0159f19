"""The Kafka headers that we add."""

from dataclasses import replace

from pipeline.delivery.interfaces import Encoding, Headers, Origin, Record

SOURCE_TOPIC, SOURCE_PARTITION, SOURCE_OFFSET = (f"symbolizer.source.{x}" for x in ("topic", "partition", "offset"))
PART, ERROR = "symbolizer.part", "symbolizer.error"
WAITING_SINCE, ENCODING = "symbolizer.waiting_since", "symbolizer.encoding"  # only in the deferred and overflow topics
_OURS = frozenset({SOURCE_TOPIC, SOURCE_PARTITION, SOURCE_OFFSET, PART, ERROR, WAITING_SINCE, ENCODING})
_MOST_DIGITS = 19


def outgoing(record: Record, value: bytes) -> Record:
    """As an exporter gets it, with `value` in protobuf."""
    return Record(value, record.key, outgoing_headers(record), record.origin, tracker=record.tracker)


def outgoing_headers(record: Record) -> Headers:
    """The record's own, and where it came from. What an earlier pass added is about another record, so it goes."""
    headers = [header for header in record.headers if header[0] not in _OURS]
    if record.origin:
        topic, partition, offset = record.origin
        headers += (
            (SOURCE_TOPIC, topic.encode()),
            (SOURCE_PARTITION, b"%d" % partition),
            (SOURCE_OFFSET, b"%d" % offset),
        )
    if record.part:
        headers.append((PART, record.part.encode()))
    return tuple(headers)


def as_part(record: Record, value: bytes, label: str) -> Record:
    """A record of some of its samples, in protobuf."""
    return replace(record, value=value, encoding="otlp_proto", part=":".join(filter(None, (record.part, label))))


def as_dead_letter(record: Record, why: str) -> Record:
    return replace(record, headers=(*outgoing_headers(record), (ERROR, why.encode(errors="replace"))))


def as_waiting(record: Record, since: float) -> Record:
    """The record as the deferred and overflow topics hold it. The time is in Unix milliseconds."""
    ours = (WAITING_SINCE, b"%d" % round(since * 1000)), (ENCODING, record.encoding.encode())
    return replace(record, headers=(*outgoing_headers(record), *ours))


def restored(stored: Record) -> tuple[Record, float]:
    """Undoes `as_waiting`, and gives its time. That is 0 for a record that someone else wrote there."""
    found = dict(stored.headers)
    topic, origin = found.get(SOURCE_TOPIC), None
    partition, offset, since = (_number(found.get(name)) for name in (SOURCE_PARTITION, SOURCE_OFFSET, WAITING_SINCE))
    if topic and partition is not None and offset is not None:
        origin = Origin(topic.decode(errors="replace"), partition, offset)
    encoding: Encoding = "otlp_json" if found.get(ENCODING) == b"otlp_json" else "otlp_proto"
    part = (found.get(PART) or b"").decode(errors="replace")
    return replace(stored, origin=origin, encoding=encoding, has_waited=True, part=part), (since or 0) / 1000


def _number(value: bytes | None) -> int | None:
    return int(value) if value and value.isdigit() and len(value) <= _MOST_DIGITS else None
