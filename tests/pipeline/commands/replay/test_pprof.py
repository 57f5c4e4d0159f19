"""pprof in and out, and mappings without a build id."""

import gzip
import hashlib
import json
import os
import re
import shutil

import pytest

from stages.formats.merged import Numbering
from stages.formats.pprof_schema import Pprof
from tests.support.binaries import compile_source, run, separate

SOURCE = """
#include <stdlib.h>
#include <time.h>
volatile long sum;
void *volatile kept;
__attribute__((noinline)) void spin(void) { for (long i = 0; i < 1000000; i++) sum += i; }
__attribute__((noinline)) void hoard(void) { kept = malloc(8 << 20); sum++; }
int main(int count, char **words) { while (count > 1 && clock() < CLOCKS_PER_SEC / 10) spin(); hoard(); hoard(); }
"""


def with_every_field(default):
    s = Numbering("")
    labels = [{"key": s["tag"], "str": s[value]} for value in ("b", "a")]
    labels += [{"key": s["bytes"], "num": size, "num_unit": s["bytes"]} for size in (0, 64)]
    ranges = [{"memory_start": n << 20, "memory_limit": (n + 1) << 20, "file_offset": n << 12} for n in (1, 2, 3)]
    profile = Pprof(
        sample_type=[{"type": s[name], "unit": s["bytes"]} for name in ("space", "empty", "alloc")],
        sample=[{"location_id": [1, 2], "value": [5, 0, -7], "label": labels}],
        mapping=[
            {"id": 1, "filename": s["/bin/main"], "build_id": s["ab"], "has_functions": True, **ranges[0]},
            {"id": 2, "filename": s["/lib/root.so"], "has_filenames": True, "has_line_numbers": True, **ranges[1]},
            {"id": 3, "filename": s["/lib/unused.so"], "has_inline_frames": True, **ranges[2]},
        ],
        location=[
            {
                "id": 1,
                "mapping_id": 1,
                "address": 0x100010,
                "is_folded": True,
                "line": [{"function_id": 1, "line": 3, "column": 4}],
            },
            {"id": 2, "mapping_id": 2, "address": 0x200010},
        ],
        function=[{"id": 1, "name": s["f"], "system_name": s["_Z1f"], "filename": s["f.c"], "start_line": 2}],
        drop_frames=s["malloc|free"],
        keep_frames=s["free"],
        time_nanos=10**18,
        duration_nanos=30 * 10**9,
        period_type={"type": s["space"], "unit": s["bytes"]},
        period=524288,
        comment=[s["second, by the alphabet"], s["first"], s["first"]],
        default_sample_type=s[default],
        doc_url=s["https://example.com/heap"],
    )
    profile.string_table.extend(text.encode() for text in s)
    return profile.SerializeToString()


@pytest.mark.parametrize(
    ("default", "flags"), [("empty", []), ("", ["--attribute", "tag=a", "--attribute", "bytes=0"])]
)
def test_pprof_to_pprof_keeps_all_that_pprof_defines(replay, tmp_path, default, flags):
    (tmp_path / "in").write_bytes(with_every_field(default))
    said = replay("in", *flags, "--format", "pprof", "--output", "out").stderr
    assert "no_build_id" in said and "--binary FILE" in said

    before, after = (run("go", "tool", "pprof", "-raw", "-symbolize=none", tmp_path / name) for name in ("in", "out"))
    assert "Doc: https://example.com/heap" in before and "[F]" in before and "unused.so" in before
    # A filter drops the mappings that its samples do not use.
    assert after == (re.sub(r".*unused\.so.*\n", "", before) if flags else before)
    written = Pprof.FromString(gzip.decompress((tmp_path / "out").read_bytes()))
    assert [written.string_table[at] for at in (written.drop_frames, written.keep_frames)] == [b"malloc|free", b"free"]


def test_a_pprof_without_a_time_gets_its_files_and_a_service_from_its_program(replay, tmp_path):
    profile = Pprof.FromString(with_every_field(""))
    profile.time_nanos = 0
    (tmp_path / "in").write_bytes(profile.SerializeToString())
    os.utime(tmp_path / "in", (1_700_000_000, 1_700_000_000))
    result = replay("in", "--format", "otlp-json", "--output", "-")
    assert "in: the profile has no time, so it was given its file's time." in result.stderr
    [resource] = json.loads(result.stdout)["resourceProfiles"]
    assert resource["resource"]["attributes"] == [{"key": "service.name", "value": {"stringValue": "main"}}]
    assert {one["timeUnixNano"] for one in resource["scopeProfiles"][0]["profiles"]} == {str(17 * 10**17)}


def test_a_backend_gets_sample_types_that_it_can_query_and_tell_apart(replay, tmp_path):
    columns = {"sample_type": [{"type": at} for at in (1, 2, 2)], "sample": [{"value": [1, 2, 3]}]}
    (tmp_path / "in").write_bytes(Pprof(string_table=[b"", b"cpu-clock_sample", b"a"], **columns).SerializeToString())
    flags = "--sample-type", "cpu-clock_sample", "--sample-type", "a*", "--format", "otlp-json", "--output", "-"
    batch = json.loads(replay("in", *flags).stdout)
    types = [one["sampleType"]["typeStrindex"] for one in batch["resourceProfiles"][0]["scopeProfiles"][0]["profiles"]]
    assert [batch["dictionary"]["stringTable"][at] for at in types] == ["cpu_clock_sample", "a", "a_2"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_source(tmp_path_factory.mktemp("program") / "app", SOURCE, "-O1", "-g", "-fno-omit-frame-pointer")


def mapped_without_id(program, names, build_id=b""):
    """A sample in `spin` for each of these file names, with runtime addresses."""
    address = int(re.search(r"(\w+) T spin", run("nm", program))[1], 16)
    offset, start = (
        int(n, 16) for n in re.search(r"LOAD +(\S+) (\S+) .* R E", run("readelf", "-lW", program)).groups()
    )
    base, numbers = 0x5555_0000_0000, range(1, len(names) + 1)
    where = {"memory_start": base + start, "memory_limit": base + start + 0x1000, "file_offset": offset}
    return Pprof(
        string_table=[b"", *names, build_id],
        sample_type=[{}],
        mapping=[{"id": n, "filename": n, "build_id": len(names) + 1, **where} for n in numbers],
        location=[{"id": n, "mapping_id": n, "address": base + address} for n in numbers],
        sample=[{"location_id": [n], "value": [n]} for n in numbers],
    ).SerializeToString()


def test_a_binary_stands_only_for_mappings_with_its_name_and_no_id(replay, tmp_path, program):
    stripped, debug = separate(program)
    plain = compile_source(tmp_path / "plain", SOURCE, "-O1", "-Wl,--build-id=none")
    (tmp_path / "1").write_bytes(mapped_without_id(program, [b"/srv/app", b"/srv/other"]))
    (tmp_path / "2").write_bytes(mapped_without_id(program, [b"/srv/app"], build_id=b"abcd"))
    (tmp_path / "3").write_bytes(mapped_without_id(plain, [b"/srv/plain"]))
    binaries = [shutil.copy(stripped, tmp_path / "app"), plain, debug]
    flags = [f"--binary={path}" for path in binaries]
    result = replay(1, 2, 3, *flags, "--format", "folded", "--output", "-", "--workers", 2)
    assert result.stdout.splitlines() == ["[app] 1", "[other] 2", "spin 2"]
    assert re.findall("no mapping without a build id is called (.*)", result.stderr) == ["app.debug."]
    assert "--binary 1: " in replay(1, "--binary", 1, "--output", "out", status=2).stderr


def test_a_binary_stands_for_a_go_program_whose_id_was_set_by_hand(replay, tmp_path):
    note = r"""__asm__(".section .note.go.buildid,\"a\",@note; .long 4, 4, 4; .ascii \"Go\\0\\0none\"; .text");"""
    derived = b"%040x" % (int(hashlib.sha256(b"none").hexdigest()[:40], 16) ^ 0xFF << 152)
    program = compile_source(tmp_path / "app", note + SOURCE, "-O1", f"-Wl,--build-id=0x{derived.decode()}")
    (tmp_path / "in").write_bytes(mapped_without_id(program, [b"/srv/app"], build_id=derived))
    assert replay("in", "--binary", program, "--format", "folded", "--output", "-").stdout == "spin 1\n"
