"""The CPU that cutting a batch in two costs, beside that of naming it whole. Each executable is cut off in turn."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median

from examples import demo_capture
from pipeline.config.symbolizer import SymbolizerConfig
from pipeline.rewriter import Rewriter
from pipeline.symbols import open_pool
from stages.decode import decode
from stages.samples.cutting import cut


async def least_milliseconds(work, *arguments):
    times = []
    for _ in range(7):
        started = time.process_time()
        await work(*arguments)
        times.append(time.process_time() - started)
    return min(times) * 1000


async def measure(batches, config):
    async def cut_off(batch, ids):
        return cut(batch, [ids])

    async def name_in_two(message, ids):
        parts = cut(decode(message, kernel_frames=True), [ids])
        for part in (parts.untouched, parts.touched):
            await rewriter.rewrite(part)

    async with open_pool(config) as pool:
        rewriter, rows = Rewriter(pool, max_wait=None), []
        for message in batches:
            await rewriter.rewrite(message)
            whole, batch = await least_milliseconds(rewriter.rewrite, message), decode(message, kernel_frames=True)
            for ids in batch.executables:
                if (parts := cut(batch, [ids])) and parts.touched:
                    costs = (
                        await least_milliseconds(cut_off, batch, ids),
                        await least_milliseconds(name_in_two, message, ids),
                    )
                    rows.append((len(message) / 1000, whole, *costs))
    size, whole, cutting, in_two = map(median, zip(*rows, strict=True))
    print(f"Medians of {len(rows)} cuts: a batch of {size:.0f} KB is named in {whole:.2f} ms of CPU.")
    print(f"The cut takes {cutting:.2f} ms, and with naming both parts {in_two:.2f} ms.")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cutting", description=__doc__)
    parser.add_argument("--profiles", type=Path, default=demo_capture.PROFILES, help="a file in the otlp format")
    parser.add_argument("--symbols", type=Path, help="a directory; by default, the example capture's symbols")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        symbols = arguments.symbols or demo_capture.unpack_symbols(Path(scratch, "symbols"))
        config = SymbolizerConfig(
            sources=[{"directory": {"path": symbols}}], cache={"directory": Path(scratch, "cache")}
        )
        asyncio.run(measure(demo_capture.batches(arguments.profiles), config))


if __name__ == "__main__":
    main()
