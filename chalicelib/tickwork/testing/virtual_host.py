"""A host on virtual time, where a task runs in this process and its guard is a pair of timers."""

import io
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import TypeVar

from tickwork.model.instants import SECOND, Micros
from tickwork.model.runs import Ending, Progress
from tickwork.process.execution import Body, Cause, Deadline, Execution, Exit, Stamp, TaskStopped
from tickwork.process.output import Lines, task_log_handlers
from tickwork.testing.timeline import Actor, Timeline

T = TypeVar("T")
R = TypeVar("R")

real_sleep = time.sleep


class _Writer(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, lines: Lines) -> None:
        self._lines = lines

    def write(self, text: str) -> int:
        self._lines.feed(text)
        return len(text)


class InlineExecution:
    def __init__(self, host: "VirtualHost", body: Body, deadline: Deadline, stamp: Stamp) -> None:
        self._host = host
        self._lines = Lines(stamp, sys.stdout)
        self._logging = task_log_handlers()
        self._progress: Progress | None = None
        self._told: Cause | None = None
        self._exit: Exit | None = None
        self._waiter: Actor | None = None
        self._deadline = deadline
        self.actor = Actor(host.timeline, lambda: self._finish(body(self._report)), self._own_output)
        self.set_deadline(deadline)
        self._enforce()

    @contextmanager
    def _own_output(self) -> Iterator[None]:
        root, writer = logging.getLogger(), _Writer(self._lines)
        handlers, level = root.handlers, root.level
        root.handlers = self._logging[0]
        root.setLevel(self._logging[1])
        try:
            with redirect_stdout(writer), redirect_stderr(writer):
                yield
        finally:
            root.handlers = handlers
            root.setLevel(level)

    def _report(self, progress: Progress) -> None:
        self._progress = progress

    def _finish(self, ending: Ending | None, death: str = "") -> None:
        self._lines.finish()
        self._exit = Exit(ending, self._told, death)
        if self._waiter:
            self._waiter.wake()

    def kill(self, death: str = "") -> None:
        if self._exit is None:
            self.actor.kill()
            self._finish(None, death)

    def set_deadline(self, deadline: Deadline) -> None:
        self._deadline = (
            replace(self._deadline, hard=min(self._deadline.hard, deadline.hard)) if self._told else deadline
        )
        self._offset = self._host.timeline.now - self._host.now()

    def _enforce(self) -> None:
        """Looks again every second, so that no timer is left far ahead to keep the timeline from skipping."""
        if self._exit:
            return
        timeline, deadline = self._host.timeline, self._deadline
        now = timeline.now - self._offset
        if now >= deadline.soft and not self._told:
            self._told = deadline.cause
            self.actor.wake(TaskStopped())
        if now >= deadline.hard:
            self.kill()
        timeline.at(min(now + SECOND, deadline.hard if self._told else deadline.soft) + self._offset, self._enforce)

    def progress(self) -> Progress | None:
        return self._progress

    def wait(self, seconds: float) -> Exit | None:
        if self._exit is None:
            self._waiter = Actor.current()
            self._host.sleep(seconds)
            self._waiter = None
        return self._exit

    def close(self) -> None:
        self.kill()


class VirtualHost:
    index_lag = 0

    def __init__(self, timeline: Timeline, pass_time: Callable[[Micros], None]) -> None:
        """`pass_time` is how the test itself sleeps, as when it waits for a run."""
        self.timeline = timeline
        self._pass_time = pass_time
        self._thread = threading.current_thread()

    def now(self) -> Micros:
        return self.timeline.now

    def sleep(self, seconds: float) -> None:
        if actor := Actor.current():
            actor.sleep(round(seconds * SECOND))
        elif threading.current_thread() is self._thread:
            self._pass_time(round(seconds * SECOND))
        else:
            real_sleep(min(seconds, 0.01))  # Only the test's own thread moves the clock.

    def map(self, function: Callable[[T], R], items: Iterable[T], width: int = 16) -> list[R]:
        return [function(item) for item in items]

    def repeat(self, step: Callable[[], float | None], after: float) -> Callable[[], None]:
        cancelled = False

        def loop() -> None:
            pause: float | None = after
            while pause is not None:
                self.sleep(pause)
                pause = None if cancelled or (owner and not owner.alive) else step()

        def cancel() -> None:
            nonlocal cancelled
            cancelled = True

        owner = Actor(self.timeline, loop).starter
        return cancel

    def start(self, body: Body, deadline: Deadline, stamp: Stamp) -> Execution:
        return InlineExecution(self, body, deadline, stamp)
