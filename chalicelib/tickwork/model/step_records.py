"""The frozen records that tell users of a run's steps and its stretch of the schedule."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from tickwork.model.records import Record
from tickwork.model.steps import StepKind

StepState = Literal["waiting", "succeeded", "failed", "cancelled"]
UndoState = Literal["undoing", "undone", "failed"]


@dataclass(frozen=True)
class Step(Record):
    """One step of a run. A function's step is listed once its first try has ended.

    Attributes:
        name: The name that the task gave it.
        kind: The method that made it: "step", "sleep", "call", "map", "gather" or "wait_for".
        state: "waiting", "succeeded", "failed" or "cancelled".
        started_at: When it began.
        finished_at: When it ended, or None if it hasn't.
        result: What it returned, as JSON values. For a `map`, None if the results are over 64,000 bytes together.
        error: Why its latest try failed, or why its result couldn't be stored.
        until: When a sleep ends, a wait for a signal times out, or the next try is due.
        children: For `call`, `map` and `gather`, how many of its children are in each state.
        tries: How many times its function has been called or its children have been started, by this run.
        undo: The name of the task that undoes it, if it has one.
        undo_state: "undoing", "undone" or "failed", once its undo has begun. An undone step counts as not done.
        undo_run: The id of the run of its undo.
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
    tries: int
    undo: str | None
    undo_state: UndoState | None
    undo_run: str | None

    @property
    def undone(self) -> bool:
        """Whether its undo has succeeded."""
        return self.undo_state == "undone"


@dataclass(frozen=True)
class RunInterval(Record):
    """The stretch of time that an occurrence closes, in the job's zone and without its jitter.

    Attributes:
        start: The schedule's previous occurrence, whether or not it ran.
        end: This occurrence, or for a trigger the moment at which it was made.
    """

    start: datetime
    end: datetime
