"""`replay --config` with an `image` source."""

import json
import subprocess

from tests.support.batches import Builder, frames_of
from tests.support.pools import eventually
from tests.support.registry import fronts, log_in, registry  # noqa: F401
from tests.support.tools import COMMAND, cli
from tests.support.uploads import WITH_INLINES


def batch_of(program, image):
    batch = Builder()
    batch.process([batch.location(batch.mapping(gnu=program.gnu), program.address)], {"container.image.name": image})
    return batch.bytes()


def replay_arguments(tmp_path, front, program, image):
    config = {"symbolizer": {"sources": [{"image": {"registries": [front.host]}}]}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    (tmp_path / "in.pb").write_bytes(batch_of(program, image))
    options = "--config", tmp_path / "config.yaml", "--cache-dir", tmp_path / "cache", "--output", tmp_path / "out"
    return ["replay", tmp_path / "in.pb", *options]


def test_replay_names_a_program_from_the_image_that_its_resource_names(tmp_path, fronts, program):  # noqa: F811
    front = fronts()
    done = cli(*replay_arguments(tmp_path, front, program, f"{front.host}/team/app:1"))

    assert done.returncode == 0, done.stderr
    assert [frame.name for frame in frames_of((tmp_path / "out").read_bytes()[4:])[1]] == WITH_INLINES


async def test_the_process_exits_without_waiting_for_a_pull(tmp_path, fronts, program):  # noqa: F811
    front = fronts()
    gate = front.hold_back_layers()
    command = [*COMMAND, *replay_arguments(tmp_path, front, program, f"{front.host}/team/app:1")]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            await eventually(front.pulls)
            process.terminate()
            await eventually(lambda: process.poll() is not None, seconds=45)  # a silent server gets 60 s
        finally:
            gate.set()
            process.kill()
