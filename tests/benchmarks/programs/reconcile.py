"""Tickwork: a project's declarations, from a new process to an empty table and on."""

import importlib
import sys

from tests.benchmarks.programs import measuring
from tests.benchmarks.rig.report import seconds


def reconcile(project, count):
    importlib.import_module("tickwork.scheduler")
    sys.path.insert(0, project)
    times = {"Declaring them": seconds(lambda: importlib.import_module("chalicelib.jobs"))}
    scheduler = sys.modules["chalicelib.jobs"].scheduler
    scheduler.status()
    times["The first tick, which stores them"] = seconds(scheduler.dispatch)
    times["The next tick"] = seconds(scheduler.dispatch)
    times["scheduler.diff()"] = seconds(scheduler.diff)
    assert sum(1 for _ in scheduler.jobs()) == count
    return {label: 1000 * value for label, value in times.items()}


if __name__ == "__main__":
    measuring.main(reconcile)
