"""Tickwork: one whole tick, after the tick before it."""

from tests.benchmarks.programs import measuring
from tests.benchmarks.programs.clock import SetClock
from tickwork import Scheduler


def tick(previous, at, delay=0):
    clock, scheduler = SetClock(), Scheduler()
    clock.set(previous)
    scheduler.dispatch()
    clock.set(at)
    return {**measuring.measured(scheduler.dispatch, delay), "megabytes": measuring.peak_megabytes()}


if __name__ == "__main__":
    measuring.main(tick)
