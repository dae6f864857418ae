"""The worker: one wake-up, and at most one run."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from tickwork.aws.table import Conflict
from tickwork.engine import Engine
from tickwork.engine.current_run import CHAIN, Chain
from tickwork.engine.gates import lock as locks
from tickwork.engine.tick import reconcile
from tickwork.engine.worker import finish as aftermath
from tickwork.engine.worker import reports
from tickwork.engine.worker.admit import Admission, Claim
from tickwork.engine.worker.settle import Settlement
from tickwork.engine.worker.supervise import Supervisor, cut_short
from tickwork.errors import AwsError, DefinitionError, NewerFormat, NotDeployed, RunNotFound
from tickwork.model import names
from tickwork.model.instants import SECOND, Micros
from tickwork.model.jobs import StoredJob
from tickwork.model.runs import Ending, RunState, StoredRun
from tickwork.model.wakeups import WRITER_HORIZON, Wakeup

_MAX_SLEEP: Micros = 5 * SECOND
_KEEP_RECORDING: Micros = 45 * SECOND
_MAX_INLINE = 200


def work(engine: Engine, messages: Iterable[str], ends: Micros | None, *, in_lambda: bool = True) -> None:
    """Handles each message. A task's failure is data, so this raises only when AWS itself has failed."""
    began = engine.host.now()
    for body in messages:
        try:
            wakeup = Wakeup.from_json(body)
        except ValueError as error:
            engine.telemetry.log("wakeup.unreadable", f"Dropped a message: {error}", level="warning")
            continue
        with CHAIN.holding(Chain(wakeup.hops + 1 if in_lambda else 0)) as chain:
            _handle(engine, wakeup, ends)
            # At the end of a chain, what can't be sent on is done here, while the invocation is still young.
            for _ in range(_MAX_INLINE):
                if not chain.held or (now := engine.host.now()) > began + _MAX_SLEEP:
                    break
                if (held := chain.held.pop(0)).queue == wakeup.queue and held.at <= now:
                    _handle(engine, held, ends)


def _handle(engine: Engine, wakeup: Wakeup, ends: Micros | None) -> None:
    if not _sleep_until(engine, wakeup):
        return
    try:
        claim = _claim(engine, wakeup, ends)
    except (NewerFormat, RunNotFound) as error:
        engine.telemetry.log("item.left_alone", str(error), level="warning")
        return
    if claim:
        _run(engine, claim, ends)


def _sleep_until(engine: Engine, wakeup: Wakeup) -> bool:
    """Returns False for a wake-up that has come too early to wait for."""
    early = wakeup.at - engine.host.now()
    if early > _MAX_SLEEP:
        engine.wake([wakeup] if early <= WRITER_HORIZON else [])
        return False
    while early > 0:
        engine.host.sleep(early / SECOND)
        early = wakeup.at - engine.host.now()
    return True


def _claim(engine: Engine, wakeup: Wakeup, ends: Micros | None) -> Claim | None:
    owner = names.new_token()
    for _ in engine.table.tries():
        now = engine.host.now()
        item, halt = engine.table.target(wakeup)
        if item is None or halt.since is not None:
            return None
        has_turn = False
        with suppress(Conflict):
            if _set_aside_if_broken(engine, item):
                return None
            if isinstance(item, StoredJob):
                visit = Settlement(engine, item, owner, wakeup.queue)
                has_turn = visit.settle(now)
                if visit.mine and visit.mine.owned_by(owner) and has_turn:
                    return visit.mine, None
                visit.hand_back()
                if visit.mine is None:
                    return None
                item, wakeup = visit.mine, wakeup._replace(kind="run", name=visit.mine.id)
            if item.finished:
                aftermath.close_out(engine, item, now, ends)
            elif item.state is RunState.RUNNING and (item.due or 0) <= now:
                _recover(engine, item, now)
            return Admission(engine, item, owner, wakeup.queue).claim(has_turn=has_turn)
    raise AssertionError


def _set_aside_if_broken(engine: Engine, item: StoredJob | StoredRun) -> bool:
    fault = item.fault
    if fault is None and isinstance(item, StoredJob) and item.due is not None:
        try:
            item.timing.parse()
        except (DefinitionError, OverflowError) as error:
            fault = f"the stored schedule can't be used: {error}"
    if fault and engine.table.set_aside(item, fault):
        keys = {"job": item.name} if isinstance(item, StoredJob) else {"run_id": item.id}
        engine.telemetry.log("item.set_aside", fault, level="error", metrics={"RunsFailed": 1}, **keys)
        if isinstance(item, StoredJob) and item.name in engine.registry.jobs:
            reconcile.invalidate(engine)
    return fault is not None


def _recover(engine: Engine, run: StoredRun, now: Micros) -> None:
    """Ends an attempt whose lease has lapsed. Its task is dead by now: the guard has seen to that."""
    task = engine.task_of(run)
    retry = task.retry if task else None
    ending = cut_short("crashed", "Crashed: its worker died, or lost touch for longer than its lease.", retry)
    run = engine.table.save(replace(run, owner=names.new_token()).ended(ending, retry, now, hooks=engine.has_hooks))
    aftermath.follow_up(engine, run)
    aftermath.leave_lock(engine, run)


def _run(engine: Engine, claim: Claim, ends: Micros | None) -> None:
    run, lock = claim
    task = engine.task_of(run)
    assert task is not None
    reports.started(engine, run)
    supervisor = Supervisor(engine, task, run, lock, ends)
    ending = supervisor.execute()
    continues = ending.outcome is None
    if continues and supervisor.lock:
        # Before the run is queued again, so that the lock is never there for the taking.
        locks.release(engine, supervisor.lock, keep=True)
    recorded = _record(engine, supervisor, run.owner, ending)
    if supervisor.lock and not continues:
        with suppress(AwsError):  # It lapses by itself.
            locks.release(engine, supervisor.lock)
    if recorded is None:
        reports.trouble(engine, run, "run.lost", "Another worker took the run over, so this outcome isn't recorded.")
        return
    aftermath.follow_up(engine, recorded)
    if continues and recorded.finished:
        aftermath.leave_lock(engine, recorded)


def _record(engine: Engine, supervisor: Supervisor, owner: str | None, ending: Ending) -> StoredRun | None:
    """Stores the outcome, if the run is still this worker's. It keeps trying: otherwise a success becomes a crash."""
    now = engine.host.now()
    give_up = min(now + _KEEP_RECORDING, supervisor.ends or now + _KEEP_RECORDING)

    def ended(run: StoredRun) -> StoredRun | None:
        if not run.owned_by(owner):
            return None
        run = replace(run, progress=supervisor.progress)
        return run.ended(ending, supervisor.task.retry, now, hooks=engine.has_hooks)

    while True:
        try:
            run = engine.table.change(supervisor.run, ended)
        except AwsError as error:
            if isinstance(error, NotDeployed) or engine.host.now() + SECOND >= give_up:
                raise
            engine.host.sleep(1)
        else:
            return run if run.owner == owner else None
