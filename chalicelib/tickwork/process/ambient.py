"""Values that a task's code can read without being handed them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")

_in_own_process = False


def enter_own_process() -> None:
    """Called in a task's own process, where there is only ever one run at a time."""
    global _in_own_process
    _in_own_process = True


class Ambient(Generic[T]):
    """A context variable that a task's own process can pin, so that the threads it starts see it too."""

    def __init__(self, name: str) -> None:
        self._variable: ContextVar[T] = ContextVar(name)
        self._pinned: T | None = None

    def get(self) -> T | None:
        return self._variable.get(self._pinned)

    @contextmanager
    def for_a_run(self, value: T) -> Iterator[T]:
        """Holds the value. In a task's own process, every thread sees it."""
        before = self._pinned
        self._pinned = value if _in_own_process else before
        try:
            with self.holding(value):
                yield value
        finally:
            self._pinned = before

    @contextmanager
    def holding(self, value: T) -> Iterator[T]:
        token = self._variable.set(value)
        try:
            yield value
        finally:
            self._variable.reset(token)
