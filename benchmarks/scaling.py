"""How the cost of a rewrite grows with locations, samples and executables."""

import asyncio
import gc
import hashlib
import os
import shutil
import subprocess
import time
from contextlib import AsyncExitStack, contextmanager

from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData

from benchmarks import inputs
from benchmarks.measure import compared, cpu_seconds, interleave
from pipeline.cli.main import GC_THRESHOLD
from pipeline.rewriter import Rewriter
from tests.support.batches import Builder
from tests.support.tools import need

ROUNDS = 15
_TEMPLATE_ID = bytes(range(101, 121))


def with_more_locations(message, times):
    """The copies lie at neighbouring addresses, so that they are not deduplicated away.

    A copy of a Go frame may lie in the next function, so its line gets a function without a name to contradict ours.
    """
    data = ProfilesData.FromString(message)
    locations = data.dictionary.location_table
    originals = locations[1:]
    go = {at for at, entry in enumerate(data.dictionary.attribute_table) if entry.value.string_value == "go"}
    nameless = len(data.dictionary.function_table)
    data.dictionary.function_table.add(filename_strindex=1)
    for shift in range(1, times):
        for original in originals:
            locations.append(original)
            locations[-1].address = original.address + shift
            if original.lines and go.intersection(original.attribute_indices):
                locations[-1].lines[0].function_index = nameless
    return data.SerializeToString()


def with_more_samples(message, times):
    data = ProfilesData.FromString(message)
    for resource in data.resource_profiles:
        for scope in resource.scope_profiles:
            for profile in scope.profiles:
                profile.samples.extend(profile.samples[:] * (times - 1))
    return data.SerializeToString()


def with_more_executables(message, ids, addresses):
    batch = Builder(message)
    native = batch.attribute("profile.frame.type", "native")
    for one in ids:
        mapping = batch.mapping(f"lib{one[:8]}.so", 0x1000, 0x2000, 0x1000, gnu=one, htlhash=one[:32])
        for address in addresses:
            batch.dictionary.location_table.add(mapping_index=mapping, address=address, attribute_indices=[native])
    return batch.bytes()


def make_executables(directory, count):
    """Debug files of one small library that differ in their build id. Returns the ids, and three addresses."""
    directory.mkdir(exist_ok=True)
    source = "".join(f"int step{number}(int x) {{ return x * {number + 2}; }}\n" for number in range(3))
    library = directory.parent / "template.so"
    flags = "-g", "-shared", "-nostdlib", f"-Wl,--build-id=0x{_TEMPLATE_ID.hex()}"
    subprocess.run([need("gcc"), *flags, "-xc", "-", "-o", library], input=source.encode(), check=True)
    addresses = [
        int(line.split()[0], 16) for line in subprocess.check_output(["nm", library]).splitlines() if b"step" in line
    ]
    subprocess.run([need("objcopy"), "--only-keep-debug", library], check=True)
    ids, template = [hashlib.sha1(b"%d" % number).hexdigest() for number in range(count)], library.read_bytes()
    for one in ids:
        (directory / one).write_bytes(template.replace(_TEMPLATE_ID, bytes.fromhex(one)))
    return ids, addresses


async def milliseconds_each(rewriter, batches):
    started = time.process_time()
    for batch in batches:
        await rewriter.rewrite(batch)
    return (time.process_time() - started) / len(batches) * 1e3


@contextmanager
def timing(symbols, cache, **settings):
    """A function that times warm or cold rewrites over one pool, and the rewriter."""
    gc.set_threshold(GC_THRESHOLD)  # as in the stage
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        rewriter = Rewriter(
            runner.run(stack.enter_async_context(inputs.pool_over(symbols, cache, **settings))), max_wait=None
        )
        try:
            yield lambda batches: runner.run(milliseconds_each(rewriter, batches)), rewriter
        finally:
            runner.run(stack.aclose())


def of_one_batch(scratch):
    capture = inputs.largest()
    batches = capture.batches()
    shutil.copytree(capture.symbols, scratch / "symbols", copy_function=shutil.copyfile)
    (scratch / "symbols").chmod(0o755)
    ids, addresses = make_executables(scratch / "symbols" / "more", 300)
    variants = {
        "Ten times the locations": ([with_more_locations(batch, 10) for batch in batches], 10),
        "Ten times the samples": ([with_more_samples(batch, 10) for batch in batches], 10),
        "300 more executables": ([with_more_executables(batch, ids, addresses) for batch in batches], 2),
    }
    with timing(scratch / "symbols", scratch / "cache") as (time_of, rewriter):
        for work, (larger, target) in variants.items():
            time_of(larger)
            costs = interleave(ROUNDS, lambda larger=larger: time_of(larger), lambda: time_of(batches))
            yield compared(work, "ms", *costs, f"the rewrite of a `{capture.name}` batch", target, is_charted=False)
        assert sum(report.named > 0 for report in rewriter.report()) > len(ids)


def of_the_pool(scratch):
    """Finding, building, checking, mapping, evicting and mapping again."""

    def prepare(count):
        symbols, cache = scratch / f"symbols-{count}", scratch / f"cache-{count}"
        ids, addresses = make_executables(symbols, count)
        batches = [with_more_executables(b"", ids[first : first + 100], addresses) for first in range(0, count, 100)]

        def one_run():
            with timing(symbols, cache, pool={"max_handles": 256}) as (time_of, rewriter):
                before = cpu_seconds(os.getpid())
                time_of(batches)
                costs = (cpu_seconds(os.getpid()) - before) * 1e3 / count, time_of(batches) / 100
                assert sum(report.named for report in rewriter.report()) == 2 * len(addresses) * count
            return costs

        return one_run

    many, few = (
        ([building], *zip(*later, strict=True))
        for (building, _), *later in interleave(4, prepare(10_000), prepare(1000))
    )
    occasions = {"at first sight": "builds included; one round", "after a restart": "", "after eviction": ""}
    for (when, note), *costs in zip(occasions.items(), many, few, strict=True):
        work = f"Each of 10,000 executables through a pool of 256, {when}"
        yield compared(work, "ms", *costs, "each of 1,000", 1.25, note=note, is_charted=False)
