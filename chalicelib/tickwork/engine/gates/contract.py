"""What every gate is given, and what it may answer."""

from dataclasses import dataclass
from typing import Protocol

from tickwork.engine import Engine
from tickwork.model.jobs import StoredJob
from tickwork.model.locks import StoredLock
from tickwork.model.runs import Dismissal, StoredRun
from tickwork.model.tasks import TaskSpec


@dataclass
class Candidate:
    """A run that one worker is trying to start, with what it has been granted so far."""

    engine: Engine
    run: StoredRun
    # The worker's token, and the queue that it serves.
    owner: str
    queue: str
    # The run's job, if this worker has read it.
    job: StoredJob | None = None
    lock: StoredLock | None = None

    @property
    def task(self) -> TaskSpec:
        """The run's task, which is known to exist once the first gate is passed."""
        task = self.engine.task_of(self.run)
        assert task is not None
        return task

    def dismissed(self, dismissal: Dismissal) -> "End":
        return End(self.run.dismissed(dismissal, self.engine.host.now(), hooks=self.engine.has_hooks_for(self.run)))


@dataclass(frozen=True)
class Go:
    """The run may go on to the next gate."""


@dataclass(frozen=True)
class Stay:
    """The run can't start now. `run` is the run with its typed reason for waiting."""

    run: StoredRun


@dataclass(frozen=True)
class End:
    """The run, or its attempt, is over without being executed. `run` is the run as it ends."""

    run: StoredRun


Verdict = Go | Stay | End


class Gate(Protocol):
    """A module with these two functions. A gate stores its own items, and leaves storing the run to the worker."""

    def admit(self, candidate: Candidate, /) -> Verdict:
        """Raises Conflict if something that it read has changed, and the worker then begins again."""

    def leave(self, engine: Engine, run: StoredRun, lock: StoredLock | None, /) -> None:
        """Wakes what waited behind a run whose attempt has ended. `lock` is the grant that this worker has, if any."""
