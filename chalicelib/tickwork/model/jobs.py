"""A job as it is stored, and the edits that can be made to it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tickwork.model.instants import MINUTE, SECOND, Micros
from tickwork.model.names import DEFAULT_QUEUE, run_id
from tickwork.model.runs import Origin, StoredRun
from tickwork.model.stored import Stored
from tickwork.model.timing import Timing
from tickwork.model.values import dumps

Overlap = Literal["skip", "wait", "allow"]
CatchUp = Literal["latest", "all", "none"]
Source = Literal["code", "runtime"]


@dataclass(frozen=True, kw_only=True)
class Definition:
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
        return {name: value for name, value in flat.items() if name not in ("timing", "seed")}


@dataclass(frozen=True)
class StoredBackfill:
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

    def past(self, record: StoredRun) -> "StoredJob":
        """With the cursor just after a record, whoever wrote it."""
        return replace(self, cursor=self.timing.next_after(record.last or record.scheduled), last_run=record.id)

    def marked_if_spent(self, now: Micros) -> "StoredJob":
        ran_out = self.active and self.due is None and self.definition.source == "runtime"
        return replace(self, spent=(self.spent or now) if self.removed or ran_out else None)

    def keeps_cursor_of(self, old: "StoredJob") -> bool:
        return self.active and old.active and self.timing == old.timing

    def defined_as(self, definition: Definition, now: Micros) -> "StoredJob":
        """The job with a new definition. Like the edits below, it leaves the cursor to the caller."""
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
