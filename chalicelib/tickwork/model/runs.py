"""A run as it is stored, and every change of its state.

queued -> running -> succeeded, failed or cancelled
  ^---------'  (a retry, continue_later, or a claim handed back)
queued -> skipped, missed, failed or cancelled
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

from tickwork.model.instants import LEASE, Micros
from tickwork.model.names import DEFAULT_QUEUE
from tickwork.model.policies import Retry
from tickwork.model.stored import Stored
from tickwork.model.values import clip

# All of a run's attempts share this many bytes of traceback and a third as much of error text.
_TRACEBACK_BUDGET = 135_000
_MAX_TRACEBACK = 16_000

AWAITING_TURN = "waiting for the job's turn"


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"
    MISSED = "missed"

    @property
    def finished(self) -> bool:
        return self not in (RunState.QUEUED, RunState.RUNNING)


Origin = Literal["schedule", "enqueue", "trigger", "backfill"]
Outcome = Literal["succeeded", "failed", "timed_out", "crashed", "cancelled"]


@dataclass(frozen=True)
class Progress:
    done: int | float
    total: int | float | None = None
    message: str | None = None


@dataclass(frozen=True)
class StoredAttempt:
    started: Micros
    finished: Micros | None = None
    outcome: Outcome | None = None
    error: str | None = None
    traceback: str | None = None


@dataclass(frozen=True)
class Ending:
    """How one execution of a task ended. No outcome means that it asked to continue later."""

    outcome: Outcome | None
    result: Any = None
    note: str | None = None
    error: str | None = None
    traceback: str | None = None
    retryable: bool = False
    retry_after: Micros | None = None
    meta: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class StoredRun(Stored):
    id: str
    task: str
    job: str | None = None
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    queue: str = DEFAULT_QUEUE
    origin: Origin = "schedule"
    timezone: str = "UTC"
    scheduled: Micros
    # The last instant of a record that stands for a stretch of occurrences.
    last: Micros | None = None
    # When a backfill reached this run, whose own instant is long past.
    requested: Micros | None = None

    state: RunState = RunState.QUEUED
    reason: str | None = None
    # When to look at the run next: its instant, its retry, or the end of its lease. None once nothing is left to do.
    due: Micros | None = None
    finished_at: Micros | None = None
    attempts: tuple[StoredAttempt, ...] = ()
    result: Any = None
    error: str | None = None
    progress: Progress | None = None
    meta: dict[str, Any] = field(default_factory=dict)

    # The latest claim's token. It outlasts the claim, so that a worker can tell whether its own last write landed.
    owner: str | None = None
    takes_turn: bool = False
    # Something waits for this run's turn, so whoever finishes the run must wake its job.
    followed: bool = False
    lock: str | None = None
    in_line: bool = False
    cancelling: bool = False
    unknown_since: Micros | None = None
    # What a worker has yet to do for a finished run, which stays in the index until then.
    unreported: bool = False
    unhooked: bool = False

    @property
    def finished(self) -> bool:
        return self.state.finished

    @property
    def continuing(self) -> bool:
        return self.state is RunState.QUEUED and bool(self.attempts) and self.attempts[-1].outcome is None

    @property
    def waiting_for(self) -> str | None:
        """What keeps a due run from starting, when that is another run's doing."""
        if self.state is not RunState.QUEUED:
            return None
        return f"lock {self.lock!r}" if self.in_line else "the job's turn" if self.reason == AWAITING_TURN else None

    def owned_by(self, owner: str | None) -> bool:
        return self.state is RunState.RUNNING and self.owner == owner

    def expiry(self, expires: Micros | None) -> Micros | None:
        return None if expires is None or self.attempts else (self.requested or self.scheduled) + expires

    def claimed(self, owner: str, now: Micros) -> "StoredRun":
        attempts = self.attempts if self.continuing else (*self.attempts, StoredAttempt(now))
        return replace(
            self, state=RunState.RUNNING, owner=owner, due=now + LEASE, attempts=attempts, reason=None, in_line=False
        )

    def handed_back(self, now: Micros) -> "StoredRun":
        """Undoes a first claim whose task never started, so that it uses up no attempt."""
        return replace(self, state=RunState.QUEUED, owner=None, due=now, attempts=())

    def concluded(self, state: RunState, now: Micros, *, reason: str | None = None, hooks: bool) -> "StoredRun":
        unhooked = hooks and state in (RunState.FAILED, RunState.MISSED)
        return replace(
            self,
            state=state,
            reason=reason,
            finished_at=now,
            unhooked=unhooked,
            due=now if unhooked else None,
            attempts=tuple(
                attempt if attempt.outcome else replace(attempt, finished=now, outcome=_OUTCOMES.get(state, "failed"))
                for attempt in self.attempts
            ),
        )

    def concluded_outside(self, state: RunState, now: Micros, reason: str) -> "StoredRun":
        """Finished by a program that isn't a worker, which leaves the log line, hooks and tidying to one."""
        return replace(self.concluded(state, now, reason=reason, hooks=True), unreported=True, due=now)

    def ended(self, ending: Ending, retry: Retry | None, now: Micros, *, hooks: bool) -> "StoredRun":
        """The run after an execution: finished, or queued for its next attempt or its continuation."""
        run = self if ending.meta is None else replace(self, meta=ending.meta)
        allowed = retry.attempts if retry else 1
        if ending.outcome is not None:
            room = min(_MAX_TRACEBACK, _TRACEBACK_BUDGET // allowed)
            error = ending.error and clip(ending.error, room // 3)
            traceback = ending.traceback and clip(ending.traceback, room)
            closed = StoredAttempt(run.attempts[-1].started, now, ending.outcome, error, traceback)
            run = replace(run, attempts=(*run.attempts[:-1], closed), error=error, result=ending.result)
        if ending.outcome == "succeeded":
            return run.concluded(RunState.SUCCEEDED, now, reason=ending.note, hooks=hooks)
        if run.cancelling:
            return run.concluded(RunState.CANCELLED, now, reason="cancelled while running", hooks=hooks)
        if ending.outcome is None:
            return replace(run, state=RunState.QUEUED, due=now, reason="continuing in a new invocation")
        if retry and ending.retryable and len(run.attempts) < allowed:
            delay = retry.delay(len(run.attempts)) if ending.retry_after is None else ending.retry_after
            reason = f"waiting for attempt {len(run.attempts) + 1} of {allowed}"
            return replace(run, state=RunState.QUEUED, due=now + delay, reason=reason)
        return run.concluded(RunState.FAILED, now, hooks=hooks)


_OUTCOMES: dict[RunState, Outcome] = {RunState.CANCELLED: "cancelled"}
