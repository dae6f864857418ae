"""Values that a task's code can read without being handed them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class RunScope:
    """The values that every thread of one run sees."""

    def __init__(self) -> None:
        self.values: dict[object, Any] = {}


# The scope of this task process's latest run. In any other process it stays None.
_scope: RunScope | None = None

# Each gives the scope of the calling thread's run, if it has one. The Sandbox, whose runs share a process, adds one.
scope_finders: list[Callable[[], RunScope | None]] = []


def begin_run() -> None:
    """Called by a task process before each run. Every value that was set before is forgotten.

    Copies of a context outlive their run, in a fork of the supervisor or in an asyncio task of a pool.
    """
    global _scope
    _scope = RunScope()


def _current_scope() -> RunScope | None:
    for find in scope_finders:
        if scope := find():
            return scope
    return _scope


class Ambient(Generic[T]):
    """A context variable that, in a task process or the Sandbox, every thread of a run sees for as long as it lasts."""

    def __init__(self, name: str) -> None:
        self._variable: ContextVar[tuple[RunScope | None, T]] = ContextVar(name)

    def get(self) -> T | None:
        """The value that is held here, if there is one."""
        held, scope = self._variable.get(None), _current_scope()
        if held and (scope is None or held[0] is scope):
            return held[1]
        return scope.values.get(self) if scope else None

    @contextmanager
    def for_a_run(self, value: T) -> Iterator[T]:
        """Holds `value` for the block. Every thread of the run sees it."""
        values = scope.values if (scope := _current_scope()) else {}
        before, values[self] = values.get(self), value
        try:
            with self.holding(value):
                yield value
        finally:
            values[self] = before

    @contextmanager
    def holding(self, value: T) -> Iterator[T]:
        """Holds `value` for the block, in this context only."""
        token = self._variable.set((_current_scope(), value))
        try:
            yield value
        finally:
            self._variable.reset(token)
