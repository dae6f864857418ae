"""A lock as it is stored, and the line of those who wait for it."""

from dataclasses import dataclass, replace

from tickwork.model.instants import LEASE, SECOND, SKEW, Micros
from tickwork.model.names import stamp
from tickwork.model.policies import Lock
from tickwork.model.runs import StoredRun
from tickwork.model.stored import Stored, require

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

    @classmethod
    def of(cls, run: StoredRun, lock: str) -> "Ticket":
        return cls(lock=lock, waiter=run.id, since=run.asked, queue=run.queue)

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

    def held_by(self, owner: str | None, now: Micros) -> bool:
        return self.owner == owner and self.leased(now)

    def kept_for(self, run: str | None, now: Micros) -> bool:
        return run is not None and self.run == run and self.kept_at(now)

    def is_taken(self, now: Micros) -> bool:
        """Whether a lease keeps everyone else out."""
        return self.leased(now)

    def is_reserved(self, now: Micros) -> bool:
        """Whether `at_least_for` keeps other runs out."""
        return now < self.not_before

    def is_kept(self, keeper: StoredRun | None, now: Micros) -> bool:
        """Whether it is waiting for the next invocation of its run, which is `keeper`."""
        return self.kept_at(now) and keeper is not None and not keeper.finished

    def next_token(self, now: Micros) -> int:
        # Starting from the clock keeps tokens growing after an idle lock's item has expired.
        return (self.token or now) + 1

    def granted_to(self, owner: str, policy: Lock, run: str | None, holder: str | None, now: Micros) -> "StoredLock":
        require(not self.is_taken(now))
        at_most = policy.at_most
        return replace(
            self,
            token=self.next_token(now),
            fault=None,
            run=run,
            holder=holder,
            granted=now,
            cap=at_most and now + at_most,
            not_before=now + policy.at_least if policy.at_least else 0,
            kept=False,
        )._leased_to(owner, now)

    def resumed(self, owner: str, run: str | None, now: Micros) -> "StoredLock":
        require(self.kept_for(run, now) and not self.is_taken(now))
        return self._leased_to(owner, now)

    def renewed(self, owner: str, now: Micros) -> "StoredLock":
        require(self.held_by(owner, now))
        return self._leased_to(owner, now)

    def released(self, owner: str | None, now: Micros) -> "StoredLock":
        require(self.owner == owner)
        return replace(self, owner=None, until=now, kept=False)

    def kept_between_invocations(self, owner: str | None, now: Micros) -> "StoredLock":
        return replace(self.released(owner, now), kept=True)

    def handed_back(self, owner: str | None, now: Micros) -> "StoredLock":
        """Undoes a grant that went unused, so it doesn't keep others out for `at_least_for`."""
        return replace(self.released(owner, now), not_before=0)

    def abandoned_by(self, run: str, now: Micros) -> "StoredLock":
        """Frees a lock that was kept for a run whose attempt has ended between two invocations."""
        require(self.run == run and self.kept and not self.leased(now))
        return self.released(self.owner, now)

    def unlocked(self, token: int, now: Micros) -> "StoredLock":
        require(self.token == token and (self.leased(now) or self.kept_at(now) or self.is_reserved(now)))
        return self.handed_back(self.owner, now)

    def _leased_to(self, owner: str, now: Micros) -> "StoredLock":
        # A task is stopped at the cap by its own worker's clock, which may be behind the next holder's.
        latest = now + LEASE if self.cap is None else self.cap + (SKEW if self.run else 0)
        return replace(self, owner=owner, until=min(now + LEASE, latest))
