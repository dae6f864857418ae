"""The lock: a run whose task names one starts only while it holds it."""

from tickwork.engine import Engine
from tickwork.engine.gates import leasing
from tickwork.engine.gates.contract import Candidate, End, Go, Stay, Verdict
from tickwork.errors import DefinitionError, LockLost
from tickwork.model.locks import StoredLock, Ticket
from tickwork.model.policies import Lock
from tickwork.model.runs import Dismissal, Ending, RunState, StoredRun
from tickwork.model.waits import Wait


def admit(candidate: Candidate) -> Verdict:
    engine, run, task = candidate.engine, candidate.run, candidate.task
    try:
        policy = task.lock_for(run.args, run.kwargs)
        return _take(candidate, policy) if policy else Go()
    except DefinitionError as error:
        return candidate.dismissed(Dismissal(RunState.FAILED, error=f"DefinitionError: {error}"))
    except LockLost as error:
        ending, now = Ending.cut_short("timed_out", f"Timed out: {error}.", task.retry), engine.host.now()
        return End(run.failed_between_invocations(ending, task.retry, now, hooks=engine.has_hooks_for(run)))


def _take(candidate: Candidate, policy: Lock) -> Verdict:
    engine, run = candidate.engine, candidate.run
    ticket, resuming = Ticket.of(run, policy.name), run.continuing and run.lock == policy.name
    found = leasing.take(engine, policy, ticket, candidate.owner, resuming=resuming)
    if isinstance(found, leasing.Busy):
        if found.lock.run == run.id and found.lock.leased(engine.host.now()):
            return Stay(run)  # A duplicate of this wake-up got there first.
        if policy.busy == "skip" and not run.attempts:
            reason = f"lock {policy.name!r} was busy: {found.holder} had it"
            return candidate.dismissed(Dismissal(RunState.SKIPPED, reason))
        if found.in_line is False or not run.in_line:
            leasing.join(engine, ticket)
            found = leasing.take(engine, policy, ticket, candidate.owner, resuming=resuming)
    if not isinstance(found, leasing.Busy):
        candidate.lock = found
        return Go()
    # No release will mark the end of at_least_for, so the first in line sets its own alarm.
    now = engine.host.now()
    reserved = found.ahead == 0 and not found.lock.leased(now) and found.lock.is_reserved(now)
    due = min(filter(None, (found.lock.not_before, run.expiry(candidate.task.expires)))) if reserved else run.due
    return Stay(run.made_to_wait(Wait("lock", policy.name), due))


def hand_back(engine: Engine, run: StoredRun, lock: StoredLock) -> None:
    """Returns a grant that went unused, because the run couldn't be claimed."""
    if lock.kept and not run.finished:
        leasing.keep(engine, lock)
        return
    change = StoredLock.released if run.attempts else StoredLock.handed_back
    engine.table.change(lock, change, lock.owner, engine.host.now())
    leasing.wake_first(engine, lock.name)


def leave(engine: Engine, run: StoredRun, lock: StoredLock | None) -> None:
    if lock:
        leasing.release(engine, lock)
    elif run.lock is not None and not run.continuing:
        if run.in_line:
            engine.table.delete(Ticket.of(run, run.lock))
        engine.table.change(engine.table.lock(run.lock)[0], StoredLock.abandoned_by, run.id, engine.host.now())
        leasing.wake_first(engine, run.lock)
