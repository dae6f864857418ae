"""What code inside a worker can find out without being told: its run."""

import json
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar, cast, overload

from tickwork.durations import Duration
from tickwork.engine.steps.base import Callee, Steps
from tickwork.engine.steps.inline import InlineSteps
from tickwork.errors import DefinitionError
from tickwork.model.attempts import Progress
from tickwork.model.instants import read_instant, read_span
from tickwork.model.names import DEFAULT_QUEUE
from tickwork.model.options import blaming
from tickwork.model.requests import ExactCall
from tickwork.model.runs import Origin
from tickwork.model.step_records import RunInterval
from tickwork.model.steps import MAX_CHILDREN, LogEntry
from tickwork.model.values import MAX_META, clip, dumps, json_size
from tickwork.process.ambient import Ambient

P = ParamSpec("P")
R = TypeVar("R")

_MAX_MESSAGE = 1000


def _amount(number: object, name: str) -> int | float:
    if not isinstance(number, int | float | Real) or not abs(float(number)) < 1e30:
        raise DefinitionError(f"progress: {name} is {number!r:.80}. Use a number.")
    return int(number) if isinstance(number, int | Integral) else float(number)


@dataclass(kw_only=True)
class CurrentRun:
    """The run that this code is part of. With the defaults, it is a stand-in on which nothing is stored.

    Attributes:
        id: The run's id.
        job: The job's name, or None for an enqueued run.
        task: The task's name.
        args: What the function is called with, typed. Middleware may change these, and `kwargs`.
        context: The strings that `on_enqueue` hooks added. Any added here are kept for later calls, and for children.
        origin: As in `Run`, and so is `queue`.
        resumed: Whether this attempt has been suspended before, and is now going on.
        scheduled_at: The instant that the run stands for, in the job's zone. Use it rather than the clock.
        attempt: Counted from 1.
        lock_token: The fencing token of the task's lock, if it has one.
        meta: A dict of JSON values, which `save_meta` and every suspension store.
    """

    id: str = "direct-call"
    job: str | None = None
    task: str = ""
    args: list[Any] = field(default_factory=list, repr=False)
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False)
    context: dict[str, str] = field(default_factory=dict)
    origin: Origin = "enqueue"
    queue: str = DEFAULT_QUEUE
    resumed: bool = False
    scheduled_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 1
    lock_token: int | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    _remaining: Callable[[], timedelta] = field(default=lambda: timedelta.max, repr=False)
    _report: Callable[[Progress], None] | None = field(default=None, repr=False)
    _save: Callable[[dict[str, Any]], None] | None = field(default=None, repr=False)
    _interval: Callable[[], RunInterval | None] = field(default=lambda: None, repr=False)
    _steps: Steps = field(default_factory=lambda: InlineSteps(lambda: RUN.holding(CurrentRun())), repr=False)

    @property
    def interval(self) -> RunInterval | None:
        """From the schedule's previous occurrence to this one. None for an enqueued run."""
        return self._interval()

    @property
    def suspended(self) -> bool:
        """For middleware: whether `call()` returned because the run is to go on later, rather than with a result."""
        return self._steps.suspension is not None

    @property
    def remaining(self) -> timedelta:
        """How long until this invocation is stopped: by the timeout, the lock's cap or Lambda's limit."""
        return self._remaining()

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Reports how far the task has come. It is cheap enough for a tight loop: at most one a second is stored.

        Args:
            done: How much is done.
            total: Out of how much, if that is known.
            message: What the task is doing.
        """
        text = None if message is None else clip(str(message), _MAX_MESSAGE)
        progress = Progress(_amount(done, "done"), None if total is None else _amount(total, "total"), text)
        if self._report:
            self._report(progress)

    def checked_meta(self) -> dict[str, Any]:
        """Returns a copy of `meta`. Raises `DefinitionError` unless it is a dict of JSON values within the limit."""
        if not isinstance(self.meta, dict):
            raise DefinitionError(f"meta is a {type(self.meta).__name__}. Use a dict.")
        json_size(self.meta, "meta", MAX_META, enums=True)
        copy: dict[str, Any] = json.loads(dumps(self.meta))
        return copy

    def save_meta(self) -> None:
        """Stores `meta` before it returns. A later attempt starts with what was last saved."""
        meta = self.checked_meta()
        if self._save:
            self._save(meta)

    def continue_later(self, delay: Duration = 0) -> None:
        """Saves `meta` and ends this invocation. The task is called again with the same attempt, turn and lock.

        Args:
            delay: How long to wait first, using no worker.
        """
        self.checked_meta()
        self._steps.continue_later(read_span(delay, "continue_later's delay"))

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls a function and stores its result. Once that is stored, it is never called again for this run.

        Args:
            name: What identifies the step. It must differ from every other in one call of the task.
            function: It is called with `args` and `kwargs`.

        Returns:
            What was stored: the same value now and each time that the task is called again.

        Raises:
            StepFailed: The function raised. If that ends the attempt, the next one calls it again.
            DefinitionError: The name is used twice, or the result can't be stored.
        """
        return cast(R, self._steps.step(name, function, args, kwargs))

    async def astep(self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """As `step`, for an async function. Several may be awaited at once."""
        return cast(R, await self._steps.astep(name, function, args, kwargs))

    def sleep(self, name: str, until: Duration | datetime, /) -> None:
        """Suspends the run, which uses no worker meanwhile and keeps its turn and its lock.

        Args:
            name: The step's name.
            until: An instant, or a duration from when the step is first reached.
        """
        what = f"step {name!r:.80}: the sleep"
        instant = read_instant(until, what) if isinstance(until, datetime) else None
        span = 0 if isinstance(until, datetime) else read_span(until, what)
        self._steps.sleep(name, lambda now: now + span if instant is None else instant)

    @overload
    def call(self, name: str, task: Callable[P, Coroutine[Any, Any, R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @overload
    def call(self, name: str, task: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @overload
    def call(self, name: str, task: Callee, /, *args: Any, **kwargs: Any) -> Any: ...

    def call(self, name: str, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Runs a task as a child, with its own retries, lock and queue, and suspends this run until that has ended.

        Args:
            name: The step's name.
            task: A task, or `task.options(...)`. It is enqueued with `args` and `kwargs`.

        Returns:
            The child's result.

        Raises:
            StepFailed: The child didn't succeed. If that ends the attempt, the next one runs the child again.
            DefinitionError: The arguments are refused, or the child needs a lock that this run holds.
        """
        return self._children(LogEntry(name=name, kind="call"), task, [ExactCall(args, kwargs)], False)[0]

    def map(
        self, name: str, task: Callable[..., Any] | Callee, calls: Iterable[Any], *, return_failures: bool = False
    ) -> list[Any]:
        """Runs a child for each call, side by side, and suspends this run until they have all ended.

        Args:
            name: The step's name.
            task: As for `call`.
            calls: As for `enqueue_many`. A run may have 100,000 children in all.
            return_failures: For a child that didn't succeed, give its `Run` in place of a result.

        Returns:
            The children's results, in the order of the calls.

        Raises:
            StepFailed: A child didn't succeed. If that ends the attempt, the next one runs only such children again.
            DefinitionError: As for `call`.
        """
        if isinstance(calls, Iterable) and not isinstance(calls, str | bytes | Mapping):
            calls = list(islice(calls, MAX_CHILDREN + 1))
            if len(calls) > MAX_CHILDREN:
                raise DefinitionError(
                    f"step {name!r} is past the limit of {MAX_CHILDREN:,} children in a run. Give each a batch."
                )
        return self._children(LogEntry(name=name, kind="map"), task, calls, return_failures)

    def _children(self, entry: LogEntry, task: object, calls: Iterable[Any], return_failures: bool) -> list[Any]:
        with blaming("step", entry.name):
            if not isinstance(task, Callee):
                raise DefinitionError(
                    f"{getattr(task, '__name__', task)!r:.80} isn't a task. Decorate it: @scheduler.task."
                )
            spec, requests = task.as_requests(calls)
        return self._steps.children(entry, spec, requests, return_failures=return_failures)

    def wait_for(self, name: str, timeout: Duration | None = None) -> Any:
        """Suspends the run until `Scheduler.signal` sends it a signal. One that was sent earlier counts.

        Args:
            name: The signal's name, which is also the step's.
            timeout: How long to wait, from when the step is first reached. By default, for ever.

        Returns:
            The signal's value.

        Raises:
            WaitTimeout: None came in time.
        """
        return self._steps.wait_for(
            name, None if timeout is None else read_span(timeout, f"step {name!r:.80}: timeout")
        )


RUN: Ambient[CurrentRun] = Ambient("tickwork_run")


def current_run() -> CurrentRun:
    """The run that is executing, or a harmless stand-in when the function was called directly."""
    return RUN.get() or CurrentRun()
