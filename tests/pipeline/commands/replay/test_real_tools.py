"""What the real Collector stores and reads, and what Go's tools write and make of our pprof."""

import gzip
import re
import shutil
import subprocess
import urllib.request

import pytest
import zstandard
from google.protobuf import json_format
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from examples.demo_capture import DIRECTORY, PROFILES, batches
from examples.kafka_cluster import free_port
from stages.formats.pprof_schema import Pprof
from tests.support import collector
from tests.support.batches import frames_of
from tests.support.collector import running_collector
from tests.support.meaning import Meaning, rich_batch
from tests.support.tools import need

FORMS = {
    "json": {},
    "proto": {"format": "proto"},
    "json-zstd": {"compression": "zstd"},
    "proto-zstd": {"format": "proto", "compression": "zstd"},
    "rotated": {"rotation": {"max_megabytes": 1}},
}


def store(directory, bodies, forms, content_type="application/x-protobuf"):
    """Has a Collector write these requests in each form, to a directory of that name."""
    port, exporters = free_port(), {}
    for name, settings in forms.items():
        (directory / name).mkdir()
        exporters[f"file/{name}"] = {"path": directory / name / "profiles.data", **settings}
    receivers = {"otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{port}"}}}}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with running_collector(directory, receivers, exporters):
        for body in bodies:
            url = f"http://127.0.0.1:{port}/v1development/profiles"
            opener.open(urllib.request.Request(url, body, {"Content-Type": content_type}), timeout=120).close()


def names(messages):
    return list(map(frames_of, messages))


def test_every_stored_form_gives_the_same_names(replay, tmp_path, monkeypatch, demo_batches, named):
    sent = demo_batches * 2  # enough to rotate
    native = {f"{name}-native": settings for name, settings in FORMS.items() if "zstd" in name}
    store(tmp_path, sent, FORMS)
    monkeypatch.setattr(collector, "PROFILES_GATE", f"{collector.PROFILES_GATE},exporter.file.nativeCompression")
    store(tmp_path, sent, native)
    assert len(list((tmp_path / "rotated").iterdir())) > 1
    assert zstandard.get_frame_parameters((tmp_path / "json-zstd-native/profiles.data").read_bytes())

    ours = {
        "bare": lambda message: zstandard.compress(message),
        "base64": lambda message: json_format.MessageToJson(ProfilesData.FromString(message)).encode("utf-8-sig"),
    }
    for name, encode in ours.items():
        (tmp_path / name).mkdir()
        for number, message in enumerate(sent):
            (tmp_path / name / str(number)).write_bytes(encode(message))

    forms = [*FORMS, *native, *ours]
    replay(*forms, "--output", "out")
    written, expected = batches(tmp_path / "out"), names(named) * 2
    assert len(written) == len(forms) * len(sent)
    for number, form in enumerate(forms):
        assert names(written[number * len(sent) :][: len(sent)]) == expected, form


def test_a_collector_reads_our_json_back(replay, tmp_path, named):
    with_ids = rich_batch().bytes()
    (tmp_path / "ids").write_bytes(with_ids)
    lines = replay(PROFILES, "ids", "--format", "otlp-json", "--output", "-", text=False).stdout.splitlines()
    store(tmp_path, lines, {"proto": FORMS["proto"]}, "application/json")
    *demo, last = batches(tmp_path / "proto/profiles.data")
    assert names(demo) == names(named)
    assert Meaning(last).samples == Meaning(with_ids).samples
    assert ProfilesData.FromString(last).resource_profiles[0].scope_profiles[0].profiles[0].profile_id == b"\xfb" * 16


def go(*arguments, **options):
    result = subprocess.run([need("go"), *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.mark.timeout(1800)  # a profile makes Go compile its whole library again
def test_go_inlines_hot_calls_from_a_profile_of_the_stripped_binary(replay, tmp_path):
    source = shutil.copytree(DIRECTORY / "src/checkout", tmp_path / "checkout")
    replay(PROFILES, "--executable", "checkout", "--format", "pprof", "--output", source / "default.pgo")
    assert re.search(
        r"main\.Cart\.bestTotal \(inline\)", go("tool", "pprof", "-top", "-nodecount=500", source / "default.pgo")
    )
    assert "garden" in go("tool", "pprof", "-tags", source / "default.pgo")

    def inlined(profile):
        said = go("build", f"-pgo={profile}", "-gcflags=-m", "-o", "/dev/null", ".", cwd=source)
        return set(re.findall(r"main\.go:(\d+):\d+: inlining call to (\S+)", said))

    assert {("69", "checkout"), ("69", "randomOrder")} <= inlined("default.pgo") - inlined("off")


def test_a_pprof_with_bare_addresses_gets_the_same_names(replay, tmp_path):
    """`go tool pprof` writes the input, so that it is not only our own spelling that is read."""
    replay(PROFILES, "--format", "pprof", "--output", "named")
    profile = Pprof.FromString(gzip.decompress((tmp_path / "named").read_bytes()))
    supplied = {m.id for m in profile.mapping if profile.string_table[m.filename] in (b"router", b"checkout")}

    def by_address(profile):
        names = {function.id: profile.string_table[function.name] for function in profile.function}
        files = {mapping.id: profile.string_table[mapping.filename] for mapping in profile.mapping}
        return {
            (files.get(location.mapping_id), location.address): [(names[x.function_id], x.line) for x in location.line]
            for location in profile.location
            if location.mapping_id
        }

    expected = by_address(profile)
    for location in profile.location:
        # What the profiler named and we could not has no start line.
        functions = [profile.function[line.function_id - 1] for line in location.line]
        if location.mapping_id in supplied and any(f.start_line or f.system_name not in (0, f.name) for f in functions):
            del location.line[:]
    assert sum(not location.line for location in profile.location) > 400
    (tmp_path / "stripped").write_bytes(profile.SerializeToString())
    go("tool", "pprof", "-symbolize=none", "-proto", "-output", tmp_path / "bare", tmp_path / "stripped")
    replay("bare", "--format", "pprof", "--output", "again")
    assert by_address(Pprof.FromString(gzip.decompress((tmp_path / "again").read_bytes()))) == expected
