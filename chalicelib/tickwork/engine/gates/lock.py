"""Taking, renewing and releasing locks, for runs and for any other process.

Waiters line up in order of arrival. Each writes one ticket and then only reads, and a release wakes only the first.

    waiter:  writes its ticket ... looks at the lock again
    holder:  releases ............ looks at the line

Whichever write is later, its author sees the other's, so no release goes unnoticed.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from tickwork.aws.table import LINE_PAGE, Conflict
from tickwork.engine import Engine
from tickwork.errors import LockLost
from tickwork.model.instants import Micros
from tickwork.model.locks import StoredLock, Ticket
from tickwork.model.policies import Lock
from tickwork.model.runs import StoredRun
from tickwork.model.wakeups import Wakeup


@dataclass(frozen=True)
class Busy:
    lock: StoredLock
    # How many are ahead in the line, up to a page of them.
    ahead: int
    # Whether the caller's ticket is in the line; None if the line is too long to tell.
    in_line: bool | None

    @property
    def holder(self) -> str:
        return f"run {self.lock.run}" if self.lock.run else self.lock.holder or "a waiter"


def ticket_of(run: StoredRun, lock: str) -> Ticket:
    return Ticket(lock=lock, waiter=run.id, since=run.requested or run.scheduled, queue=run.queue)


def take(
    engine: Engine, policy: Lock, ticket: Ticket, owner: str, *, holder: str | None = None, resuming: bool = False
) -> StoredLock | Busy:
    """One try for the lock. With `resuming`, raises LockLost unless it has been kept for the ticket's run."""
    for _ in engine.table.tries():
        now = engine.host.now()
        lock, line = engine.table.lock(policy.name)
        ahead = [other for other in line if other.order < ticket.order]
        in_line = None if len(ahead) >= LINE_PAGE else any(other.order == ticket.order for other in line)
        ours = ticket.run is not None and lock.run == ticket.run
        if resuming and not (ours and lock.kept_at(now)):
            raise LockLost(f"lock {policy.name!r} reached its at_most_for, or was unlocked, between two invocations")
        # The lock may be this owner's already: a grant whose answer was lost.
        if lock.owner != owner or not lock.leased(now):
            if _must_wait(engine, lock, ahead, ours, now):
                return Busy(lock, len(ahead), in_line)
            grant = lock.leased_to(owner, now) if resuming else lock.granted_to(owner, policy, ticket.run, holder, now)
            try:
                lock = engine.table.save(grant)
            except Conflict:
                continue
        if in_line is not False:
            engine.table.delete(ticket)
        return lock
    raise AssertionError


def _must_wait(engine: Engine, lock: StoredLock, ahead: list[Ticket], ours: bool, now: Micros) -> bool:
    if lock.leased(now):
        return True
    if ours and (lock.kept_at(now) or now < lock.not_before):
        return False
    if now < lock.not_before or (lock.kept_at(now) and engine.table.unfinished(lock.run)):
        return True
    for ticket in ahead:
        if not ticket.forfeited(lock, now) and (ticket.run is None or engine.table.unfinished(ticket.run)):
            return True
        engine.table.delete(ticket)
    return False


def join(engine: Engine, ticket: Ticket) -> None:
    with suppress(Conflict):
        engine.table.save(ticket)


def leave(engine: Engine, ticket: Ticket) -> None:
    engine.table.delete(ticket)
    wake_first(engine, ticket.lock)


def renew(engine: Engine, lock: StoredLock) -> StoredLock:
    """Raises LockLost unless the lock is still this owner's."""
    owner, now = lock.owner or "", engine.host.now()

    def ours(found: StoredLock) -> bool:
        return found.owner == owner and found.leased(now)

    renewed = engine.table.change(lock, lambda found: found.leased_to(owner, now) if ours(found) else None)
    if not ours(renewed):
        raise LockLost(f"Lock {lock.name!r} has lapsed or been unlocked, and may be someone else's.")
    return renewed


def release(engine: Engine, lock: StoredLock, *, keep: bool = False, unused: bool = False) -> bool:
    """Lets go, and returns True, if the lock is still this owner's. `keep` is for a run that continues later.

    A grant that went `unused` doesn't keep others out for `at_least_for`.
    """
    now = engine.host.now()

    def let_go(found: StoredLock) -> StoredLock | None:
        if found.owner != lock.owner:
            return None
        return replace(found.released(now, keep=keep), not_before=0 if unused and not keep else found.not_before)

    after = engine.table.change(lock, let_go)
    if not keep:
        wake_first(engine, lock.name)
    return (after.token, after.until) == (lock.token, now)


def clear(engine: Engine, name: str, applies: Callable[[StoredLock], bool], *, reservation: bool = False) -> bool:
    """Frees a lock that its owner can't: an operator's unlock, or the lock of a run that has ended without it."""
    now = engine.host.now()
    lock, _ = engine.table.lock(name)
    found = applies(lock)

    def freed(current: StoredLock) -> StoredLock | None:
        if current.token != lock.token or not applies(current):
            return None
        return replace(current.released(now), not_before=0 if reservation else current.not_before)

    engine.table.change(lock, freed)
    wake_first(engine, name)
    return found


def wake_first(engine: Engine, name: str) -> None:
    now = engine.host.now()
    lock, line = engine.table.lock(name)
    if line and line[0].queue and not lock.leased(now):
        engine.wake([Wakeup("run", line[0].waiter, now, line[0].queue)])
