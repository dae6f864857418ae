"""One call of a task: its typed arguments, and the middleware around it."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from tickwork.engine.current_run import CurrentRun
from tickwork.engine.steps.durable import DurableSteps
from tickwork.errors import DefinitionError
from tickwork.model.policies import GiveUp
from tickwork.model.tasks import TaskSpec
from tickwork.process.calling import is_suspension
from tickwork.process.event_loop import await_on_shared_loop
from tickwork.process.middleware import call_through, is_async


@dataclass
class TaskCall:
    task: TaskSpec
    run: CurrentRun
    steps: DurableSteps
    middleware: Sequence[Callable[..., Any]]
    # Why the stored arguments can't be given to the function. It is raised where the middleware sees it.
    _misfit: Exception | None = None

    def __post_init__(self) -> None:
        # The shared loop learns from this which package holds the app's own code.
        self.__module__ = getattr(self.task.function, "__module__", "")

    def __call__(self) -> Any:
        try:
            self.run.args, self.run.kwargs = self.task.parameters.typed(self.run.args, self.run.kwargs)
        except DefinitionError as error:
            self._misfit = GiveUp(str(error))
        awaits = is_async(self.task.function)
        layers = [partial(each, self.run) for each in self.middleware]
        return call_through(layers, [*map(is_async, self.middleware), awaits], self._await if awaits else self._call)

    def _call(self) -> Any:
        with self._returning_on_suspension():
            result = self.task.function(*self.run.args, **self.run.kwargs)
            return await_on_shared_loop(self._on_main_strand(result)) if inspect.isawaitable(result) else result

    async def _await(self) -> Any:
        with self._returning_on_suspension():
            return await self._on_main_strand(self.task.function(*self.run.args, **self.run.kwargs))

    async def _on_main_strand(self, awaitable: Any) -> Any:
        self.steps.note_main_strand()
        return await awaitable

    @contextmanager
    def _returning_on_suspension(self) -> Iterator[None]:
        """To middleware a suspension is a return, so that a transaction around the task commits what it has done."""
        if self._misfit:
            raise self._misfit
        try:
            yield
        except BaseException as error:
            if not is_suspension(error):
                raise
