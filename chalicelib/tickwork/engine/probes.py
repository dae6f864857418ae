"""Tickwork's own harmless tasks, with which `deploy` and `verify` try a stage."""

from tickwork.model.names import PROBE_PREFIX
from tickwork.model.runs import StoredRun
from tickwork.model.tasks import TaskSpec


def canary() -> str:
    return "alive"


def probe_task(run: StoredRun) -> TaskSpec | None:
    """The task of a run whose name has the probes' prefix. It runs on whichever queue the run was sent to."""
    return TaskSpec(name=run.task, function=canary, queue=run.queue) if run.task == f"{PROBE_PREFIX}canary" else None
