"""Tickwork: a tick that finds nothing due, after the tick before it."""

from tests.benchmarks.programs import measuring
from tests.benchmarks.programs.clock import SetClock
from tests.benchmarks.rig.meter import metered
from tickwork import Scheduler


def idle_tick(at):
    clock, scheduler = SetClock(), Scheduler()
    clock.set(at - 60)
    scheduler.dispatch()
    clock.set(at)
    with metered() as meter, meter.counting() as usage:
        figures = measuring.measured(scheduler.dispatch)
    assert not usage.messages
    return {**figures, "requests": usage.requests}


if __name__ == "__main__":
    measuring.main(idle_tick)
