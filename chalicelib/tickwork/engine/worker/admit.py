"""What stands between a queued run and its claim: its expiry, its task, its queue, its job's turn and its lock."""

from contextlib import suppress
from dataclasses import dataclass, replace

from tickwork.aws.table import Conflict
from tickwork.engine import Engine
from tickwork.engine.gates import lock as locks
from tickwork.engine.worker import finish as aftermath
from tickwork.engine.worker import reports
from tickwork.engine.worker.settle import Settlement
from tickwork.engine.worker.supervise import cut_short
from tickwork.errors import DefinitionError, LockLost
from tickwork.model.instants import MINUTE, SECOND, Micros
from tickwork.model.locks import StoredLock
from tickwork.model.names import suggestion
from tickwork.model.policies import Lock
from tickwork.model.runs import AWAITING_TURN, RunState, StoredRun
from tickwork.model.settling import expired
from tickwork.model.tasks import TaskSpec

# The dispatcher, or the program that enqueued, may have been deployed before the worker.
_UNKNOWN_TASK_PATIENCE: Micros = 5 * MINUTE
_UNKNOWN_TASK_RETRY: Micros = 30 * SECOND

Claim = tuple[StoredRun, StoredLock | None]


@dataclass
class Admission:
    """Every write here is on condition of the run as it was read, and raises Conflict if it has changed."""

    engine: Engine
    run: StoredRun
    owner: str
    queue: str

    def claim(self, *, has_turn: bool = False) -> Claim | None:
        """The run, claimed, with its lock. None if it can't start now, in which case its record says why."""
        run, now = self.run, self.engine.host.now()
        task = self.engine.task_of(run)
        if run.state is not RunState.QUEUED or ((run.due or 0) > now and not run.in_line):
            return None
        if task is None:
            self._await_task(now)
        elif (expiry := run.expiry(task.expires)) is not None and now >= expiry:
            self._conclude(RunState.MISSED, expired(task.expires or 0))
        elif task.queue != self.queue:
            self.engine.announce(self._save(queue=task.queue))
        elif has_turn or not run.takes_turn or self._take_turn(now):
            return self._lock_and_claim(task)
        return None

    def _save(self, **changes: object) -> StoredRun:
        changed = replace(self.run, **changes)  # type: ignore[arg-type]
        if changed != self.run:
            self.run = self.engine.table.save(changed)
        return self.run

    def _conclude(self, state: RunState, reason: str | None = None, error: str | None = None) -> None:
        run = replace(self.run, error=error or self.run.error)
        self._end(run.concluded(state, self.engine.host.now(), reason=reason, hooks=self.engine.has_hooks))

    def _end(self, run: StoredRun) -> None:
        run = self.engine.table.save(run)
        aftermath.follow_up(self.engine, run)
        aftermath.leave_lock(self.engine, run)

    def _await_task(self, now: Micros) -> None:
        since = self.run.unknown_since or now
        problem = f"no task named {self.run.task!r} is declared in the worker's code"
        if now - since >= _UNKNOWN_TASK_PATIENCE:
            hint = suggestion(self.run.task, self.engine.registry.tasks)
            self._conclude(RunState.FAILED, error=f"Unknown task: {problem}.{hint}")
            return
        if self.run.unknown_since is None:
            reports.trouble(self.engine, self.run, "run.unknown_task", problem)
        due = now + _UNKNOWN_TASK_RETRY
        self.engine.announce(self._save(unknown_since=since, due=due, reason=f"waiting for a deploy: {problem}"))

    def _take_turn(self, now: Micros) -> bool:
        job = self.engine.table.job(self.run.job or "")
        if job.turn == self.run.id:
            return True
        visit = Settlement(self.engine, job, self.owner, self.queue, mine=self.run)
        taken = visit.settle(now)
        self.run = visit.mine or self.run
        if not taken:
            self._save(reason=AWAITING_TURN)
        return taken and self.run.state is RunState.QUEUED

    def _lock_and_claim(self, task: TaskSpec) -> Claim | None:
        lock = None
        try:
            policy = task.lock_for(self.run.args, self.run.kwargs)
            if policy and (lock := self._take_lock(policy, task)) is None:
                return None
        except DefinitionError as error:
            self._conclude(RunState.FAILED, error=f"DefinitionError: {error}")
            return None
        except LockLost as error:
            ending = cut_short("timed_out", f"Timed out: {error}.", task.retry)
            self._end(self.run.ended(ending, task.retry, self.engine.host.now(), hooks=self.engine.has_hooks))
            return None
        return self._claim(lock)

    def _claim(self, lock: StoredLock | None) -> Claim | None:
        read, now = self.run, self.engine.host.now()

        def claimed(run: StoredRun) -> StoredRun | None:
            # A note on the run, such as that something follows it, is no reason to give up. Another attempt is.
            if run.state is not RunState.QUEUED or (run.attempts, run.owner) != (read.attempts, read.owner):
                return None
            return replace(run, lock=lock.name if lock else None, queue=self.queue).claimed(self.owner, now)

        run = self.engine.table.change(read, claimed)
        if run.owned_by(self.owner):
            return run, lock
        if lock:
            locks.release(self.engine, lock, keep=lock.kept and not run.finished, unused=not run.attempts)
            if run.state is RunState.QUEUED:
                self.engine.announce(run)
        return None

    def _take_lock(self, policy: Lock, task: TaskSpec) -> StoredLock | None:
        ticket = locks.ticket_of(self.run, policy.name)
        resuming = self.run.continuing and self.run.lock == policy.name
        found = locks.take(self.engine, policy, ticket, self.owner, resuming=resuming)
        if not isinstance(found, locks.Busy):
            return found
        if found.lock.run == self.run.id and found.lock.leased(self.engine.host.now()):
            return None  # A duplicate of this wake-up got there first.
        if policy.busy == "skip" and not self.run.attempts:
            self._conclude(RunState.SKIPPED, f"lock {policy.name!r} was busy: {found.holder} had it")
            return None
        if found.in_line is False or not self.run.in_line:
            locks.join(self.engine, ticket)
            found = locks.take(self.engine, policy, ticket, self.owner, resuming=resuming)
            if not isinstance(found, locks.Busy):
                return found
        # No release will mark the end of at_least_for, so the first in line sets its own alarm.
        now, before = self.engine.host.now(), self.run.due
        reserved = found.ahead == 0 and not found.lock.leased(now) and found.lock.not_before > now
        due = min(filter(None, (found.lock.not_before, self.run.expiry(task.expires)))) if reserved else before
        with suppress(Conflict):
            self._save(lock=policy.name, in_line=True, due=due, reason=f"waiting for lock {policy.name!r}")
            if due != before:
                self.engine.announce(self.run)
        return None
