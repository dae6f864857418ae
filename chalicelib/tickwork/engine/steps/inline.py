"""Steps when a task's function is called directly, as in a unit test: all runs here and now, and nothing is stored."""

import inspect
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

from tickwork.engine.steps.base import Steps, from_stored, to_stored
from tickwork.errors import StepFailed, WaitTimeout
from tickwork.model.instants import Micros
from tickwork.model.records import Run
from tickwork.model.requests import Request
from tickwork.model.runs import Dismissal, RunState
from tickwork.model.steps import LogEntry
from tickwork.model.tasks import TaskSpec
from tickwork.process.event_loop import await_on_shared_loop


class InlineSteps(Steps):
    def __init__(self, own_run: Callable[[], AbstractContextManager[object]]) -> None:
        """`own_run` gives each child a stand-in of its own, and so its own names for steps."""
        super().__init__()
        self._own_run = own_run

    def _now(self) -> Micros:
        return time.time_ns() // 1000

    def _begin(self, new: LogEntry) -> LogEntry:
        self._name(new.name or "")
        return new

    def _store(self, entry: LogEntry) -> LogEntry:
        return entry

    def sleep(self, name: str, until: Callable[[Micros], Micros]) -> None:
        self._name(name)

    def continue_later(self, delay: Micros) -> None:
        """It goes on at once."""

    def wait_for(self, name: str, timeout: Micros | None) -> Any:
        self._name(name)
        raise WaitTimeout(
            f"No signal {name!r} can reach a task that is called directly. Run it in a Sandbox to send one."
        )

    def children(self, new: LogEntry, task: TaskSpec, requests: list[Request], *, return_failures: bool) -> list[Any]:
        name = self._begin(new).name or ""
        results, errors = [], []
        for request in requests:
            try:
                results.append(from_stored(task.function, to_stored(name, task.function, self._call(task, request))))
            except Exception as error:
                errors.append(error)
                failed = Dismissal(RunState.FAILED, error=f"{type(error).__name__}: {error}")
                results.append(Run.of(request.new_run(self._now()).dismissed(failed, self._now(), hooks=False)))
        if errors and not return_failures:
            raise StepFailed(f"step {name!r} failed: {type(errors[0]).__name__}: {errors[0]}", name) from errors[0]
        return results

    def _call(self, task: TaskSpec, request: Request) -> Any:
        def call() -> Any:
            with self._own_run():
                args, kwargs = task.parameters.typed(request.args, request.kwargs)
                result = task.function(*args, **kwargs)
                return await_on_shared_loop(result) if inspect.isawaitable(result) else result

        if not inspect.iscoroutinefunction(task.function):
            return call()
        # The parent may be async too, and then this thread's loop is busy with it.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(call).result()
