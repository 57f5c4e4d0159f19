"""The waiting path through seeded crashes, rebalances and worse, without a broker. `make faults` runs it too."""

import argparse
import logging
import sys
from collections import Counter

from tests.simulation.world import World


def simulate(seeds, steps=40):
    """Prints what went wrong and a summary, and returns whether all went well."""
    events, samples, failed = Counter(), 0, 0
    for seed in seeds:
        world = World(seed, steps)
        if problems := world.run():
            print(f"Seed {seed}: {'; '.join(problems)}", flush=True)
        events, samples, failed = events + world.events, samples + len(world.samples), failed + bool(problems)
    print(f"Simulated {samples:,} samples and {events.total():,} events from {len(seeds)} seeds: {failed} failed.")
    return not failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=[0, 100], metavar=("FIRST", "END"))
    logging.disable()
    sys.exit(not simulate(range(*parser.parse_args().seeds)))
