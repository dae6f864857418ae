"""Calling the `on_failure` hooks of a run that has failed or was missed."""

from contextlib import closing

from tickwork.engine import Engine, reports
from tickwork.engine.worker.launch import launch
from tickwork.engine.worker.perform import Assignment
from tickwork.engine.worker.supervise import dead_by
from tickwork.model.deadlines import GRACE, RESERVE
from tickwork.model.instants import SECOND, Micros
from tickwork.model.runs import StoredRun

# For all of a run's hooks together, so that they end inside the lease.
_HOOKS_TIME: Micros = 45 * SECOND


def call_hooks(engine: Engine, run: StoredRun, ends: Micros | None) -> None:
    count = len(engine.registry.hooks)
    for position in range(count):
        until = engine.host.now() + _HOOKS_TIME // count
        _call_hook(engine, position, run, until if ends is None else min(until, ends - RESERVE))


def _call_hook(engine: Engine, position: int, run: StoredRun, until: Micros) -> None:
    """In a process of its own, like a task, so that a hook that hangs or crashes harms nothing."""
    hook = engine.registry.hooks[position]
    deadline = dead_by(until, "timeout", min(GRACE, (until - engine.host.now()) // 10))
    with closing(launch(engine, Assignment(run, hook=position), deadline)) as called:
        while (ended := called.wait(1)) is None:
            pass
    if ended.cause or ended.ending is None or ended.ending.outcome != "succeeded":
        why = "it timed out" if ended.cause else ended.ending.traceback if ended.ending else ended.death
        reports.trouble(engine, run, "hook.failed", f"on_failure hook {getattr(hook, '__name__', hook)} failed: {why}")
