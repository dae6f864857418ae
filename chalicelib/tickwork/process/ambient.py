"""Values that a task's code can read without being handed them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")

# How many runs this process has begun as a task process. In any other process it stays 0.
_run_number = 0


def begin_run() -> None:
    """Called by a task process before each run. Every value that was set before is forgotten.

    Copies of a context outlive their run, in a fork of the supervisor or in an asyncio task of a pool.
    """
    global _run_number
    _run_number += 1


class Ambient(Generic[T]):
    """A context variable that, in a task process, every thread sees for the length of a run."""

    def __init__(self, name: str) -> None:
        self._variable: ContextVar[tuple[int, T]] = ContextVar(name)
        self._pinned: T | None = None

    def get(self) -> T | None:
        """The value that is held here, if there is one."""
        held = self._variable.get(None)
        return held[1] if held and held[0] == _run_number else self._pinned

    @contextmanager
    def for_a_run(self, value: T) -> Iterator[T]:
        """Holds `value` for the block. In a task process, every thread sees it."""
        before = self._pinned
        self._pinned = value if _run_number else before
        try:
            with self.holding(value):
                yield value
        finally:
            self._pinned = before

    @contextmanager
    def holding(self, value: T) -> Iterator[T]:
        """Holds `value` for the block, in this context only."""
        token = self._variable.set((_run_number, value))
        try:
            yield value
        finally:
            self._variable.reset(token)
