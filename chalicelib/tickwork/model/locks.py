"""A lock as it is stored, and the line of those who wait for it."""

from dataclasses import dataclass, replace

from tickwork.model.instants import LEASE, SECOND, SKEW, Micros
from tickwork.model.names import stamp
from tickwork.model.policies import Lock
from tickwork.model.stored import Stored

# How long a free lock is kept for the first in line. A process polls; a run may have to wait for the next tick.
_PROCESS_PATIENCE: Micros = 5 * SECOND
_RUN_PATIENCE: Micros = 150 * SECOND


@dataclass(frozen=True, kw_only=True)
class Ticket(Stored):
    """A place in a lock's line. It is written once, so waiting costs each waiter a fixed number of writes."""

    lock: str
    # A run's id, or a token for a process.
    waiter: str
    since: Micros
    # A run's queue, or when a process gives up.
    queue: str | None = None
    until: Micros | None = None

    @property
    def order(self) -> str:
        return f"{stamp(self.since)}#{self.waiter}"

    @property
    def run(self) -> str | None:
        return self.waiter if self.queue else None

    def forfeited(self, lock: "StoredLock", now: Micros) -> bool:
        patience = _RUN_PATIENCE if self.run else _PROCESS_PATIENCE
        return now > max(lock.free_at, self.since) + patience or (self.until is not None and now > self.until)


@dataclass(frozen=True, kw_only=True)
class StoredLock(Stored):
    name: str
    token: int = 0
    owner: str | None = None
    # The run that has or last had it, or else a description of the process.
    run: str | None = None
    holder: str | None = None
    granted: Micros = 0
    # The end of the lease, or the moment of release.
    until: Micros = 0
    cap: Micros | None = None
    not_before: Micros = 0
    # The run has called continue_later(): the lock stays its own between invocations, lease or not.
    kept: bool = False

    @property
    def free_at(self) -> Micros:
        return max(self.until, self.not_before)

    def leased(self, now: Micros) -> bool:
        return self.owner is not None and now < self.until

    def kept_at(self, now: Micros) -> bool:
        return self.kept and (self.cap is None or now < self.cap + SKEW)

    def granted_to(self, owner: str, policy: Lock, run: str | None, holder: str | None, now: Micros) -> "StoredLock":
        at_most = policy.at_most
        return replace(
            self,
            # Starting from the clock keeps tokens growing after an idle lock's item has expired.
            token=(self.token or now) + 1,
            fault=None,
            run=run,
            holder=holder,
            granted=now,
            cap=at_most and now + at_most,
            not_before=now + policy.at_least if policy.at_least else 0,
            kept=False,
        ).leased_to(owner, now)

    def leased_to(self, owner: str, now: Micros) -> "StoredLock":
        # A task is stopped by the cap on its own worker's clock, which may be behind the next holder's.
        latest = now + LEASE if self.cap is None else self.cap + (SKEW if self.run else 0)
        return replace(self, owner=owner, until=min(now + LEASE, latest))

    def released(self, now: Micros, *, keep: bool = False) -> "StoredLock":
        return replace(self, owner=None, until=now, kept=keep)
