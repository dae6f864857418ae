"""The lock: a run whose task names one starts only while it holds one of its places."""

from tickwork.engine import Engine
from tickwork.engine.gates import deadlock, leasing
from tickwork.engine.gates.contract import Candidate, End, Gate, Go, Stay, Verdict
from tickwork.errors import LockLost
from tickwork.model.attempts import Ending
from tickwork.model.lines import Line, Ticket
from tickwork.model.locks import StoredLock
from tickwork.model.policies import Lock
from tickwork.model.raised import describe, misuse
from tickwork.model.runs import Dismissal, RunState, StoredRun
from tickwork.model.stored import replace


def admit(candidate: Candidate) -> Verdict:
    run = candidate.run
    if (policy := candidate.task.lock_for(*candidate.arguments)) is None:
        return Go()
    if run.is_undo and policy.name in run.locks_kept:
        return Go()  # The run whose step it undoes keeps that lock for it.
    resuming = run.continuing and run.lock == policy.name and not run.in_line
    return _resume(candidate, policy) if resuming else _take(candidate, policy)


def _resume(candidate: Candidate, policy: Lock) -> Verdict:
    engine, run, retry = candidate.engine, candidate.run, candidate.task.retry
    try:
        candidate.lock = leasing.resume(engine, policy, run.id, candidate.owner)
    except LockLost as error:
        ending = Ending.cut_short("timed_out", f"Timed out: {error}.", retry)
        ending = run.stopped_by_unlock(retry) if run.unlocked else replace(ending, loses_lock=True)
        return End(run.failed_between_invocations(ending, retry, engine.host.now(), hooks=engine.has_hooks_for(run)))
    return Go() if candidate.lock else Stay(run)


def _take(candidate: Candidate, policy: Lock) -> Verdict:
    engine, run, line = candidate.engine, candidate.run, Line("lock", policy.name)
    ticket = Ticket.of(run, line)
    found = leasing.take(engine, policy, ticket, candidate.owner)
    if isinstance(found, leasing.Busy):
        if found.view.place_of(run.id, engine.host.now()):
            return Stay(run)  # A duplicate of this wake-up got there first.
        if policy.busy == "skip" and not run.attempts:
            reason = f"lock {policy.name!r} was busy: {found.holder} had it"
            return candidate.dismissed(Dismissal(RunState.SKIPPED, reason))
        if candidate.must_join(line) or found.lacks(ticket):
            candidate.join(line)
            found = leasing.take(engine, policy, ticket, candidate.owner)
    if not isinstance(found, leasing.Busy):
        candidate.lock = found
        return Go()
    if run.parentage and run.parentage.locks and (cycle := deadlock.cycle_of(engine, run, policy.name)):
        # Two of them may see the cycle at once, so all agree on which is to fail.
        victim = max(cycle, key=lambda waiter: (waiter.run.asked, waiter.run.id)).run
        if victim.id == run.id:
            error = deadlock.in_words(cycle)
            return candidate.dismissed(Dismissal(RunState.FAILED, error=error, raised=describe(misuse(error))))
        engine.nudge("run", victim.id, victim.queue)
    now = engine.host.now()
    if found.ahead == 0 and any(place.is_reserved(now) and not place.leased(now) for place in found.view.places):
        leasing.call_next(engine, policy.name, policy.limit)  # No release will mark the end of at_least_for.
    return candidate.lined_up(line)


def hand_back(engine: Engine, run: StoredRun, lock: StoredLock) -> None:
    """Returns a grant that went unused, because the run can't start after all."""
    if lock.kept and not run.finished:
        leasing.keep(engine, lock, unwinds=run.unwinds)
        return
    change = StoredLock.released if run.attempts else StoredLock.handed_back
    engine.table.change(lock, change, lock.owner, engine.host.now())
    leasing.call_next(engine, lock.name, lock.limit)


def leave(engine: Engine, run: StoredRun, lock: StoredLock | None) -> None:
    if lock:
        leasing.release(engine, lock)
    elif run.lock is not None and run.attempts and not run.keeps_lock:
        now = engine.host.now()
        if place := engine.table.lock(run.lock).place_of(run.id, now):
            engine.table.change(place, StoredLock.abandoned_by, run.id, now)
        leasing.call_next(engine, run.lock)


GATE = Gate(admit, leave, "lock", leasing.call_next)
