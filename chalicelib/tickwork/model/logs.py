"""A run's log, as users are given it."""

from dataclasses import dataclass
from datetime import datetime

from tickwork.model.records import Record


@dataclass(frozen=True)
class LogLine(Record):
    """One line that a task printed or logged, or that Tickwork logged about its run."""

    at: datetime
    level: str
    message: str
    # "task.output" for the task's own lines; otherwise what Tickwork did, such as "run.finished".
    action: str
    attempt: int | None


@dataclass(frozen=True)
class LogPage(Record):
    """Some of a run's lines, oldest first. No lines means that there are no more for now."""

    lines: tuple[LogLine, ...]
    # The `after` of the next page. It is always set, because more lines may come.
    next: str
