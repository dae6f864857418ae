"""`make soak`: seeded histories until enough occurrences have been checked. `--seed N --occurrences 1` replays one."""

import argparse
import os
import sys
from multiprocessing import Pool

import tests.conftest  # noqa: F401  (dummy credentials)
from tests.integration.simulation.world import simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--occurrences", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    seeds = occurrences = executions = failures = 0
    # Processes are replaced often, because the memory of killed actors is never freed.
    with Pool(options.processes, maxtasksperchild=20) as pool:
        results = pool.imap(simulate, range(options.seed, options.seed + options.occurrences))
        while occurrences < options.occurrences and failures < 10:
            result = next(results)
            if result.broken:
                failures += 1
                print(f"seed {options.seed + seeds}: {result.broken[0]}", flush=True)
            seeds += 1
            occurrences += result.occurrences
            executions += result.executions
    print(f"{seeds} seeds, {occurrences:,} occurrences, {executions:,} executions: {failures} seeds broke a promise")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
