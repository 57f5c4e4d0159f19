"""Runs the benchmarks, prints their table, and exits 1 if a target is missed."""

import argparse
import compileall
import os
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks import commands, first_index, forwarding, lookups, misses, recordings, scaling
from benchmarks.presentation import TABLE_HEAD, chart, table_row
from tests.support.tools import ROOT

BENCHMARKS = {
    "kafka": forwarding.beside_a_collector,
    "large-host": forwarding.of_a_large_host,
    "otlp": forwarding.over_otlp,
    "split": forwarding.split_in_four,
    "formats": commands.merged_formats,
    "stacks": commands.distinct_stacks,
    "large-batch": commands.one_large_batch,
    "go-lookup": lookups.beside_gosym,
    "lookup": lookups.beside_addr2line,
    "index-cpp": first_index.beside_gsymutil,
    "index-huge": first_index.of_a_huge_program,
    "index-go": first_index.of_the_collector,
    "symbol-table": first_index.beside_pyelftools,
    "perf": recordings.beside_perf,
    "workers": commands.two_workers,
    "batch": scaling.of_one_batch,
    "pool": scaling.of_the_pool,
    "misses": misses.of_many_misses,
    "large-cache": misses.start_on_a_large_cache,
    "replicas": forwarding.replicas_share_indexes,
    "start-up": commands.start_up,
}


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the comparisons with peers, as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")

    for package in ("pipeline", "stages", "symbolizer"):  # as an installation would be
        compileall.compile_dir(ROOT / package, quiet=1)
    results, skipped = [], False
    print(TABLE_HEAD)
    for name in arguments.names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                for result in BENCHMARKS[name](Path(scratch)):
                    results.append(result)
                    print(table_row(result), flush=True)
            except pytest.skip.Exception as missing:
                print(f"{name} was not run: {missing}", file=sys.stderr)
                skipped = True
    if arguments.chart:
        arguments.chart.write_text(chart(results))
    return 0 if all(result.is_met for result in results) and not skipped else 1


if __name__ == "__main__":
    os.environ.pop("DEBUGINFOD_URLS", None)
    sys.exit(main())
