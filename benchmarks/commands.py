"""Whole commands, by the clock on the wall."""

import filecmp

from benchmarks import inputs
from benchmarks.measure import compared, cost_of, interleave, limited
from tests.support.tools import COMMAND, ROOT

LONG_INPUT_BYTES = 700_000_000


def start_up(_):
    commands = {"--help": ["--help"], "validate": ["validate", "--config", ROOT / "configs" / "kafka.yaml"]}
    for name, arguments in commands.items():
        yield limited(f"`{name}`", "s", [cost_of([*COMMAND, *arguments]).wall for _ in range(9)], 0.5)


def two_workers(scratch):
    capture = inputs.largest()
    stored = (capture.directory / "profiles.otlp").read_bytes()
    copies = LONG_INPUT_BYTES // len(stored)
    with open(scratch / "long.otlp", "wb") as long_input:
        long_input.writelines([stored] * copies)
    replay = [*COMMAND, "replay", "--symbols", capture.symbols, "--cache-dir", scratch / "cache"]
    cost_of([*replay, capture.directory / "profiles.otlp", "--output", scratch / "warm-up.otlp"])

    def batches_a_second(workers):
        (output := scratch / f"{workers}.otlp").unlink(missing_ok=True)
        cost = cost_of([*replay, scratch / "long.otlp", "--workers", workers, "--output", output])
        return copies * len(capture.batches()) / cost.wall

    rates = interleave(3, lambda: batches_a_second(2), lambda: batches_a_second(1))
    assert filecmp.cmp(scratch / "1.otlp", scratch / "2.otlp", shallow=False)
    work, note = f"`replay --workers 2` on 700 MB of `{capture.name}`", "identical output"
    yield compared(work, "batches/s", *rates, "one worker", 1.7, at_least=True, note=note)
