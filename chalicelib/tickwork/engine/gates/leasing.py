"""Taking, renewing and releasing locks, for runs and for any other process.

Waiters line up in order of arrival. Each writes one ticket and then only reads, and a release wakes only the first.

    waiter:  writes its ticket ... looks at the lock again
    holder:  releases ............ looks at the line

Whichever write is later, its author sees the other's, so no release goes unnoticed.
"""

from contextlib import suppress
from dataclasses import dataclass

from tickwork.aws.connection import Conflict
from tickwork.aws.table import LINE_PAGE
from tickwork.engine import Engine
from tickwork.errors import LockLost
from tickwork.model.instants import Micros
from tickwork.model.locks import StoredLock, Ticket
from tickwork.model.policies import Lock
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
        if resuming and not lock.kept_for(ticket.run, now):
            raise LockLost(f"lock {policy.name!r} reached its at_most_for, or was unlocked, between two invocations")
        # The lock may be this owner's already: a grant whose answer was lost.
        if not lock.held_by(owner, now):
            if _must_wait(engine, lock, ahead, ours, now):
                return Busy(lock, len(ahead), in_line)
            grant = (
                lock.resumed(owner, ticket.run, now)
                if resuming
                else lock.granted_to(owner, policy, ticket.run, holder, now)
            )
            try:
                lock = engine.table.save(grant)
            except Conflict:
                continue
        if in_line is not False:
            engine.table.delete(ticket)
        return lock
    raise AssertionError


def _must_wait(engine: Engine, lock: StoredLock, ahead: list[Ticket], ours: bool, now: Micros) -> bool:
    if lock.is_taken(now):
        return True
    if ours and (lock.kept_at(now) or now < lock.not_before):
        return False
    if lock.is_reserved(now) or (lock.kept and lock.is_kept(engine.table.unfinished(lock.run), now)):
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

    renewed = engine.table.change(lock, StoredLock.renewed, owner, now)
    if not renewed.held_by(owner, now):
        raise LockLost(f"Lock {lock.name!r} has lapsed or been unlocked, and may be someone else's.")
    return renewed


def release(engine: Engine, lock: StoredLock) -> bool:
    """Lets go, and returns whether the lock was still this owner's."""
    now = engine.host.now()
    after = engine.table.change(lock, StoredLock.released, lock.owner, now)
    wake_first(engine, lock.name)
    return (after.token, after.until) == (lock.token, now)


def keep(engine: Engine, lock: StoredLock) -> None:
    """Ends the lease, but keeps the lock for the next invocation of its run."""
    engine.table.change(lock, StoredLock.kept_between_invocations, lock.owner, engine.host.now())


def unlock(engine: Engine, name: str) -> bool:
    """Frees a lock at once, and returns whether anyone had it."""
    lock, _ = engine.table.lock(name)
    after = engine.table.change(lock, StoredLock.unlocked, lock.token, engine.host.now())
    wake_first(engine, name)
    return after is not lock


def wake_first(engine: Engine, name: str) -> None:
    now = engine.host.now()
    lock, line = engine.table.lock(name)
    if line and line[0].queue and not lock.leased(now):
        engine.wake([Wakeup("run", line[0].waiter, now, line[0].queue)])
