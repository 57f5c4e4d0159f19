"""`make faults`: each fault alone, then all of them mixed from seeds, then a stage that must be caught."""

import argparse
import logging
import random
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from examples import demo_capture
from tests.faults import careless, faults
from tests.faults.checker import Verdict
from tests.faults.trial import Trial, three_brokers

BY_NAME = {"none": ()} | {fault.__name__: (fault,) for fault in faults.ALL}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--alone", nargs="*", choices=BY_NAME, default=list(BY_NAME), help="faults to run alone")
    parser.add_argument("--seeds", nargs="*", type=int, default=[1, 2, 3, 4, 5], help="seeds of the mixed runs")
    parser.add_argument("--records", type=int, default=10_000, help="the least in each mixed run")
    parser.add_argument("--outage", type=float, default=60, help="seconds for which all brokers are down")
    parser.add_argument("--skip-careless", action="store_true", help="do not test the checker")
    return parser.parse_args()


def plans(arguments):
    """Each is a title, the options of a `Trial`, and those of its `run`."""
    for name in arguments.alone:
        yield name.replace("_", " "), {}, {"faults": BY_NAME[name], "records": 1000}
    for seed in arguments.seeds:
        mixed = random.Random(seed).sample(faults.ALL, len(faults.ALL))
        yield f"all, seed {seed}", {"seed": seed}, {"faults": mixed, "records": arguments.records, "at_once": 2}
    if not arguments.skip_careless:
        yield (
            "sigkill, of a stage that commits early",
            {"command": careless.COMMAND},
            {
                "faults": [faults.sigkill],
                "records": 0,
            },
        )


def verdict_of(trial, plan):
    try:
        return trial.run(**plan)
    except (AssertionError, TimeoutError) as error:
        traceback.print_exc()
        return Verdict(problems=[f"broke off: {str(error).partition(chr(10))[0]}"])


def main():
    arguments, passed = parse_arguments(), True
    logging.disable()  # aiokafka logs every retry
    directory = Path(tempfile.mkdtemp(prefix="faults-"))
    symbols = demo_capture.unpack_symbols(directory / "symbols")
    print(f"The replicas' logs are in {directory}, which is kept if a run fails.\n", file=sys.stderr)
    print("| Faults | Records | Lost | Duplicates | Split | Dead letters | Seconds | Checker |")
    print("|---|--:|--:|--:|--:|--:|--:|---|", flush=True)
    with three_brokers() as cluster:
        for title, options, plan in plans(arguments):
            started = time.monotonic()
            with Trial(cluster, directory, symbols, outage_seconds=arguments.outage, **options) as trial:
                verdict = verdict_of(trial, plan)
            cluster.start()  # a fault that broke off may have left a broker down
            passed &= bool(verdict.lost) if "command" in options else not verdict.problems
            counts = verdict.records, verdict.lost, verdict.duplicates, verdict.split, verdict.dead_letters
            figures = (f"{figure:,.0f}" for figure in (*counts, time.monotonic() - started))
            print("|", " | ".join((title, *figures, "; ".join(verdict.problems) or "passes")), "|", flush=True)
            cluster.ask(lambda admin, old=trial: admin.delete_topics([old.input, old.output, old.dead]))
    if passed:
        shutil.rmtree(directory)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
