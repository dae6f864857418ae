"""What the jobs will start in the next day, from the `due` index alone and with bounded work."""

from dataclasses import dataclass
from datetime import datetime

from tickwork.engine.core import Engine
from tickwork.model.instants import to_datetime
from tickwork.model.records import Record

JOBS, MAX_JOBS = 10_000, 200_000


@dataclass(frozen=True)
class Forecast(Record):
    start: datetime


def next_day(engine: Engine, limit: int) -> Forecast:
    return Forecast(to_datetime(engine.host.now()))


def upcoming(engine: Engine, name: str) -> tuple[datetime, ...]:
    return ()
