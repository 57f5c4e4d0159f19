"""From stored bytes to batches, without symbols."""

import gzip
import itertools
import json
import random
import tracemalloc

import pytest
import zstandard
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from pipeline.commands.replay.inputs import framing, unpacking
from pipeline.commands.replay.inputs.files import oldest_first
from pipeline.commands.replay.inputs.pieces import Damage
from stages.formats.otlp_json import to_json
from stages.wire.reader import FIXED64, LEN
from tests.support.meaning import SAMPLES, edit, encode_field, framed, older_batch, rich_batch

BATCHES = [rich_batch(processes, 2).bytes() for processes in (1, 2, 3)]
LINES = [to_json(message) for message in BATCHES]
DOCUMENTS = [json.loads(line) for line in LINES]
PRETTY = "\n".join(json.dumps(document, indent=2, ensure_ascii=False) for document in DOCUMENTS)
zstd = zstandard.ZstdCompressor(write_checksum=True, write_content_size=False).compress


def read(data, chunk=1 << 20):
    """The batches, and the complaints."""
    chunks = (data[at : at + chunk] for at in range(0, len(data), chunk))
    cut = framing.cut("file", chunks)
    pieces = [each for piece in cut for each in ([piece] if isinstance(piece, Damage) else unpacking.unpack(piece))]
    return [p.data for p in pieces if not isinstance(p, Damage)], [str(p) for p in pieces if isinstance(p, Damage)]


FORMS = {
    "proto": framed(BATCHES),
    "proto, zstd records": framed(map(zstd, BATCHES)),
    "json": b"\n".join(LINES) + b"\n",
    "json, zstd records": framed(map(zstd, LINES)),
    "json records": framed(LINES),
    "byte-order marks, CRLF and blank lines": b"".join(b"\xef\xbb\xbf" + line + b"\r\n\r\n" for line in LINES),
    "leading blank lines": b"\n" * 5000 + b"\n".join(LINES),
    "no line ends": b"".join(LINES),
    "pretty": f"\n{PRETTY}".encode(),
    "pretty without indentation": "\n".join(json.dumps(document, indent=0) for document in DOCUMENTS).encode(),
    "an array": json.dumps(DOCUMENTS, indent=1).encode(),
    "an unknown key first": "\n".join(json.dumps({"a": {"b": "}\n{"}} | each) for each in DOCUMENTS).encode(),
}
WRAPPINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "gzip members and padding": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]) + bytes(512),
    "zstd frames": lambda data: b"\x50\x2a\x4d\x18\x01\0\0\0x" + zstd(data[:99]) + zstd(data[99:]),
    "both": lambda data: gzip.compress(zstd(data)),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_batches(form):
    for name, wrap in WRAPPINGS.items():
        for chunk in (7, 1 << 20):
            assert read(wrap(FORMS[form]), chunk) == (BATCHES, []), name


@pytest.mark.parametrize("size", [9, 10, 13, 32, 34, 91, 123])
def test_a_bare_message_that_begins_like_text_is_protobuf(size):
    message = ProfilesData(resource_profiles=[{"schema_url": "x" * (size - 2)}]).SerializeToString() + BATCHES[0]
    assert message[:2] == bytes([10, size])
    assert read(message) == ([message], [])


def test_a_length_that_looks_like_a_byte_order_mark_is_a_length():
    message = BATCHES[0] + encode_field(1, LEN, encode_field(3, LEN, b"x" * (0xFEFF - len(BATCHES[0]) - 8)))
    assert framed([message]).startswith("".encode("utf-32")[::-1])
    assert read(framed([message])) == ([message], [])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_json_in_another_encoding_is_told_to_be_utf_8(encoding):
    for text in (PRETTY, LINES[0].decode()):
        batches, [complaint] = read(text.encode(encoding))
        assert (batches, "UTF-8" in complaint) == ([], True)


def test_fields_of_a_later_revision_pass():
    message = encode_field(3, LEN, b"new") + BATCHES[0] + encode_field(99, FIXED64, bytes(8))
    assert read(message) == ([message], [])
    assert read(framed([message] * 2)) == ([message] * 2, [])


def test_older_revisions_and_empty_input_pass():
    assert read(older_batch()) == ([older_batch()], [])
    assert read(framed([b"", BATCHES[0], b""])) == ([b"", BATCHES[0], b""], [])
    assert read(b"") == read(b"\xef\xbb\xbf\r\n") == ([], [])


@pytest.mark.parametrize("pack", [bytes, zstd], ids=["plain", "zstd"])
def test_a_record_cut_anywhere_costs_only_itself(pack):
    first, second, third = (framed([pack(message)]) for message in BATCHES)
    for kept in [*range(1, 12), *range(12, len(second), 37), len(second) - 1]:
        for rest in ([], [third]):  # the Collector may have been restarted, with `append: true`
            batches, [complaint] = read(b"".join([first, second[:kept], *rest]))
            assert batches == [BATCHES[0], BATCHES[2]][: 1 + len(rest)], kept
            assert complaint.startswith(f"file, record 2 at byte {len(first)}: ")


@pytest.mark.parametrize("damaged", [0, 1, 2])
@pytest.mark.parametrize("length", [0, 5, 3000, 1 << 20, 0xFFFF_FFFF])
def test_a_damaged_length_costs_only_its_record(damaged, length):
    records = [framed([message]) for message in BATCHES]
    records[damaged] = length.to_bytes(4) + BATCHES[damaged]
    batches, complaints = read(b"".join(records))
    assert batches == BATCHES[:damaged] + BATCHES[damaged + 1 :]
    assert f"record {damaged + 1} " in complaints[0]


def test_damage_inside_samples_is_found_though_naming_never_reads_them():
    damaged = edit(BATCHES[1], SAMPLES, lambda sample: sample[:-1])
    batches, [complaint] = read(framed([BATCHES[0], damaged, BATCHES[2]]))
    assert batches == BATCHES[::2]
    assert "record 2" in complaint


def test_zeros_left_by_a_crash_are_one_complaint():
    batches, complaints = read(framed(BATCHES[:2]) + bytes(100_000) + framed(BATCHES[2:]))
    assert (batches, len(complaints)) == (BATCHES, 1)


@pytest.mark.parametrize("bad", [LINES[1][:200], LINES[1][:-1], LINES[1][200:], b"\x00\x01 rubbish", b"42"], ids=len)
@pytest.mark.parametrize("line", [1, 2, 3])
def test_a_bad_line_costs_only_itself(bad, line):
    lines = [LINES[0], LINES[2]]
    lines.insert(line - 1, bad)
    batches, [complaint] = read(b"\n".join(lines))
    assert batches == BATCHES[::2]
    assert complaint.startswith(f"file, line {line}: ")


def test_a_cut_line_does_not_swallow_the_one_appended_to_it():
    assert read(LINES[0][:200] + LINES[1]) == ([BATCHES[1]], ["file, line 1: its JSON is cut off"])


@pytest.mark.parametrize(("compress", "name"), [(gzip.compress, "gzip"), (zstd, "zstd")])
def test_damaged_compression_is_reported_and_the_next_frame_read(compress, name):
    first, second, third = (compress(framed([message])) for message in BATCHES)
    assert read(first + second[:8]) == (BATCHES[:1], [f"file, byte {len(first)}: its {name} data is cut off"])
    damaged = second[:40] + bytes(30) + second[70:]
    assert read(first + damaged + third) == (BATCHES[::2], [f"file, byte {len(first)}: its {name} data is damaged"])


SIGNALS = {
    "traces": TracesData(
        resource_spans=[{"scope_spans": [{"spans": [{"trace_id": b"t" * 16, "span_id": b"s" * 8, "name": "GET"}]}]}]
    ),
    "logs": LogsData(resource_logs=[{"scope_logs": [{"log_records": [{"body": {"string_value": "hello"}}]}]}]),
    "metrics": MetricsData(resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "up", "gauge": {}}]}]}]),
}


@pytest.mark.parametrize("signal", SIGNALS)
def test_another_signal_is_named(signal):
    message = SIGNALS[signal].SerializeToString()
    assert read(message) == ([], [f"file: it holds OTLP {signal}, not profiles"])
    batches, [complaint] = read(framed([message, BATCHES[0]]))
    assert batches == BATCHES[:1]
    assert f"OTLP {signal}" in complaint


def test_joined_bare_messages_are_refused_since_they_would_get_wrong_names():
    batches, [complaint] = read(BATCHES[0] + BATCHES[1])
    assert batches == []
    assert "several messages" in complaint


@pytest.mark.parametrize(
    "data",
    [BATCHES[2][:-9], b"# Notes\nabout profiles\n", random.Random(1).randbytes(300_000)],
    ids=["cut", "text", "noise"],
)
def test_what_is_no_profile_is_one_complaint(data):
    batches, [complaint] = read(data)
    assert batches == []
    assert "not OTLP profiles or pprof" in complaint


def test_any_damage_is_survived():
    chance = random.Random(7)
    for form, wrap in itertools.product(FORMS.values(), [bytes, gzip.compress, zstd]):
        data = bytearray(wrap(form))
        at = chance.randrange(len(data) if chance.random() < 0.7 else 12)
        data[at : at + chance.randrange(20)] = chance.randbytes(chance.randrange(20))
        assert any(read(bytes(data)))


def test_a_record_over_the_limit_is_refused_and_the_rest_read(monkeypatch):
    for module in (framing, unpacking):
        monkeypatch.setattr(module, "MOST_RECORD_BYTES", 2 << 20)
    huge = encode_field(1, LEN, encode_field(3, LEN, b"x" * (7 << 20)))
    for data in (framed([zstd(huge), BATCHES[0]]), b'{"dictionary": "%b"}\n%b' % (b"x" * (7 << 20), LINES[0])):
        batches, [complaint] = read(data)
        assert batches == BATCHES[:1]
        assert "limit for one record" in complaint


LARGE = b'{"dictionary": {"stringTable": ["%b"]}}\n' % (b"x" * 250_000)


@pytest.mark.parametrize("unit", [framed([LARGE]), LARGE, zstd(LARGE)], ids=["records", "lines", "zstd"])
def test_a_long_input_is_not_held(unit):
    tracemalloc.start()
    try:
        total = sum(len(piece.data) for piece in framing.cut("file", itertools.repeat(unit, 120)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < total / 3


def test_rotated_files_are_read_oldest_first():
    in_order = [
        "data-2026-01-02T15-04-05.000",
        "data",
        "log.json.10.gz",
        "log.json.2",
        "log.json",
        "p-2026-01-02T15-04-05.000.json.gz",
        "p-2026-01-02T15-04-06.000-size.json",
        "p.json",
        "part9",
        "part10",
    ]
    assert sorted(random.Random(1).sample(in_order, len(in_order)), key=oldest_first) == in_order
