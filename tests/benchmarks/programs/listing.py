"""Tickwork: listing every job."""

from tests.benchmarks.programs import measuring
from tickwork import Scheduler


def listing():
    counts = []
    figures = measuring.measured(lambda: counts.append(sum(1 for _ in Scheduler().jobs())))
    return {**figures, "jobs": counts[0], "megabytes": measuring.peak_megabytes()}


if __name__ == "__main__":
    measuring.main(listing)
