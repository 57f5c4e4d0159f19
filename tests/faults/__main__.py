"""`make faults`: the simulation, each fault alone, all mixed from seeds, and three stages that must be caught."""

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
from tests.simulation.__main__ import simulate

BY_NAME = {"none": ()} | {fault.__name__: (fault,) for fault in faults.ALL} | {"ordinary": faults.ORDINARY}
COUNTS = "records", "samples", "lost", "unnamed", "duplicates", "deferred", "overflowed", "split", "dead_letters"


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--alone", nargs="*", choices=BY_NAME, default=list(BY_NAME), help="faults to run alone")
    parser.add_argument("--seeds", nargs="*", type=int, default=[1, 2, 3, 4, 5], help="even ones write to a backend")
    parser.add_argument("--records", type=int, default=10_000, help="the least in each mixed run")
    parser.add_argument("--simulated", type=int, default=100, help="seeds of the simulation")
    parser.add_argument("--outage", type=float, default=60, help="seconds for which all brokers are down")
    parser.add_argument("--skip-careless", action="store_true", help="do not test the checker")
    return parser.parse_args()


def plans(arguments):
    """Each is a title, the options of a `Trial`, those of its `run`, and the harm that the checker must find."""
    for name in arguments.alone:
        options = {"to_backend": any(fault in faults.ORDINARY for fault in BY_NAME[name])}
        yield name.replace("_", " "), options, {"faults": BY_NAME[name], "records": 1000}, None
    for seed in arguments.seeds:
        options = {"seed": seed, "to_backend": seed % 2 == 0}
        random.Random(seed).shuffle(mixed := faults.possible(options["to_backend"]))
        title = f"all, seed {seed}, to {'a backend' if options['to_backend'] else 'Kafka'}"
        yield title, options, {"faults": mixed, "records": arguments.records, "at_once": 2}, None
    if not arguments.skip_careless:
        for title, command, fault, harm in (
            ("sigkill, of a stage that commits early", careless.COMMITS_EARLY, faults.sigkill, "lost"),
            ("late upload, to a stage that never defers", careless.NEVER_DEFERS, faults.late_upload, "unnamed"),
            (
                "sigterm, of a stage that forgets finished offsets",
                careless.FORGETS_FINISHED,
                faults.sigterm,
                "duplicates",
            ),
        ):
            yield title, {"command": command}, {"faults": [fault], "records": 0}, harm


def verdict_of(trial, plan):
    try:
        return trial.run(**plan)
    except (AssertionError, TimeoutError) as error:
        traceback.print_exc()
        return Verdict(problems=[f"broke off: {str(error).partition(chr(10))[0]}"])


def main():
    arguments = parse_arguments()
    logging.disable()  # aiokafka logs every retry
    passed = simulate(range(arguments.simulated))
    directory = Path(tempfile.mkdtemp(prefix="faults-"))
    symbols = demo_capture.unpack_symbols(directory / "symbols")
    print(f"The replicas' logs are in {directory}, which is kept if a run fails.\n", file=sys.stderr)
    print("| Faults |", *(f"{count.replace('_', ' ').capitalize()} |" for count in COUNTS), "Seconds | Checker |")
    print(f"|---|{'--:|' * (len(COUNTS) + 1)}---|", flush=True)
    with three_brokers() as cluster:
        for title, options, plan, harm in plans(arguments):
            started = time.monotonic()
            with Trial(cluster, directory, symbols, outage_seconds=arguments.outage, **options) as trial:
                verdict = verdict_of(trial, plan)
            cluster.start()  # a fault that broke off may have left a broker down
            passed &= bool(getattr(verdict, harm)) if harm else not verdict.problems
            counts = (getattr(verdict, count) for count in COUNTS)
            figures = (f"{figure:,.0f}" for figure in (*counts, time.monotonic() - started))
            print("|", " | ".join((title, *figures, "; ".join(verdict.problems) or "passes")), "|", flush=True)
            cluster.ask(lambda admin, old=trial: admin.delete_topics(old.topics))
    if passed:
        shutil.rmtree(directory)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
