"""What stored steps and the stand-ins of a direct call have in common."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from tickwork.errors import DefinitionError, StepFailed
from tickwork.model import conversion
from tickwork.model.attempts import Ending
from tickwork.model.conversion.annotations import is_plain, result_annotation
from tickwork.model.instants import Micros
from tickwork.model.names import check_label
from tickwork.model.requests import Request
from tickwork.model.steps import LogEntry
from tickwork.model.tasks import TaskSpec
from tickwork.model.values import MAX_RESULT, clip, dumps

_MAX_ERROR = 2000


@runtime_checkable
class Callee(Protocol):
    """A task, perhaps with options, that can be run as a child."""

    def as_requests(self, calls: Iterable[Any]) -> tuple[TaskSpec, list[Request]]: ...


def to_stored(name: str, function: Callable[..., Any], value: Any) -> Any:
    """What a step's function returned, as the JSON value to store."""
    stored, problem = conversion.kept(value, result_annotation(function), f"the result of step {name!r}", MAX_RESULT)
    if problem:
        raise DefinitionError(problem)
    return stored


def from_stored(function: Callable[..., Any], stored: Any, scalar: str | None = None) -> Any:
    """A stored result as the task sees it. It is a copy, so that what the task does to it changes no record."""
    annotation = conversion.scalar_named(scalar) if scalar else result_annotation(function)
    return conversion.typed(json.loads(dumps(stored)), annotation, "a step's stored result")


def failure(entry: LogEntry) -> StepFailed:
    return StepFailed(f"step {entry.name!r} failed: {entry.error}", entry.name or "")


class Steps(ABC):
    """The steps of one call of a task."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        # How the invocation ends, once it has been suspended, whatever the task does next.
        self.suspension: Ending | None = None
        # Each is given a step's name, and makes a context manager to go around its function.
        self.wrappers: list[Callable[[str], Any]] = []

    def _name(self, name: str) -> None:
        if check_label(name, "step's name") in self._names:
            raise DefinitionError(
                f"step {name!r} is used twice in one call of the task. Put what differs in its name: f'charge-{{id}}'."
            )
        self._names.add(name)

    def step(self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if inspect.iscoroutinefunction(function):
            raise DefinitionError(f"step {name!r} is async. Write: await run.astep(...).")
        if (entry := self._function_entry(name, function)).state == "waiting":
            with self._attempting(entry), self._wrapped(name):
                value = function(*args, **kwargs)
            entry = self._store_result(entry, function, value)
        return from_stored(function, entry.result, entry.scalar)

    async def astep(
        self, name: str, function: Callable[..., Awaitable[Any] | Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if (entry := self._function_entry(name, function)).state == "waiting":
            with self._attempting(entry), self._wrapped(name):
                value = function(*args, **kwargs)
                value = await value if inspect.isawaitable(value) else value
            entry = self._store_result(entry, function, value)
        return from_stored(function, entry.result, entry.scalar)

    def _function_entry(self, name: str, function: object) -> LogEntry:
        if not callable(function):
            raise DefinitionError(
                f"step {name!r} was given {function!r:.80}. Pass the function itself, and then its arguments."
            )
        if (entry := self._begin(LogEntry(name=name))).state == "failed":
            raise failure(entry)
        return entry

    @contextmanager
    def _attempting(self, entry: LogEntry) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            text = clip(f"{type(error).__name__}: {error}".removesuffix(": "), _MAX_ERROR)
            raise failure(self._store(entry.failed(text, self._now()))) from error

    @contextmanager
    def _wrapped(self, name: str) -> Iterator[None]:
        with ExitStack() as stack:
            for wrapper in self.wrappers:
                stack.enter_context(wrapper(name))
            try:
                yield
            except BaseException as error:
                # No wrapper may swallow the error: the step has no result.
                stack.__exit__(type(error), error, error.__traceback__)
                raise

    def _store_result(self, entry: LogEntry, function: Callable[..., Any], value: Any) -> LogEntry:
        try:
            stored = to_stored(entry.name or "", function, value)
        except DefinitionError as error:
            self._store(entry.failed(f"DefinitionError: {error}", self._now()))
            raise
        if (scalar := conversion.scalar_name(value)) and is_plain(result_annotation(function)):
            entry = replace(entry, scalar=scalar)  # Such as from `uuid4` or `datetime.now`, which have no annotation.
        return self._store(entry.succeeded(stored, self._now()))

    @abstractmethod
    def _now(self) -> Micros: ...

    @abstractmethod
    def _begin(self, new: LogEntry) -> LogEntry:
        """The step's entry: one that has ended if its outcome stands, or else one that is waiting."""

    @abstractmethod
    def _store(self, entry: LogEntry) -> LogEntry: ...

    @abstractmethod
    def sleep(self, name: str, until: Callable[[Micros], Micros]) -> None:
        """`until` gives the sleep's end from its start."""

    @abstractmethod
    def wait_for(self, name: str, timeout: Micros | None) -> Any: ...

    @abstractmethod
    def children(
        self, new: LogEntry, task: TaskSpec, requests: list[Request], *, return_failures: bool
    ) -> list[Any]: ...

    @abstractmethod
    def continue_later(self, delay: Micros) -> None: ...
