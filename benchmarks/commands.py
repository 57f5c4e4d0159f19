"""Whole commands."""

import os
import random
import shutil
import tempfile
from functools import partial
from pathlib import Path

from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from benchmarks import inputs
from benchmarks.measure import BARE_INTERPRETER, compared, cost_of, interleave, limited
from benchmarks.scaling import with_more_locations
from symbolizer.cache.disk import sha256_of
from tests.support.meaning import framed
from tests.support.tools import COMMAND, ROOT

LONG_INPUT_BYTES = 1_500_000_000
LARGE_BATCH_BYTES = 12_000_000
DISTINCT_STACKS, _STACKS_IN_BATCH, _DEPTH = 200_000, 20_000, 50
_MEMORY = Path("/dev/shm")


def start_up(_):
    commands = {"--help": ["--help"], "validate": ["validate", "--config", ROOT / "configs" / "kafka.yaml"]}
    for name, arguments in commands.items():
        command = [*COMMAND, *arguments]
        costs = interleave(9, lambda command=command: cost_of(command).wall, lambda: cost_of(BARE_INTERPRETER).wall)
        yield compared(f"`{name}`", "s", *costs, "a bare interpreter's start", 30, is_charted=False)


def _replay(scratch, stored, form="otlp", *flags):
    symbols = ["--symbols", inputs.largest().symbols, "--cache-dir", scratch / "cache"]
    return cost_of(
        [*COMMAND, "replay", stored, *flags, *symbols, "--workers", 1, "--format", form, "--output", os.devnull]
    )


def merged_formats(scratch):
    capture, short, long = inputs.largest(), scratch / "short.otlp", scratch / "long.otlp"
    short.write_bytes((capture.directory / "profiles.otlp").read_bytes() * 6)
    long.write_bytes(short.read_bytes() * 10)
    _replay(scratch, short)  # builds the indexes
    forms = "otlp", "pprof", "folded", "html"
    costs = dict(zip(forms, interleave(3, *(partial(_replay, scratch, long, form) for form in forms)), strict=True))
    for form in forms[1:]:
        work = f"`replay` of {60 * len(capture.batches())} `{capture.name}` batches to {form}"
        cpu = ([cost.cpu for cost in costs[one]] for one in (form, "otlp"))
        yield compared(work, "s", *cpu, "`replay` to otlp", 3, is_charted=False)
    peaks = [cost.megabytes for cost in costs["pprof"]], [_replay(scratch, short, "pprof").megabytes for _ in range(3)]
    note = "the same stacks and labels"
    yield compared("Peak memory of that, to pprof", "MB", *peaks, "a tenth of the input", 1.1, note=note)


def _with_distinct_stacks(message, seed):
    """Batches with the dictionary of this one. Their stacks are random, so they share next to no callers."""
    choose = random.Random(seed).choices
    for _ in range(DISTINCT_STACKS // _STACKS_IN_BATCH):
        data = ProfilesData.FromString(message)
        del data.resource_profiles[1:]
        profile, stacks = data.resource_profiles[0].scope_profiles[0].profiles[0], data.dictionary.stack_table
        del profile.samples[:], stacks[1:]
        for _ in range(_STACKS_IN_BATCH):
            profile.samples.add(stack_index=len(stacks), values=[1])
            stacks.add(location_indices=choose(range(1, len(data.dictionary.location_table)), k=_DEPTH))
        yield data.SerializeToString()


def distinct_stacks(scratch):
    batch, new, old = max(inputs.largest().batches(), key=len), scratch / "new.otlp", scratch / "old.otlp"
    for seed, path in enumerate((new, old)):
        path.write_bytes(framed(_with_distinct_stacks(batch, seed)))
    _replay(scratch, new)  # builds the indexes
    stacks = f"{DISTINCT_STACKS:,} distinct stacks ({new.stat().st_size / 1e6:.0f} MB)"
    for flags, work, target in (((), stacks, 400), (("--base", old), "those with as many others as `--base`", 800)):
        for form in ("pprof", "html", "folded"):
            cost = _replay(scratch, new, form, *flags)
            note = f"{cost.cpu:.0f} s of CPU"
            yield limited(f"Peak memory of `replay` of {work} to {form}", "MB", [cost.megabytes], target, note=note)


def one_large_batch(scratch):
    batch, small, large = max(inputs.largest().batches(), key=len), scratch / "small.otlp", scratch / "large.otlp"
    step = len(with_more_locations(batch, 2)) - len(batch)
    small.write_bytes(framed([batch]))
    large.write_bytes(framed([with_more_locations(batch, 1 + (LARGE_BATCH_BYTES - len(batch)) // step)]))
    _replay(scratch, small)
    added = [_replay(scratch, large).megabytes - _replay(scratch, small).megabytes for _ in range(3)]
    size, note = [large.stat().st_size / 1e6] * 3, "nearly all of it is locations"
    yield compared("Peak memory added by one 12 MB batch", "MB", added, size, "its size", 8, note=note)


def two_workers(scratch):
    """Its files are in memory where there is room: a disk's stalls would be measured otherwise."""
    has_room = _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > 4 * LONG_INPUT_BYTES
    with tempfile.TemporaryDirectory(dir=_MEMORY if has_room else scratch) as directory:
        yield _two_workers(Path(directory), scratch / "cache")


def _two_workers(directory, cache):
    capture, output, digests = inputs.largest(), directory / "named.otlp", set()
    stored = (capture.directory / "profiles.otlp").read_bytes()
    copies = LONG_INPUT_BYTES // len(stored)
    with open(directory / "long.otlp", "wb") as long_input:
        long_input.writelines([stored] * copies)
    replay = [*COMMAND, "replay", "--symbols", capture.symbols, "--cache-dir", cache, "--output", output]
    cost_of([*replay, capture.directory / "profiles.otlp"])

    def batches_a_second(workers):
        output.unlink()
        cost = cost_of([*replay, directory / "long.otlp", "--workers", workers])
        digests.add(sha256_of(output))
        return copies * len(capture.batches()) / cost.wall

    rates = interleave(3, lambda: batches_a_second(2), lambda: batches_a_second(1))
    assert len(digests) == 1
    work = f"`replay --workers 2` on {LONG_INPUT_BYTES / 1e9:g} GB of `{capture.name}`"
    return compared(work, "batches/s", *rates, "one worker", 1.7, at_least=True, note="identical output")
