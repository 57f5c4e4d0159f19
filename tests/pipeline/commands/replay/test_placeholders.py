"""`placeholders: functions` through `replay`."""

from tests.support.batches import Builder, frames_of
from tests.support.binaries import address_of, compile_source, objcopy
from tests.support.naming import build_id
from tests.support.tools import cli

SOURCE = """volatile int sink;
__attribute__((noinline)) void work(void) { sink = 1; sink = 2; }
void _start(void) { work(); sink = 3; }
"""


def test_a_stripped_static_program_gets_a_placeholder_for_each_function(tmp_path):
    (tmp_path / "symbols").mkdir()
    program = compile_source(tmp_path / "app", SOURCE, "-static", "-nostdlib", "-Wl,--build-id")
    objcopy(program, "stripped", "--strip-all").rename(tmp_path / "symbols" / "app")
    work, start = address_of(program, "work"), address_of(program, "_start")
    batch = Builder()
    mapping = batch.mapping("app", gnu=build_id(program))
    batch.process([batch.location(mapping, address) for address in (work, work + 5, start + 5)], {})
    (tmp_path / "in.pb").write_bytes(batch.bytes())
    (tmp_path / "config.yaml").write_text("symbolizer: {placeholders: functions}")

    options = "--config", "config.yaml", "--symbols", "symbols", "--cache-dir", "cache", "--output", "out"
    done = cli("replay", "in.pb", *options, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    names = [frame.name for (frame,) in frames_of((tmp_path / "out").read_bytes()[4:])[1:]]
    assert names == [f"[app+{address:#x}]" for address in (work, work, start)]
