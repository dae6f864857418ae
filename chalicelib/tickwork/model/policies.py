"""What users say about retrying and locking."""

import random
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from tickwork.durations import Duration
from tickwork.errors import DefinitionError
from tickwork.model.instants import SECOND, Micros, read_span
from tickwork.model.names import check_label

MAX_ATTEMPTS = 100

_Choice = TypeVar("_Choice", bound=str)


def choose(value: object, what: str, choices: tuple[_Choice, ...]) -> _Choice:
    for choice in choices:
        if isinstance(value, str) and value.strip().lower() == choice:
            return choice
    raise DefinitionError(f"{what} is {value!r}. Use {' or '.join(map(repr, choices))}.")


@dataclass(frozen=True)
class Retry:
    """Up to `attempts` tries in all. The delay starts at `backoff` and doubles, with jitter, up to `max_backoff`.

    With `on`, only those exception types are retried. A timeout counts as a `TimeoutError`, a crash as none of them.
    """

    attempts: int = 3
    backoff: Duration = 1
    max_backoff: Duration = "PT1H"
    on: type[BaseException] | tuple[type[BaseException], ...] | list[type[BaseException]] | None = None

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or not 1 <= self.attempts <= MAX_ATTEMPTS:
            raise DefinitionError(f"retry attempts is {self.attempts!r}. Use a whole number from 1 to {MAX_ATTEMPTS}.")
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self._kinds()):
            raise DefinitionError(f"retry on is {self.on!r}. Use an exception class, or a tuple of them.")
        self.delay(1)

    def _kinds(self) -> tuple[type[BaseException], ...]:
        if self.on is None:
            return (BaseException,)
        return tuple(self.on) if isinstance(self.on, tuple | list) else (self.on,)

    def covers(self, kind: type[BaseException]) -> bool:
        return issubclass(kind, self._kinds())

    def delay(self, attempt: int) -> Micros:
        """How long to wait after this attempt, counted from 1, has failed."""
        first, most = read_span(self.backoff, "retry backoff"), read_span(self.max_backoff, "retry max_backoff")
        doubled = (first << (attempt - 1)) * random.uniform(1, 1.25)
        return int(min(doubled, max(most * random.uniform(0.8, 1), min(first, most))))


class RetryAfter(Exception):
    """Raised by a task to fail this attempt and choose the delay. Its `Retry` must have an attempt left."""

    def __init__(self, delay: Duration) -> None:
        super().__init__(delay)
        self.delay = read_span(delay, "RetryAfter's delay")


class GiveUp(Exception):
    """Raised by a task to fail its run now, whatever attempts are left. The message becomes the run's error."""


@dataclass(frozen=True)
class Lock:
    """A named lock. The name may use the task's arguments: "user-{user_id}".

    `at_most_for` is a hard cap on a hold. `at_least_for` keeps others out for that long from the grant.
    """

    name: str
    at_most_for: Duration | None = None
    at_least_for: Duration | None = None
    busy: Literal["wait", "skip"] = "wait"

    def __post_init__(self) -> None:
        check_label(self.name, "lock name")
        object.__setattr__(self, "busy", choose(self.busy, f"lock {self.name!r}: busy", ("wait", "skip")))
        if self.at_least > (self.at_most or self.at_least):
            raise DefinitionError(
                f"lock {self.name!r}: at_least_for ({self.at_least_for}) is longer than at_most_for "
                f"({self.at_most_for}). Shorten the first or lengthen the second."
            )

    @property
    def at_most(self) -> Micros | None:
        if self.at_most_for is None:
            return None
        return read_span(self.at_most_for, f"lock {self.name!r}: at_most_for", least=SECOND // 10)

    @property
    def at_least(self) -> Micros:
        return read_span(self.at_least_for or 0, f"lock {self.name!r}: at_least_for")

    def with_defaults(self, at_most_for: Duration | None, at_least_for: Duration | None) -> "Lock":
        return replace(
            self,
            at_most_for=at_most_for if self.at_most_for is None else self.at_most_for,
            at_least_for=at_least_for if self.at_least_for is None else self.at_least_for,
        )
