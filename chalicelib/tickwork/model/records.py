"""The frozen records that users are given."""

from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta, tzinfo
from enum import Enum
from typing import Any, Literal

from tickwork.errors import ScheduleError
from tickwork.model.instants import Micros, to_datetime
from tickwork.model.jobs import CatchUp, Overlap, Source, StoredBackfill, StoredJob
from tickwork.model.locks import StoredLock
from tickwork.model.runs import Origin, Outcome, Progress, RunState, StoredRun
from tickwork.schedules import Schedule, load_zone


def _plain(value: Any) -> Any:
    match value:
        case Record() | Progress():
            return {each.name: _plain(getattr(value, each.name)) for each in fields(value) if each.repr}
        case datetime():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Enum():
            return value.value
        case tuple():
            return [_plain(member) for member in value]
    return value


def _zone(name: str) -> tzinfo:
    try:
        return load_zone(name)
    except ScheduleError:
        return UTC  # The job is set aside for it, and its record must still be shown.


def _when(instant: Micros | None, zone: tzinfo = UTC) -> datetime | None:
    return None if instant is None else to_datetime(instant, zone)


@dataclass(frozen=True)
class Record:
    """A frozen record that users are given."""

    def to_dict(self) -> dict[str, Any]:
        """As JSON values: instants in ISO 8601, durations in seconds."""
        plain: dict[str, Any] = _plain(self)
        return plain


@dataclass(frozen=True)
class Attempt(Record):
    number: int
    started_at: datetime
    finished_at: datetime | None
    outcome: Outcome | None
    error: str | None
    traceback: str | None


@dataclass(frozen=True)
class Run(Record):
    id: str
    job: str | None
    task: str
    args: list[Any]
    kwargs: dict[str, Any]
    state: RunState
    reason: str | None
    scheduled_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    attempts: tuple[Attempt, ...]
    result: Any
    error: str | None
    progress: Progress | None
    meta: dict[str, Any]
    origin: Origin
    queue: str
    lock: str | None
    # The last occurrence of a missed or skipped stretch.
    through: datetime | None
    # When a queued run may start.
    due_at: datetime | None
    cancelling: bool

    @property
    def finished(self) -> bool:
        return self.state.finished

    @classmethod
    def of(cls, run: StoredRun) -> "Run":
        zone = _zone(run.timezone)
        attempts = tuple(
            Attempt(n, to_datetime(a.started, zone), _when(a.finished, zone), a.outcome, a.error, a.traceback)
            for n, a in enumerate(run.attempts, 1)
        )
        return cls(
            id=run.id,
            job=run.job,
            task=run.task,
            args=run.args,
            kwargs=run.kwargs,
            state=run.state,
            reason=run.reason,
            scheduled_at=to_datetime(run.scheduled, zone),
            started_at=attempts[0].started_at if attempts else None,
            finished_at=_when(run.finished_at, zone),
            attempts=attempts,
            result=run.result,
            error=run.fault or run.error,
            progress=run.progress,
            meta=run.meta,
            origin=run.origin,
            queue=run.queue,
            lock=run.lock,
            through=_when(run.last, zone),
            due_at=_when(run.due, zone) if run.state is RunState.QUEUED else None,
            cancelling=run.cancelling and not run.finished,
        )


@dataclass(frozen=True)
class Backfill(Record):
    id: str
    job: str
    start: datetime
    end: datetime
    rerun: bool
    # Occurrences in the range, and how many of them have been started or left out.
    total: int
    done: int

    @classmethod
    def of(cls, job: str, fill: StoredBackfill) -> "Backfill":
        zone = _zone(fill.timing.timezone)
        start, end = to_datetime(fill.start, zone), to_datetime(fill.end, zone)
        return cls(fill.id, job, start, end, fill.rerun, fill.total, fill.done)

    def includes(self, run: Run) -> bool:
        return run.id.endswith(f"-{self.id}")


JobState = Literal["active", "paused", "finished", "out_of_stage", "set_aside"]


@dataclass(frozen=True)
class Job(Record):
    name: str
    task: str
    schedule: str
    timezone: str
    source: Source
    state: JobState
    paused: bool
    paused_at: datetime | None
    pause_reason: str | None
    updated_at: datetime
    next_run_at: datetime | None
    last_run: Run | None
    error: str | None
    args: list[Any]
    kwargs: dict[str, Any]
    queue: str
    overlap: Overlap
    catch_up: CatchUp
    grace: timedelta
    # The id of the run that last had the turn.
    turn: str | None
    backfill: Backfill | None
    _stored: StoredJob = field(repr=False, compare=False)

    def parsed_schedule(self) -> Schedule | None:
        """The schedule with this job's anchor, bounds and jitter. None if the job is set aside."""
        return None if self.error else self._stored.timing.parse()

    @classmethod
    def of(cls, job: StoredJob, last_run: StoredRun | None) -> "Job":
        defined, zone = job.definition, _zone(job.timing.timezone)
        return cls(
            name=job.name,
            task=defined.task,
            schedule=defined.timing.schedule,
            timezone=defined.timing.timezone,
            source=defined.source,
            state=_state(job),
            paused=job.paused is not None,
            paused_at=_when(job.paused, zone),
            pause_reason=job.pause_reason,
            updated_at=to_datetime(job.updated, zone),
            next_run_at=_when(job.cursor, zone) if job.active else None,
            last_run=Run.of(last_run) if last_run else None,
            error=job.fault,
            args=defined.args,
            kwargs=defined.kwargs,
            queue=defined.queue,
            overlap=defined.overlap,
            catch_up=defined.catch_up,
            grace=timedelta(microseconds=defined.grace),
            turn=job.turn,
            backfill=Backfill.of(job.name, job.backfill) if job.backfill else None,
            _stored=job,
        )


def _state(job: StoredJob) -> JobState:
    if job.fault:
        return "set_aside"
    if job.paused is not None:
        return "paused"
    if not job.definition.in_stage:
        return "out_of_stage"
    return "finished" if job.cursor is None else "active"


@dataclass(frozen=True)
class LockInfo(Record):
    name: str
    token: int
    # "reserved" is released, but keeping others out for the rest of at_least_for.
    state: Literal["held", "reserved"]
    run: str | None
    holder: str
    granted_at: datetime
    # When it lapses unless it is renewed. None while it is kept for a run that continues later.
    expires_at: datetime | None

    @classmethod
    def of(cls, lock: StoredLock, now: Micros) -> "LockInfo | None":
        held = lock.leased(now) or lock.kept_at(now)
        if not held and now >= lock.not_before:
            return None
        expires = _when(lock.cap if lock.kept else lock.free_at)
        holder = lock.run or lock.holder or ""
        return cls(
            lock.name, lock.token, "held" if held else "reserved", lock.run, holder, to_datetime(lock.granted), expires
        )


@dataclass(frozen=True)
class Change(Record):
    """What a deploy would do to a job. "blocked" is a declared name that a run-time job has already."""

    action: Literal["add", "change", "remove", "blocked"]
    name: str
    detail: str


@dataclass(frozen=True)
class QueueDepth(Record):
    name: str
    waiting: int
    in_flight: int
    delayed: int


@dataclass(frozen=True)
class Overdue(Record):
    kind: Literal["job", "run"]
    name: str
    due_at: datetime
    # What it is rightly waiting for, if anything.
    waiting_for: str | None


@dataclass(frozen=True)
class Status(Record):
    healthy: bool
    problems: tuple[str, ...]
    stack: str
    stage: str | None
    now: datetime
    last_tick: datetime | None
    halted_at: datetime | None
    # Whether the table's jobs are those that this program declares.
    up_to_date: bool
    overdue: tuple[Overdue, ...]
    set_aside: tuple[str, ...]
    queues: tuple[QueueDepth, ...]
    dead_letters: int
