"""What a supervisor and the thing that runs a task say to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from tickwork.model.instants import Micros
from tickwork.model.runs import Ending, Progress

Cause = Literal["timeout", "at_most_for", "lambda", "lease", "lost", "cancel"]

# A body is given the way to report progress. A stamp makes a log line of a line of its output.
Body = Callable[[Callable[[Progress], None]], Ending]
Stamp = Callable[[str], str]


class TaskStopped(BaseException):
    """Raised inside a task that must stop, so that its `finally` blocks run. It is killed soon after."""


class Suspension(BaseException):
    """Ends this invocation of a task, which goes on later. `except Exception` lets it through."""

    def __init__(self, ending: Ending) -> None:
        super().__init__()
        self.ending = ending


@dataclass(frozen=True)
class Deadline:
    """The task gets `TaskStopped` at `soft`, and is killed at `hard`."""

    soft: Micros
    hard: Micros
    cause: Cause


@dataclass(frozen=True)
class Exit:
    # What the body returned, if it got that far.
    ending: Ending | None
    # The deadline that stopped it, if one did.
    cause: Cause | None = None
    # How its process ended otherwise.
    death: str = ""


class Execution(Protocol):
    def wait(self, seconds: float) -> Exit | None:
        """Once this returns an exit, the task and everything it started is dead."""

    def set_deadline(self, deadline: Deadline) -> None: ...

    def progress(self) -> Progress | None: ...

    def close(self) -> None:
        """Kills the task if it is still alive."""
