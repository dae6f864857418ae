"""What the jobs will start in the next day, as users are given it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from tickwork.model.records import Record

# How many jobs a forecast reads by default, and at most.
FORECAST_JOBS, MAX_FORECAST_JOBS = 10_000, 200_000


@dataclass(frozen=True)
class Lane(Record):
    """Jobs that share a schedule, whatever their jitter or anchor: the first few names, and the runs in each slot."""

    description: str
    jobs: int
    names: tuple[str, ...]
    runs: tuple[int, ...]


@dataclass(frozen=True)
class Herd(Record):
    """Jobs that are due in the same second: the first time that they are, how many times, and all their names."""

    at: datetime
    runs: int
    times: int
    names: tuple[str, ...]


@dataclass(frozen=True)
class Forecast(Record):
    """The next 24 hours in slots of equal length from `start`. The first and the last slot are partial."""

    start: datetime
    slot: timedelta
    # For each slot: its runs, and the most in any one of its seconds.
    runs: tuple[int, ...]
    peaks: tuple[int, ...]
    herds: tuple[Herd, ...]
    lanes: tuple[Lane, ...]
    schedules: int
    jobs: int
    # Set when more jobs are due than were read. From this instant on, the counts are too low.
    complete_until: datetime | None
    # Jobs that were read but aren't counted: the work ran out, or their schedule can't be read.
    left_out: int
