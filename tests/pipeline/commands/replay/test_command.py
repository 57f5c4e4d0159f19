"""The command as people run it, on the demo capture."""

import gzip
import json
import os
import pty
import re
import signal
import subprocess
from datetime import UTC, datetime

import psutil
import pytest
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from examples.demo_capture import PROFILES, batches
from examples.kafka_cluster import eventually
from pipeline.commands.replay.options import parse_bound, parse_time
from pipeline.commands.replay.output import open_output, refuse_to_overwrite
from pipeline.terminal import UsageError
from stages.formats.pprof_reader import from_pprof
from tests.support.batches import Builder, frames_of, nest
from tests.support.meaning import edit, framed, in_revision, older_batch, profiles_of, typed
from tests.support.tools import COMMAND, cli


def resources_of(message):
    found = []
    edit(message, (1,), lambda resource: found.append(resource) or resource)
    return found


def timestamps(messages, process=None):
    return [
        time
        for data in map(ProfilesData.FromString, messages)
        for resource, profile in profiles_of(data)
        if not process
        or process in [data.dictionary.string_table[a.value.string_value_strindex] for a in resource.attributes]
        for sample in profile.samples
        for time in sample.timestamps_unix_nano
    ]


def test_each_revision_keeps_its_resources_and_samples_byte_for_byte(replay, tmp_path, demo_batches):
    messages = [*(in_revision(demo_batches[-1], revision) for revision in ("1.8", "1.9", "1.10")), older_batch()]
    for number, message in enumerate(messages):
        (tmp_path / str(number)).write_bytes(message)
    said = replay(*range(len(messages)), "--output", "out").stderr
    written = batches(tmp_path / "out")
    assert list(map(resources_of, written)) == list(map(resources_of, messages))
    assert [b"main.Cart.bestTotal" in message for message in written] == [True, True, True, False]
    assert written[-1] == older_batch()
    assert "unsupported_revision" in said


def test_standard_input_to_standard_output_with_the_table_on_standard_error(replay, named):
    result = replay("-", "--output", "-", input=gzip.compress(PROFILES.read_bytes()), text=False)
    assert result.stdout == framed(named)
    rows = {line.split()[0]: line for line in reversed(result.stderr.decode().splitlines()) if line}
    assert "lines and inlines" in rows["router"]
    assert "not_found" in rows["libc.so.6"]
    assert b"\x1b" not in result.stderr


@pytest.mark.parametrize("workers", [1, 3])
def test_damage_is_reported_and_the_rest_is_written_in_order(replay, tmp_path, demo_batches, named, workers):
    (tmp_path / "in").mkdir()
    long = PROFILES.read_bytes() * 20  # several jobs
    (tmp_path / "in/p-2026-01-02T15-04-05.000-size.json").write_bytes(long + framed(demo_batches[:1])[:-9])
    (tmp_path / "in/p.json").write_bytes(framed(demo_batches[::-1]))
    (tmp_path / "in/.DS_Store").write_bytes(b"hidden")
    said = replay("in", "--output", "out", "--workers", workers, status=1).stderr
    assert batches(tmp_path / "out") == named * 20 + named[::-1]
    assert f"in/p-2026-01-02T15-04-05.000-size.json, record 161 at byte {len(long)}: it is cut off" in said
    assert "1 part of the input" in said
    assert re.search(f"^Total +{21 * len(timestamps(demo_batches)):,} ", said, re.MULTILINE)


def test_workers_merge_every_sample(replay, tmp_path, demo_batches):
    (tmp_path / "in").write_bytes(PROFILES.read_bytes() * 9)
    lines = replay("in", "--format", "folded", "--output", "-", "--workers", 2).stdout.splitlines()
    assert sum(int(line.rpartition(" ")[2]) for line in lines) == 9 * len(timestamps(demo_batches))
    assert any(line.startswith("checkout;") and ";main.checkout;main.Cart.bestTotal " in line for line in lines)


def test_filters(replay, tmp_path, demo_batches):
    times = sorted(timestamps(demo_batches, "router"))
    since, until = (times[len(times) * third // 3] // 10**9 for third in (1, 2))
    flags = ["--since", datetime.fromtimestamp(since, UTC), "--until", datetime.fromtimestamp(until, UTC)]
    said = replay(PROFILES, "--executable", "rout*", *flags, "--output", "out").stderr
    assert sorted(timestamps(batches(tmp_path / "out"))) == [time for time in times if since <= time // 10**9 < until]
    assert "thumbnailer" not in said  # its symbols were never asked for


@pytest.mark.parametrize("output", ["out", "out.html", "out.pprof"])
def test_a_run_without_samples_fails_and_leaves_the_earlier_output(replay, tmp_path, output):
    (tmp_path / output).write_text("earlier")
    (tmp_path / "empty").touch()
    (tmp_path / "hollow").write_bytes(framed([b""]))
    assert "the input has no samples" in replay("empty", "hollow", "--output", output, status=1).stderr
    assert "passed the filters" in replay(PROFILES, "--service", "none", "--output", output, status=1).stderr
    assert (tmp_path / output).read_text() == "earlier"


@pytest.mark.parametrize(
    ("name", "flags", "start"),
    [
        ("a.HTML", [], b"<!"),
        ("a.pprof", [], b"\x1f\x8b"),
        ("a.folded", [], b"f 3"),
        ("a.json", [], b"{"),
        ("a.html", ["--format", "otlp"], b"\0"),
    ],
)
def test_the_suffix_chooses_the_format(replay, tmp_path, name, flags, start):
    (tmp_path / "in").write_bytes(typed("samples", values=[3]))
    replay("in", "--output", name, *flags)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_file_that_is_named_twice_counts_once(replay, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a", "equal"):
        (tmp_path / "in" / name).write_bytes(typed("samples", values=[3]))
    (tmp_path / "link").symlink_to("in/a")
    assert replay("in/a", "in", "link", "./in/a", "--format", "folded", "--output", "-").stdout == "f 6\n"


def test_the_report_counts_the_samples_that_the_folded_stacks_show(replay, tmp_path):
    said = replay(PROFILES, "--output", "out.folded", "--report", "report.json", "--workers", 2).stderr
    report = json.loads((tmp_path / "report.json").read_text())
    stacks = [line.rsplit(" ", 1) for line in (tmp_path / "out.folded").read_text().splitlines()]
    assert report["samples"] == sum(int(weight) for _, weight in stacks)
    rows = {row["file_name"]: row for row in report["executables"]}
    for name, row in rows.items():
        frames = [(stack.split(";"), int(weight)) for stack, weight in stacks]
        assert row["unnamed_samples"] == sum(weight for stack, weight in frames if f"[{name}]" in stack), name
        assert row["unnamed_leaf_samples"] == sum(weight for stack, weight in frames if f"[{name}]" == stack[-1])
    assert (rows["libc.so.6"]["reason"], rows["vmlinux"]["samples"] > 0) == ("not_found", True)
    assert f"{rows['libc.so.6']['unnamed_samples'] / report['samples']:.1%}" in said


def test_names_may_be_short(replay):
    full, short = (
        replay(PROFILES, "--names", style, "--executable", "thumbnailer", "--format", "folded", "--output", "-").stdout
        for style in ("full", "short")
    )
    assert ";imaging::Image<unsigned char>::~Image();" in full and ";imaging::Image::~Image;" in short


def test_folded_stacks_hold_one_sample_type_and_name_the_others(replay, tmp_path):
    (tmp_path / "in").write_bytes(framed([typed("off_cpu", values=[500]), typed("samples", values=[3])]))
    result = replay("in", "--format", "folded", "--output", "-")
    assert (result.stdout, "--sample-type: off_cpu" in result.stderr) == ("f 3\n", True)
    assert replay("in", "--format", "folded", "--sample-type", "off_cpu", "--output", "-").stdout == "f 500\n"


def test_a_pprof_written_without_symbols_is_named_later(replay, tmp_path):
    early = cli("replay", PROFILES, "--cache-dir", "empty", "--format", "pprof", "--output", "early", cwd=tmp_path)
    assert early.returncode == 0, early.stderr

    def frames(source):
        written = replay(source, "--format", "pprof", "--output", "-", text=False).stdout
        return sorted(frames_of(from_pprof(gzip.decompress(written))))

    assert frames("early") == frames(PROFILES)


def test_the_flame_graph_is_told_why_frames_are_unnamed(replay):
    page = replay(PROFILES, "--format", "html", "--output", "-").stdout
    assert '"main.Cart.bestTotal"' in page and '"[libc.so.6]"' in page and '"not_found"' in page


def test_a_forgotten_symbol_source_is_pointed_out(tmp_path):
    result = cli("replay", PROFILES, "--cache-dir", tmp_path, "--output", tmp_path / "out")
    assert (result.returncode, "No symbol source was given" in result.stderr) == (0, True)


def test_nothing_readable_leaves_the_earlier_output(replay, tmp_path):
    (tmp_path / "traces").write_text('{"resourceSpans": []}\n')
    (tmp_path / "out").write_text("earlier")
    assert "traces, line 1: it holds OTLP traces" in replay("traces", "--output", "out", status=1).stderr
    assert (tmp_path / "out").read_text() == "earlier"


@pytest.fixture
def started(symbol_flags, tmp_path):
    """A replay that has written part of its output, and waits for more input."""
    (tmp_path / "out").write_text("earlier")
    command = [*COMMAND, "replay", "-", *symbol_flags, "--output", "out", "--workers", "2"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(PROFILES.read_bytes() * 40)
        yield process, psutil.Process(process.pid).children()
        process.kill()


def assert_nothing_is_left(workers, tmp_path):
    def has_ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(workers) == 2
    eventually(lambda: all(map(has_ended, workers)), "the workers to end")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "earlier"}


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 1), (signal.SIGKILL, -9)])
def test_an_interrupted_run_leaves_no_output_and_no_worker(started, tmp_path, how, status):
    process, workers = started
    process.send_signal(how)
    assert process.wait(120) == status
    assert_nothing_is_left(workers, tmp_path)
    assert b"Traceback" not in process.stderr.read()


def test_a_killed_worker_fails_the_run(started, tmp_path):
    process, workers = started
    workers[0].kill()
    _, said = process.communicate(timeout=120)
    assert (process.returncode, said.splitlines()[-1][:38]) == (1, b"error: a worker process ended unexpect")
    assert b"Traceback" not in said
    assert_nothing_is_left(workers, tmp_path)


def test_a_full_disk_is_one_sentence(replay):
    said = replay(PROFILES, "--output", "/dev/full", status=1).stderr
    assert said.endswith("error: cannot write /dev/full: No space left on device\n")


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_an_output_is_replaced_whole_through_its_link_and_keeps_its_mode(tmp_path, monkeypatch, has_unnamed_files):
    if not has_unnamed_files:
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # as a kernel without it reads the flag
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("earlier")
    real.chmod(0o600)
    link.symlink_to(real)
    with pytest.raises(KeyError), open_output(str(link)):
        raise KeyError
    with open_output(str(link)) as write:
        write(b"x" * 100_000)
        assert real.read_text() == "earlier"
    assert (real.stat().st_size, real.stat().st_mode & 0o777, link.is_symlink()) == (100_000, 0o600, True)
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_an_input_is_never_overwritten(replay, tmp_path):
    stored = tmp_path / "in" / "p"
    stored.parent.mkdir()
    stored.write_bytes(PROFILES.read_bytes())
    assert "would overwrite the input in/p" in replay("in", "--output", stored, status=2).stderr
    with stored.open() as redirected:
        replay("-", "--output", stored, stdin=redirected, status=2)
    assert stored.read_bytes() == PROFILES.read_bytes()
    for make_link in (os.link, os.symlink):
        make_link(stored, tmp_path / make_link.__name__)
        with pytest.raises(UsageError):
            refuse_to_overwrite(str(tmp_path / make_link.__name__), [str(stored)])


@pytest.mark.parametrize(("flag", "pack"), [("--output", bytes), ("--output", gzip.compress), ("--report", bytes)])
def test_a_symbol_file_is_never_overwritten(replay, tmp_path, flag, pack):
    (tmp_path / "app").write_bytes(content := pack(b"\x7fELF and the rest"))
    assert "app is a program or a symbol file" in replay(PROFILES, "--output", "out", flag, "app", status=2).stderr
    assert (tmp_path / "app").read_bytes() == content


def test_a_terminal_shows_progress(symbol_flags, tmp_path):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "replay", PROFILES, *symbol_flags, "--output", tmp_path / "out"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # how a terminal ends
            while True:
                shown += terminal.read(65536)
    assert process.returncode == 0
    assert b"254.1/254.1 kB" in shown


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("in", 2, "either --output FILE, or --publish"),
        ("in --publish --output out", 2, "either --output FILE, or --publish"),
        ("in --publish", 2, "needs --config"),
        ("in --output out --from 5", 2, "for a kafka:// input"),
        ("in --output out --header a=secret", 2, "for a kafka:// input"),
        ("in --output out --attribute secret", 2, "--attribute takes a name, then ="),
        ("in --output out --base in", 2, "--format html, folded or pprof"),
        ("in --output out --report ./out", 2, "--report needs a file of its own"),
        ("in --output out --report in", 2, "would overwrite the input in"),
        ("in --output out --no-normalize", 2, "needs --base"),
        ("in --output out --base in --format html --binary in", 2, "wrong names"),
        ("- --output out --base - --format html", 2, "only once"),
        ("/dev/null --output in --base in --format html", 2, "would overwrite the input in"),
        ("in --output out --binary missing", 2, "--binary missing: no such file"),
        ("in --output missing/out", 2, "cannot write missing/out: No such file"),
        ("in missing --output out", 1, "cannot read missing: No such file"),
        ("kafka://me:secret@127.0.0.1:9/t --output out", 2, "kafka://HOST:PORT/TOPIC"),
    ],
)
def test_a_mistake_is_one_sentence(tmp_path, arguments, status, said):
    (tmp_path / "in").touch()
    result = cli("replay", *arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (status, 1), result.stderr
    assert said in result.stderr and "secret" not in result.stderr
    assert os.listdir(tmp_path) == ["in"]


def test_times_and_offsets():
    midnight = datetime(2026, 3, 1, tzinfo=UTC)
    for text in ("2026-03-01", "2026-03-01T00:00:00.000000000Z", "2026-03-01 01:00+01:00"):
        assert parse_bound("--from", text) == midnight
    assert parse_bound("--from", "20260301") == 20260301
    before, found, after = datetime.now(UTC), parse_time("--since", "1d1h30m"), datetime.now(UTC)
    assert (before - found).total_seconds() <= 91_800 <= (after - found).total_seconds()
    for text in ("01/02/2026", "20260301", "2026-13-01", "9" * 30 + "d"):
        with pytest.raises(UsageError, match="is not a time"):
            parse_time("--since", text)


@pytest.mark.parametrize("flags", [["--format", kind] for kind in ("otlp", "otlp-json", "pprof")] + [["--workers", 2]])
def test_a_record_over_a_limit_is_reported_and_the_rest_are_written(replay, tmp_path, demo_batches, flags):
    (tmp_path / "in").write_bytes(framed([demo_batches[1] + nest(2, body=nest(1) * 100_000), demo_batches[1]]))
    said = replay("in", "--output", "out", *flags, status=1).stderr
    assert "record 1 " in said and "over limits.max_mappings (100000)" in said
    assert "Wrote 1 batch." in said


@pytest.mark.parametrize("kernel_frames", [True, False])
def test_the_config_decides_whether_kernel_frames_are_looked_up(replay, tmp_path, kernel_frames):
    (tmp_path / "config").write_text(f"symbolizer: {{kernel_frames: {kernel_frames}}}")
    rows = json.loads(replay(PROFILES, "--config", "config", "--output", "out", "--report", "-").stdout)["executables"]
    assert [bool(row["answers"]) for row in rows if row["file_name"] == "vmlinux"] == [kernel_frames]


def test_the_report_says_when_names_came_from_the_cache_alone(replay, symbol_flags, tmp_path):
    assert "cache alone" not in replay(PROFILES, "--output", "out").stderr
    said = " ".join(cli("replay", PROFILES, *symbol_flags[2:], "--output", tmp_path / "out").stderr.split())
    listed = said.partition("from the cache alone")[2].partition(". To see")[0]
    assert all(name in listed for name in ("checkout", "router", "thumbnailer"))


def test_each_file_without_an_id_has_a_row_and_cannot_steer_the_terminal(replay, tmp_path):
    batch = Builder()
    for name, count in {"app\x1b[2J\n": 2, "other": 1}.items():
        for _ in range(count):
            batch.process([batch.location(batch.mapping(name), 0x1000)], {})
    (tmp_path / "in").write_bytes(batch.bytes())
    lines = replay("in", "--output", "out").stderr.split("\n")
    assert [(line.split()[0], line.split()[3]) for line in lines[1:3]] == [
        ("app\\x1b[2J\\n", "66.7%"),
        ("other", "33.3%"),
    ]
    assert all(line.isprintable() for line in lines)
