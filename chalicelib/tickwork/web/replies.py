"""The records that only the API returns."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from tickwork.aws.logs import LogLine
from tickwork.errors import ScheduleError
from tickwork.model.records import Job, LockInfo, Record, Run
from tickwork.model.runs import Progress, RunState


@dataclass(frozen=True)
class Problem(Record):
    error: str
    message: str


@dataclass(frozen=True)
class DescribedJob(Job):
    # The schedule in English, unless it can't be read.
    description: str | None

    @classmethod
    def of_job(cls, job: Job) -> "DescribedJob":
        try:
            schedule = job.parsed_schedule()
        except ScheduleError:
            schedule = None
        return cls(**vars(job), description=schedule.describe() if schedule else None)


@dataclass(frozen=True)
class JobPage(Record):
    jobs: tuple[DescribedJob, ...]
    next: str | None
    # Where in a name `search` was looked for.
    searched: Literal["anywhere", "start"] | None


@dataclass(frozen=True)
class RunPage(Record):
    runs: tuple[Run, ...]
    next: str | None


@dataclass(frozen=True)
class LockPage(Record):
    locks: tuple[LockInfo, ...]
    next: str | None


@dataclass(frozen=True)
class Diagnosis(Record):
    reasons: tuple[str, ...]
    upcoming: tuple[datetime, ...]


@dataclass(frozen=True)
class RunMark(Record):
    id: str
    state: RunState
    scheduled_at: datetime


@dataclass(frozen=True)
class JobOutcomes(Record):
    job: str
    runs: tuple[RunMark, ...]


@dataclass(frozen=True)
class Outcomes(Record):
    jobs: tuple[JobOutcomes, ...]


@dataclass(frozen=True)
class RunProgress(Record):
    state: RunState
    finished: bool
    progress: Progress | None


@dataclass(frozen=True)
class LogPage(Record):
    lines: tuple[LogLine, ...]
    # Always set, because more lines may come.
    next: str


@dataclass(frozen=True)
class Done(Record):
    message: str
