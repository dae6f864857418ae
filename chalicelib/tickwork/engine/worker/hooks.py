"""Calling the `on_failure` hooks of a run that has failed or was missed, and the `on_stale` hooks of a job."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from tickwork.engine import Engine, reports
from tickwork.engine.worker.launch import launch
from tickwork.engine.worker.perform import Assignment
from tickwork.engine.worker.supervise import dead_by
from tickwork.model.deadlines import GRACE, RESERVE
from tickwork.model.instants import NEVER, SECOND, Micros
from tickwork.model.jobs import StoredJob
from tickwork.model.runs import StoredRun
from tickwork.process.execution import Exit

# For all the hooks together, so that they end inside the lease.
_HOOKS_TIME: Micros = 45 * SECOND


def call_hooks(engine: Engine, run: StoredRun, ends: Micros | None) -> None:
    _call_each(engine, "on_failure", engine.registry.hooks, Assignment(run), ends)


def call_stale_hooks(engine: Engine, job: StoredJob, ends: Micros | None) -> bool:
    """False if a hook's process died, or didn't get as far as the hook."""
    # This run is never stored. It only names the job in the hooks' log lines.
    label = job.new_run("trigger", engine.host.now(), "stale")
    return _call_each(engine, "on_stale", engine.registry.stale_hooks, Assignment(label, stale_job=job.name), ends)


def _call_each(
    engine: Engine, kind: str, hooks: Sequence[Callable[[Any], object]], assignment: Assignment, ends: Micros | None
) -> bool:
    """Returns whether every hook's process lived, and reported that it had reached its hook."""
    lived = True
    for position, hook in enumerate(hooks):
        until = engine.host.now() + _HOOKS_TIME // len(hooks)
        ended, was_reached = _call_hook(
            engine, replace(assignment, hook=position), min(until, (ends or NEVER) - RESERVE)
        )
        if ended.cause or ended.ending is None or ended.ending.outcome != "succeeded":
            why = "it timed out" if ended.cause else ended.ending.traceback if ended.ending else ended.death
            name = getattr(hook, "__name__", hook)
            reports.trouble(engine, assignment.run, "hook.failed", f"{kind} hook {name} failed: {why}")
        lived = lived and was_reached and bool(ended.cause or ended.ending)
    return lived


def _call_hook(engine: Engine, assignment: Assignment, until: Micros) -> tuple[Exit, bool]:
    """In a process of its own, like a task, so that a hook that hangs or crashes harms nothing."""
    deadline = dead_by(until, "timeout", min(GRACE, (until - engine.host.now()) // 10))
    with closing(launch(engine, assignment, deadline)) as called:
        while (ended := called.wait(1)) is None:
            pass
        return ended, called.progress() is not None
