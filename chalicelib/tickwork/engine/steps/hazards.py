"""The cases in which going on from a run's steps could give a wrong result, so that a person has to decide."""

import sys
import traceback
from collections.abc import Iterable

from tickwork.engine.steps.blocks import Block, blocks_in
from tickwork.engine.steps.branches import Branches
from tickwork.errors import DefinitionError, StepFailed
from tickwork.model.journal import Journal
from tickwork.model.raised import chain_of, misuse
from tickwork.model.runs import StoredRun
from tickwork.process.event_loop import running_loop

_MOST_NAMED = 5


def some_steps(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    more = f" and {len(listed) - _MOST_NAMED:,} more" if len(listed) > _MOST_NAMED else ""
    return f"step{'s' * (len(listed) > 1)} {', '.join(map(repr, listed[:_MOST_NAMED]))}{more}"


def would_be_left(block: Block, step: str) -> DefinitionError:
    if block.kind == "lock":
        cure = "which would let go of the lock meanwhile. Give the task the lock: @scheduler.task(lock=...)"
    else:
        cure = "which would roll back the steps in it. Put the whole transaction in one step, and wait outside it"
        cure += ", in an async task with the async form" * (running_loop() is not None)
    return misuse(f"step {step!r} has to suspend the run inside {block.words}, {cure}.")


class Hazards:
    def __init__(self, run: StoredRun, branches: Branches) -> None:
        self._branches = branches
        # By the id of each exception: the exception, and the steps that were begun while it was being handled.
        self._handlers: dict[int, tuple[BaseException, list[str]]] = {}
        # Whether the task's last call was cut off, and so left whatever blocks it was in without a trace.
        earlier = run.attempts[-2].outcome != "failed" if len(run.attempts) > 1 else run.resume and run.resume.cut_off
        self._was_cut_off = bool(earlier) and not run.resumed
        # The latest steps to be replayed, as long as they are inside a transaction.
        self._doubtful: list[str] = []
        self._transaction: Block | None = None
        self.obstacle: str | None = None

    def note_step(self, name: str, *, is_function: bool, is_stored: bool) -> None:
        """Raises DefinitionError for a new step that would build on a transaction which may have been rolled back."""
        if (handled := sys.exception()) is not None:
            self._handlers.setdefault(id(handled), (handled, []))[1].append(name)
        if not is_stored:
            self.require_committed()
        elif self._was_cut_off:
            blocks = self._branches.enclosing_blocks() if is_function else []
            self._transaction = next((block for block in blocks if block.kind == "transaction"), None)
            self._doubtful = [*self._doubtful, name] if self._transaction else []

    def require_committed(self) -> None:
        self._was_cut_off = False
        if self._transaction:
            self.obstacle = (
                f"the run was cut off after {some_steps(self._doubtful)} inside {self._transaction.words}, "
                "which may have been rolled back"
            )
            raise misuse(f"{self.obstacle}. Put the whole transaction in one step.")

    def note_failure(self, error: BaseException, journal: Journal) -> None:
        """Looks at the error that ends an attempt."""
        self.obstacle = self.obstacle or next(
            filter(None, (self._obstacle(each, journal) for each in chain_of(error))), None
        )

    def _obstacle(self, error: BaseException, journal: Journal) -> str | None:
        later = self._handlers.get(id(error), (error, []))[1]
        if isinstance(error, StepFailed) and (failed := journal.entries.get(error.step)):
            if later := [*journal.steps_after(error.step), *later]:
                return f"{some_steps(later)} ran after step {error.step!r} had failed"
            if failed.obstacle:
                return failed.obstacle
        elif later:
            return f"{some_steps(later)} ran while the task was handling its {type(error).__name__}"
        # A step's own error has frames in the step's function, whose transactions hold no other step.
        for block in blocks_in(traceback.walk_tb(error.__traceback__)):
            stored = (journal.entries.get(name) for name in self._branches.steps_in(block))
            if block.kind == "transaction" and (
                done := [each.key for each in stored if each and each.state == "succeeded"]
            ):
                return f"{some_steps(done)} ran inside {block.words}, which the {type(error).__name__} rolled back"
        return None
