"""What follows a change in a run's state: its log line, its lock, its job's next run, and the failure hooks."""

from contextlib import closing
from dataclasses import replace

from tickwork.aws.table import Conflict
from tickwork.engine import Engine
from tickwork.engine.gates import lock as locks
from tickwork.engine.worker import reports
from tickwork.engine.worker.launch import launch
from tickwork.engine.worker.perform import Assignment
from tickwork.engine.worker.supervise import GRACE, RESERVE, dead_by
from tickwork.model.instants import LEASE, SECOND, Micros
from tickwork.model.runs import StoredRun

# For all of a run's hooks together, so that they end inside the lease.
_HOOKS_TIME: Micros = 45 * SECOND


def follow_up(engine: Engine, run: StoredRun) -> None:
    """After the write that ended an attempt or the run. If the worker dies here, reminders do the same later."""
    reports.ended(engine, run)
    engine.announce(run)
    _pass_the_turn(engine, run)


def _pass_the_turn(engine: Engine, run: StoredRun) -> None:
    if run.finished and run.followed and run.job:
        engine.nudge(run.job, run.queue)


def leave_lock(engine: Engine, run: StoredRun) -> None:
    """For a run that ended, or failed an attempt, while no worker was holding its lock for it."""
    if run.lock is None:
        return
    if run.in_line:
        engine.table.delete(locks.ticket_of(run, run.lock))
    now = engine.host.now()
    locks.clear(engine, run.lock, lambda lock: lock.run == run.id and lock.kept and not lock.leased(now))


def close_out(engine: Engine, run: StoredRun, now: Micros, ends: Micros | None) -> None:
    """Does what is left for a finished run, under a lease: hooks run again only if their worker dies."""
    if run.due is None or run.due > now:
        return
    hooks = engine.registry.hooks if run.unhooked else []
    try:
        leased = engine.table.save(replace(run, unreported=False, due=now + LEASE if hooks else None))
    except Conflict:
        return
    if run.unreported:
        reports.ended(engine, run)
        _pass_the_turn(engine, run)
        leave_lock(engine, run)
    for position in range(len(hooks)):
        until = engine.host.now() + _HOOKS_TIME // len(hooks)
        _call_hook(engine, position, run, until if ends is None else min(until, ends - RESERVE))
    if hooks:
        engine.table.change(leased, lambda found: replace(found, unhooked=False, due=None) if found.due else None)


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
