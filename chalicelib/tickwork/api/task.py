"""What the decorators return: the function, still callable, with ways to enqueue it."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, ParamSpec, TypeVar, cast

from tickwork.durations import Duration
from tickwork.engine import Engine
from tickwork.engine.commands import runs as requests
from tickwork.engine.current_run import RUN, CurrentRun, current_run
from tickwork.errors import DefinitionError
from tickwork.model.instants import DAY, read_instant, read_span
from tickwork.model.names import DEFAULT_QUEUE, check_label, check_name, check_queue
from tickwork.model.options import blaming, check_known
from tickwork.model.records import Run
from tickwork.model.tasks import TaskSpec, read_arguments

P = ParamSpec("P")
R = TypeVar("R")

_MAX_DELAY = 100 * 365 * DAY
_CALL_KEYS = ("args", "kwargs", "delay", "at", "key")


def read_request(
    task: TaskSpec | str,
    args: object = None,
    kwargs: object = None,
    *,
    delay: Duration | None = None,
    at: datetime | None = None,
    key: str | None = None,
    queue: str | None = None,
) -> requests.Request:
    spec = task if isinstance(task, TaskSpec) else None
    name = spec.name if spec else check_name(task, "task")
    with blaming("task", name):
        if delay is not None and at is not None:
            raise DefinitionError("delay and at are both given. Keep one.")
        if spec and queue not in (None, spec.queue):
            raise DefinitionError(f"queue is {queue!r}, but the task is declared with {spec.queue!r}. Leave it out.")
        if (span := read_span(delay or 0, "delay")) > _MAX_DELAY:
            raise DefinitionError(f"delay is {delay!r}, which is over the limit of 100 years.")
        return requests.Request(
            name,
            *read_arguments(args, kwargs, spec),
            queue=spec.queue if spec else check_queue(queue or DEFAULT_QUEUE),
            delay=span,
            at=None if at is None else read_instant(at, "at"),
            key=None if key is None else check_label(key, "key"),
        )


@dataclass(frozen=True)
class Enqueuer(Generic[P]):
    """A task with options for the runs that it enqueues."""

    _engine: Callable[[], Engine]
    _spec: TaskSpec
    _options: Mapping[str, Any] = field(default_factory=dict)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Run:
        request = read_request(self._spec, args, kwargs, **self._options)
        return Run.of(requests.enqueue(self._engine(), request))

    def enqueue_many(self, calls: Iterable[Any]) -> list[Run]:
        """Each call is a tuple of arguments, a dict of keyword arguments, or {"args", "kwargs", "delay", "at", "key"}.

        All are checked before any is stored. After a `BulkError`, make the same call again.
        """
        if isinstance(calls, str | bytes | Mapping) or not isinstance(calls, Iterable):
            raise DefinitionError(f"task {self._spec.name!r}: enqueue_many takes a list of calls.")
        if self._options.get("key") is not None:
            raise DefinitionError(f"task {self._spec.name!r}: one key would make one run. Give each call its own.")
        wanted = []
        for position, call in enumerate(calls):
            with blaming("call", position):
                wanted.append(read_request(self._spec, **{**self._options, **self._read_call(call)}))
        return [Run.of(run) for run in requests.enqueue_many(self._engine(), wanted)]

    def _read_call(self, call: object) -> Mapping[str, Any]:
        if not isinstance(call, Mapping):
            return {"args": call if isinstance(call, tuple | list) else [call]}
        parameters = self._spec.signature.parameters.values()
        named = {each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
        if not ({"args", "kwargs"} - named) & call.keys():
            return {"kwargs": call}
        check_known(call, _CALL_KEYS)
        return call


class Task(Generic[P, R]):
    """A registered function. Calling it runs it here and now, as if it had no decorator."""

    __name__: str
    __qualname__: str

    def __init__(self, engine: Callable[[], Engine], spec: TaskSpec) -> None:
        functools.update_wrapper(self, spec.function)
        self.name = spec.name
        self.function: Callable[P, R] = spec.function
        self._enqueuer: Enqueuer[P] = Enqueuer(engine, spec)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        # One stand-in for the whole call, so that what the function puts in `meta` is there when it looks again.
        with RUN.holding(current_run()) as run:
            result = self.function(*args, **kwargs)
        return cast(R, _within(run, result)) if inspect.iscoroutine(result) else result

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __reduce__(self) -> str:
        return self.__qualname__

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Run:
        """Has a worker call the function with these arguments. Once this returns, the run can't be lost."""
        return self._enqueuer.enqueue(*args, **kwargs)

    def enqueue_many(self, calls: Iterable[Any]) -> list[Run]:
        return self._enqueuer.enqueue_many(calls)

    def options(
        self, *, delay: Duration | None = None, at: datetime | None = None, key: str | None = None
    ) -> Enqueuer[P]:
        """Start after `delay` or `at` an instant. One `key` gives one run, unless that failed or was cancelled."""
        return Enqueuer(self._enqueuer._engine, self._enqueuer._spec, {"delay": delay, "at": at, "key": key})


async def _within(run: CurrentRun, awaitable: Awaitable[R]) -> R:
    with RUN.holding(run):
        return await awaitable
