"""Watching over one execution: renewing its leases, saving its progress, and deciding when it must stop."""

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from tickwork.aws.items import Key
from tickwork.engine import Engine
from tickwork.engine.gates import lock as locks
from tickwork.engine.worker import reports
from tickwork.engine.worker.launch import launch
from tickwork.engine.worker.perform import Assignment
from tickwork.errors import AwsError, LockLost
from tickwork.model.instants import LEASE, RENEW_EVERY, SECOND, SKEW, Micros, show_span
from tickwork.model.locks import StoredLock
from tickwork.model.policies import Retry
from tickwork.model.runs import Ending, Outcome, StoredRun
from tickwork.model.tasks import TaskSpec
from tickwork.process.execution import Cause, Deadline, Exit

# Between the exception and the kill.
GRACE: Micros = 2 * SECOND
# What is kept of Lambda's time for recording the outcome.
RESERVE: Micros = 5 * SECOND
# A task is dead this long before its lease lapses, which covers the next holder's clock being ahead.
_LEASE_MARGIN: Micros = 2 * SKEW + SECOND
# How often to look for a cancellation: this often at first, and less often as the task goes on.
_LOOK_OFTEN: Micros = 2 * SECOND
_LOOK_SELDOM: Micros = 5 * SECOND
_POLL = 0.2

_STOPS: dict[Cause, tuple[Outcome, str]] = {
    "timeout": ("timed_out", "Timed out after {timeout}."),
    "at_most_for": ("timed_out", "Timed out: it reached its lock's at_most_for."),
    "lambda": ("timed_out", "Timed out: the worker's Lambda was about to end. continue_later() gets past that."),
    "lease": ("crashed", "Stopped, because its lease couldn't be renewed in time."),
    "lost": ("crashed", "Stopped, because its lease or its lock was lost."),
    "cancel": ("cancelled", "Cancelled."),
}


def cut_short(outcome: Outcome, error: str, retry: Retry | None, traceback: str | None = None) -> Ending:
    kind = TimeoutError if outcome == "timed_out" else BaseException
    return Ending(outcome, error=error, traceback=traceback, retryable=retry is not None and retry.covers(kind))


def dead_by(instant: Micros, cause: Cause, grace: Micros = GRACE) -> Deadline:
    return Deadline(instant - grace, instant, cause)


def earliest(deadlines: list[Deadline]) -> Deadline:
    first = min(deadlines, key=lambda deadline: deadline.soft)
    return replace(first, hard=min(deadline.hard for deadline in deadlines))


@dataclass
class Supervisor:
    engine: Engine
    task: TaskSpec
    run: StoredRun
    lock: StoredLock | None
    # When the worker's Lambda ends, if it is one.
    ends: Micros | None

    def __post_init__(self) -> None:
        now = self.engine.host.now()
        self.progress = self.run.progress
        self._owner = self.run.owner
        self._lease = self.run.due or 0
        self._began, self._looked, self._saved = now, now, now - SECOND
        self._limits: list[Deadline] = []
        if self.task.timeout is not None:
            self._limits.append(dead_by(now + self.task.timeout + GRACE, "timeout"))
        if self.lock and self.lock.cap is not None:
            self._limits.append(dead_by(self.lock.cap, "at_most_for", min(GRACE, (self.lock.cap - now) // 10)))
        if self.ends is not None:
            left = self.ends - now
            self._limits.append(dead_by(self.ends - min(RESERVE, left // 5), "lambda", min(GRACE, left // 10)))

    def execute(self) -> Ending:
        self._upkeep()
        deadline = self._deadline()
        if deadline.soft <= self.engine.host.now():
            return self._ending(Exit(None, deadline.cause))
        stops_at = min((limit.soft for limit in self._limits), default=None)
        assignment = Assignment(self.run, lock_token=self.lock.token if self.lock else None, stops_at=stops_at)
        with closing(launch(self.engine, assignment, deadline)) as execution:
            while True:
                ended = execution.wait(_POLL)
                self.progress = execution.progress() or self.progress
                if ended:
                    return self._ending(ended)
                self._upkeep()
                if deadline != (deadline := self._deadline()):
                    execution.set_deadline(deadline)

    def _deadline(self) -> Deadline:
        leases = [self._lease]
        if self.lock and (self.lock.cap is None or self.lock.until < self.lock.cap + SKEW):
            leases.append(self.lock.until)
        return earliest([*self._limits, dead_by(min(leases) - _LEASE_MARGIN, "lease")])

    def _upkeep(self) -> None:
        now = self.engine.host.now()
        if any(limit.cause == "lost" for limit in self._limits):
            return
        try:
            if now >= self._lease - LEASE + RENEW_EVERY and now >= self._saved + SECOND:
                self._renew(now)
            elif self.progress != self.run.progress and now >= self._saved + SECOND:
                self._save(now)
            if now >= self._looked + min(max((now - self._began) // 20, _LOOK_OFTEN), _LOOK_SELDOM):
                self._look(now)
        except AwsError as error:
            reports.trouble(self.engine, self.run, "run.upkeep_failed", str(error))
        except LockLost:
            self._limits.append(Deadline(now, now, "lost"))
        if self.run.cancelling and not any(limit.cause == "cancel" for limit in self._limits):
            self._limits.append(dead_by(now + GRACE, "cancel"))

    def _save(self, now: Micros, **changes: Any) -> None:
        self._saved = now
        self.run = self._change(self.run, progress=self.progress, **changes)
        self._looked = self._looked if self.lock else now

    def _change(self, run: StoredRun, **changes: Any) -> StoredRun:
        run = self.engine.table.change(run, lambda found: replace(found, **changes) if self._ours(found) else None)
        if not self._ours(run):
            raise LockLost(f"Run {run.id} is no longer this worker's.")
        return run

    def _ours(self, run: StoredRun) -> bool:
        return run.owned_by(self._owner)

    def _renew(self, now: Micros) -> None:
        """A lease counts from before the request was sent, however long the answer takes."""
        self._saved = now
        if self.lock:
            self.lock = locks.renew(self.engine, self.lock)
        self._save(now, due=now + LEASE)
        self._lease = now + LEASE

    def _look(self, now: Micros) -> None:
        """Notices a cancellation or an unlock between renewals."""
        self._looked = now
        found = self.engine.table.get_all(map(Key.of, filter(None, (self.run, self.lock))))
        run, lock = found.get(Key.of(self.run)), self.lock and found.get(Key.of(self.lock))
        if not isinstance(run, StoredRun) or not self._ours(run):
            raise LockLost
        if self.lock and not (isinstance(lock, StoredLock) and lock.owner == self._owner):
            raise LockLost
        self.run = run

    def _ending(self, ended: Exit) -> Ending:
        traceback = ended.ending.traceback if ended.ending else None
        if ended.cause:
            outcome, error = _STOPS[ended.cause]
            error = error.format(timeout=show_span(self.task.timeout or 0))
            return cut_short(outcome, error, self.task.retry, traceback)
        if ended.ending is None or ended.death:
            return cut_short("crashed", f"Crashed: {ended.death}.", self.task.retry, traceback)
        return ended.ending
