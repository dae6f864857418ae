"""Tickwork: a warm worker's ordinary runs, through the handler of a project."""

import os
import resource
import sys
import time

from tests.benchmarks.programs import ledger, measuring
from tests.benchmarks.programs.clock import SetClock
from tickwork.model.instants import SECOND
from tickwork.model.wakeups import Wakeup


def _processor_time():
    """Of this process, and of the guards and tasks that it has waited for."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def runs(project, count):
    clock = SetClock()
    sys.path.insert(0, project)
    import app

    first = int(app.scheduler.add_job(f"job-{os.getpid()}", "mark", "0 * * * *", args=["run"]).next_run_at.timestamp())

    def run(number):
        clock.set(instant := first + 3600 * number)
        body = Wakeup("job", f"job-{os.getpid()}", instant * SECOND, "default").to_json()
        app.worker({"Records": [{"body": body}]}, None)

    ledger.clear()
    run(0)
    began, cpu, own = time.perf_counter(), _processor_time(), time.process_time()
    for number in range(1, count + 1):
        run(number)
    spent = {"seconds": time.perf_counter() - began, "cpu": _processor_time() - cpu, "own": time.process_time() - own}
    assert len(ledger.marks()) == count + 1
    return {**{name: value / count for name, value in spent.items()}, "megabytes": measuring.peak_megabytes()}


if __name__ == "__main__":
    measuring.main(runs)
