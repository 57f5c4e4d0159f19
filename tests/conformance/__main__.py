"""`make conformance`: prints a row for each build, and exits 1 if one falls short."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import pytest

from symbolizer import NoSymbols
from tests.conformance import golang, native, unusual
from tests.conformance.harness import run_case

SUITES = {"native": native, "unusual": unusual, "go": golang}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the builds whose names hold one of these")
    parser.add_argument("--suite", choices=SUITES, help="run only this suite")
    parser.add_argument("--show", type=int, default=0, metavar="N", help="print N misses of each build")
    arguments = parser.parse_args()
    os.environ.pop("DEBUGINFOD_URLS", None)
    cases = [case for name, suite in SUITES.items() if arguments.suite in (None, name) for case in suite.cases()]
    cases = [case for case in cases if not arguments.words or any(word in case.name for word in arguments.words)]
    if not cases:
        parser.error("no build has such a name")
    print("| Build | Oracle | Addresses | Right | Partial | Unnamed | Wrong |\n|---|---|--:|--:|--:|--:|--:|")
    failed = [case.name for case in cases if not print_row(case, arguments.show)]
    print(
        f"\n{len(cases) - len(failed)} of {len(cases)} builds pass.", *(f"FAILED: {name}" for name in failed), sep="\n"
    )
    return 1 if failed else 0


def print_row(case, show):
    try:
        with tempfile.TemporaryDirectory() as directory:
            result = run_case(case, Path(directory))
    except (NoSymbols, pytest.skip.Exception, pytest.fail.Exception) as error:
        print(f"| {case.name} | not run: {error} | | | | | |", flush=True)
        return False
    share = f"{result.right * 10000 // result.total / 100:.2f}%"  # rounded down
    cells = case.name, result.oracle, f"{result.total:,}", share, result.partial, result.unnamed, result.wrong
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    for miss in result.misses[:show]:
        print(miss, file=sys.stderr)
    return result.passed


if __name__ == "__main__":
    sys.exit(main())
