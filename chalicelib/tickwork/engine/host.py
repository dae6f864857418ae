"""The machine under the engine: its clock, threads and processes. The Sandbox puts a virtual one in its place."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from tickwork.aws.settings import Settings
from tickwork.model.instants import SECOND, Micros
from tickwork.process.execution import Body, Deadline, Execution, Stamp
from tickwork.process.forked import ForkedExecution

T = TypeVar("T")
R = TypeVar("R")


class Host(Protocol):
    # How long an item may be invisible in an index while its key changes.
    index_lag: Micros

    def now(self) -> Micros: ...

    def sleep(self, seconds: float) -> None: ...

    def map(self, function: Callable[[T], R], items: Iterable[T], width: int = 16) -> list[R]:
        """Calls `function` on each item, up to `width` at once."""

    def repeat(self, step: Callable[[], float | None], after: float) -> Callable[[], None]:
        """Calls `step` in the background, again after the seconds it returns. Returns the way to cancel."""

    def start(self, body: Body, deadline: Deadline, stamp: Stamp) -> Execution: ...


class RealHost:
    index_lag = SECOND // 2

    def now(self) -> Micros:
        return time.time_ns() // 1000

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def map(self, function: Callable[[T], R], items: Iterable[T], width: int = 16) -> list[R]:
        items = list(items)
        if len(items) < 2:
            return [function(item) for item in items]
        # A pool for each call: a worker forks, and must have no idle threads when it does.
        with ThreadPoolExecutor(width) as pool:
            return list(pool.map(function, items))

    def repeat(self, step: Callable[[], float | None], after: float) -> Callable[[], None]:
        cancelled = threading.Event()

        def loop() -> None:
            pause: float | None = after
            while pause is not None and not cancelled.wait(pause):
                pause = step()

        threading.Thread(target=loop, name="tickwork-renewal", daemon=True).start()
        return cancelled.set

    def start(self, body: Body, deadline: Deadline, stamp: Stamp) -> Execution:
        return ForkedExecution(body, deadline, stamp, self.now)


_REAL = RealHost()

# While a Sandbox is open, every scheduler in the process uses the last of these.
simulated: list[tuple[Settings, Host]] = []


def surroundings(stack: str | None) -> tuple[Settings, Host]:
    return simulated[-1] if simulated else (Settings.resolve(stack), _REAL)
