"""The frozen records that tell users of a run's steps and its stretch of the schedule."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tickwork.model.records import Record
from tickwork.model.steps import StepKind, StepState


@dataclass(frozen=True)
class Step(Record):
    """One step of a run. A function's step is listed once the function has ended.

    Attributes:
        name: The name that the task gave it.
        kind: The method that made it: "step", "sleep", "call", "map" or "wait_for".
        state: "waiting", "succeeded" or "failed".
        started_at: When it began.
        finished_at: When it ended, or None if it hasn't.
        result: What it returned, as JSON values. For a `map`, None if the results are over 64,000 bytes together.
        error: Why it failed.
        until: When a sleep ends, or a wait for a signal times out.
        children: For `call` and `map`, how many of its children are in each state.
    """

    name: str
    kind: StepKind
    state: StepState
    started_at: datetime
    finished_at: datetime | None
    result: Any
    error: str | None
    until: datetime | None
    children: dict[str, int]


@dataclass(frozen=True)
class RunInterval(Record):
    """The stretch of time that an occurrence closes, in the job's zone and without its jitter.

    Attributes:
        start: The schedule's previous occurrence, whether or not it ran.
        end: This occurrence, or for a trigger the moment at which it was made.
    """

    start: datetime
    end: datetime
