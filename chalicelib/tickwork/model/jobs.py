"""A job as it is stored, and every change of its state: each returns the changed job, or raises `Refused`."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tickwork.model.instants import MINUTE, SECOND, Micros
from tickwork.model.names import DEFAULT_QUEUE, run_id
from tickwork.model.runs import Origin, StoredRun
from tickwork.model.stored import Extensible, Stored, require
from tickwork.model.timing import Timing
from tickwork.model.values import dumps

Overlap = Literal["skip", "wait", "allow"]
CatchUp = Literal["latest", "all", "none"]
Source = Literal["code", "runtime"]

# More runs than this may wait for a turn. The rest join when a reminder finds room.
MAX_WAITING = 10


@dataclass(frozen=True, kw_only=True)
class Definition(Extensible):
    """What a user says about a job. Its task's options (timeout, retry, lock) stay in the code."""

    name: str
    task: str
    timing: Timing
    source: Source = "runtime"
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    queue: str = DEFAULT_QUEUE
    overlap: Overlap = "skip"
    catch_up: CatchUp = "latest"
    grace: Micros = MINUTE
    in_stage: bool = True

    def differences(self, other: "Definition") -> list[str]:
        mine, theirs = self._settings(), other._settings()
        return [name for name in mine if mine[name] != theirs[name]]

    def _settings(self) -> dict[str, object]:
        # As JSON, because 1, 1.0 and True are equal in Python but different arguments.
        flat = {**vars(self), **vars(self.timing), "args": dumps(self.args), "kwargs": dumps(self.kwargs)}
        return {name: value for name, value in flat.items() if name not in ("timing", "seed", "unknown")}


@dataclass(frozen=True)
class StoredBackfill(Extensible):
    """A second cursor. It keeps the timing it was asked under, so an edit of the job doesn't change it."""

    id: str
    timing: Timing
    start: Micros
    end: Micros
    cursor: Micros
    requested: Micros
    total: int
    done: int = 0
    rerun: bool = False


@dataclass(frozen=True, kw_only=True)
class StoredJob(Stored):
    definition: Definition
    updated: Micros
    anchor: Micros | None = None
    # The first occurrence that has no record yet; None while nothing is scheduled.
    cursor: Micros | None = None
    # The run that last got to go, and the runs that wait to, oldest first.
    turn: str | None = None
    waiting: tuple[str, ...] = ()
    last_run: str | None = None
    paused: Micros | None = None
    pause_reason: str | None = None
    backfill: StoredBackfill | None = None
    # A tombstone keeps the turn for a job that is added again under this name.
    removed: bool = False
    # When a removed job, or a run-time job with no occurrence left, became so. It expires with history.
    spent: Micros | None = None

    @classmethod
    def blank(cls, name: str) -> "StoredJob":
        """Stands for a job that isn't there, or can't be read."""
        return cls(definition=Definition(name=name, task="", timing=Timing("")), updated=0, removed=True)

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def timing(self) -> Timing:
        return self.definition.timing if self.anchor is None else replace(self.definition.timing, anchor=self.anchor)

    @property
    def readable(self) -> bool:
        return bool(self.definition.task) or self.fault is None

    @property
    def active(self) -> bool:
        return self.definition.in_stage and self.paused is None and not self.removed and self.fault is None

    @property
    def due(self) -> Micros | None:
        requested = self.backfill.requested if self.backfill else None
        times = [time for time in (self.cursor, requested) if time is not None]
        return min(times) if times and self.fault is None else None

    def new_run(self, origin: Origin, instant: Micros, suffix: str = "", *, takes_turn: bool = True) -> StoredRun:
        defined = self.definition
        return StoredRun(
            id=run_id(self.name, instant, suffix),
            job=self.name,
            task=defined.task,
            args=defined.args,
            kwargs=defined.kwargs,
            queue=defined.queue,
            timezone=defined.timing.timezone if self.fault is None else "UTC",
            origin=origin,
            scheduled=instant,
            due=instant,
            takes_turn=takes_turn,
        )

    def occurrence_is_due(self, now: Micros) -> bool:
        return self.cursor is not None and self.cursor <= now and self.fault is None

    def has_more(self, now: Micros) -> bool:
        """Whether anything would start now, if the turn were free."""
        return bool(self.waiting) or (self.due is not None and (self.due <= now or self.backfill is not None))

    def lets_start(self, run: StoredRun) -> bool:
        return not run.takes_turn or self.turn == run.id

    def turn_holder(self, run: StoredRun | None) -> StoredRun | None:
        """Given the run that the turn names, returns it if it still has the turn."""
        return run if run and not run.finished else None

    def backfill_run(self, instant: Micros, now: Micros) -> StoredRun:
        assert self.backfill
        return replace(self.new_run("backfill", instant, self.backfill.id), requested=now, due=now)

    def stretch_record(self, first: Micros, last: Micros) -> StoredRun:
        """One record for all the occurrences from `first` to `last`, none of which will run."""
        return replace(self.new_run("schedule", first, takes_turn=False), last=last if last > first else None)

    # What workers do.

    def moved_past(self, record: StoredRun) -> "StoredJob":
        """With the cursor just after a record, whoever wrote it."""
        require(self.cursor == record.scheduled)
        return replace(self, cursor=self.timing.next_after(record.through), last_run=record.id)

    def joined_by(self, run: StoredRun) -> "StoredJob":
        """With the run among those that wait for the turn, if it isn't yet and there is room."""
        if self.lets_start(run) or run.id in self.waiting or len(self.waiting) >= MAX_WAITING:
            return self
        return replace(self, waiting=(*self.waiting, run.id))

    def first_waiter_dropped(self) -> "StoredJob":
        require(self.waiting)
        return replace(self, waiting=self.waiting[1:])

    def turn_given_to(self, run: StoredRun) -> "StoredJob":
        require(run.takes_turn and not run.finished)
        return replace(self, turn=run.id, last_run=run.id if run.origin == "trigger" else self.last_run)

    def backfill_advanced(self, passed: list[Micros]) -> "StoredJob":
        """With the backfill just after these occurrences, or without it if they were its last."""
        require(self.backfill)
        assert self.backfill
        cursor = self.backfill.timing.next_after(passed[-1]) if passed else None
        if cursor is None or cursor >= self.backfill.end:
            return replace(self, backfill=None)
        return replace(self, backfill=replace(self.backfill, cursor=cursor, done=self.backfill.done + len(passed)))

    def marked_if_spent(self, now: Micros) -> "StoredJob":
        ran_out = self.active and self.due is None and self.definition.source == "runtime"
        return replace(self, spent=(self.spent or now) if self.removed or ran_out else None)

    # What users and deploys do. An edit that changes nothing returns the job itself.

    def owes_records(self, edited: "StoredJob", now: Micros) -> bool:
        """Whether the edit would drop occurrences that are due, unless they are given a record first."""
        return not edited.keeps_cursor_of(self) and self.active and self.occurrence_is_due(now) and self.timing.usable

    def retimed(self, old: "StoredJob", now: Micros) -> "StoredJob":
        """Gives an edited job its cursor. A change counts from now."""
        if self.keeps_cursor_of(old):
            return self.marked_if_spent(now)
        cursor = self.timing.next_after(now) if self.active else None
        return replace(self, cursor=cursor, last_run=old.last_run).marked_if_spent(now)

    def backfill_begun(self, backfill: StoredBackfill) -> "StoredJob":
        require(self.backfill is None and not self.removed)
        return replace(self, backfill=backfill)

    def backfill_cancelled(self) -> "StoredJob":
        return replace(self, backfill=None) if self.backfill else self

    def keeps_cursor_of(self, old: "StoredJob") -> bool:
        return self.active and old.active and self.timing == old.timing

    def defined_as(self, definition: Definition, now: Micros) -> "StoredJob":
        """The job with a new definition. Like the edits below, it leaves the cursor to `retimed`."""
        if not self.removed and self.fault is None and not definition.differences(self.definition):
            return self
        anchor = None
        if definition.timing.parse().anchored:
            same_interval = not self.removed and self.definition.timing.schedule == definition.timing.schedule
            anchor = self.anchor if same_interval and self.anchor is not None else now - now % SECOND
        return replace(self, definition=definition, updated=now, anchor=anchor, removed=False, fault=None, spent=None)

    def as_paused(self, reason: str | None, now: Micros) -> "StoredJob":
        if self.paused is not None and reason in (None, self.pause_reason):
            return self
        return replace(self, paused=self.paused or now, pause_reason=reason, updated=now)

    def as_resumed(self, now: Micros) -> "StoredJob":
        return self if self.paused is None else replace(self, paused=None, pause_reason=None, updated=now)

    def as_removed(self, now: Micros) -> "StoredJob":
        if self.removed and self.fault is None:
            return self
        return replace(self, removed=True, fault=None, paused=None, pause_reason=None, backfill=None, updated=now)
