"""The task's own asyncio timeouts. Each keeps its deadline across suspensions, and fires at the same point on a replay.

A timeout is stored only if it fires while a step is under way, or is pending when the run suspends.
"""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

from tickwork.engine.host import Host
from tickwork.engine.steps.log import StepLog
from tickwork.engine.steps.sequencer import Pause, Sequencer
from tickwork.model.instants import NEVER, SECOND, Micros
from tickwork.model.steps import INTERNAL, LogEntry

if TYPE_CHECKING:
    import asyncio

# The modules whose callbacks end `timeout`, `wait_for`, `wait` and `as_completed`. That of `sleep` is in another.
_TIMEOUTS = ("asyncio.timeouts", "asyncio.tasks")


@dataclass(eq=False)
class _Timeout:
    entry: LogEntry
    loop: "asyncio.AbstractEventLoop"
    fire: Callable[[], object]
    handle: Any = None


class Timeouts:
    def __init__(
        self, host: Host, log: StepLog, sequencer: Sequencer, packages: set[str], is_in_step: Callable[[], bool]
    ) -> None:
        self._host, self._log, self._sequencer = host, log, sequencer
        self._packages, self._is_in_step = packages, is_in_step
        self._loops: set[asyncio.AbstractEventLoop] = set()
        self._counts: Counter[str] = Counter()
        self._unstored: list[_Timeout] = []

    def watch(self, loop: Any) -> None:
        """asyncio has no hook for timers, so the loop's own method is wrapped until `close`."""
        if loop not in self._loops and hasattr(loop, "__dict__") and "call_at" not in vars(loop):
            self._loops.add(loop)
            loop.call_at = partial(self._call_at, loop, loop.call_at)

    def close(self) -> None:
        while self._loops:
            vars(self._loops.pop()).pop("call_at", None)

    def _call_at(self, loop: Any, call_at: Any, when: float, callback: Any, *args: Any, context: Any = None) -> Any:
        is_timeout = getattr(callback, "__module__", None) in _TIMEOUTS and not self._is_in_step()
        if not is_timeout or (setter := self._setter(sys._getframe(1))) is None:
            return call_at(when, callback, *args, context=context)
        self._counts[setter] += 1
        name = f"{INTERNAL}timeout {self._log.run.legs} {setter:.100} {self._counts[setter]}"
        until = self._host.now() + int(min(when - loop.time(), NEVER / SECOND) * SECOND)
        timeout = _Timeout(LogEntry(name=name, kind="timeout", until=until), loop, partial(callback, *args))
        stored = self._log.journal.entries.get(name)
        if stored is None or stored.state == "cleared":
            timeout.handle = call_at(when, self._pass, timeout)
            if len(self._unstored) % 100 == 99:
                self._unstored = [each for each in self._unstored if not each.handle.cancelled()]
            self._unstored.append(timeout)
            return timeout.handle
        timeout.entry, timeout.handle = stored, call_at(when, lambda: None)
        if stored.state == "waiting":
            self._expire_at(timeout, stored.until or 0)
        else:
            self._fire_in_turn(timeout, self._log.journal.positions[name])
        return timeout.handle

    def _setter(self, frame: FrameType | None) -> str | None:
        """The app's function that sets a timeout. None if a library does, for its own requests."""
        while frame and (module := str(frame.f_globals.get("__name__"))) != "asyncio.events":
            if not module.startswith("asyncio."):
                return frame.f_code.co_qualname if module.partition(".")[0] in self._packages else None
            frame = frame.f_back
        return "task"  # `wait_for` is a task's own coroutine.

    def _pass(self, timeout: _Timeout) -> None:
        if self._sequencer.active and not self._sequencer.is_over:
            self._expire_at(timeout, self._host.now())
        else:
            self._fire(timeout)

    def _expire_at(self, timeout: _Timeout, until: Micros) -> None:
        self._add(timeout, Pause(until=until), partial(self._expire, timeout))

    def _expire(self, timeout: _Timeout) -> None:
        if not timeout.handle.cancelled() and not self._sequencer.is_over:
            if timeout in self._unstored:
                self._unstored.remove(timeout)
            position = self._log.stage(timeout.entry.succeeded(None, self._host.now()), self._sequencer.expect)
            self._fire_in_turn(timeout, position)

    def _fire_in_turn(self, timeout: _Timeout, position: int) -> None:
        def fire() -> None:
            self._sequencer.note_seen(position)
            self._fire(timeout)

        self._add(timeout, Pause(position), fire)

    def _add(self, timeout: _Timeout, pause: Pause, on_release: Callable[[], object]) -> None:
        pause.loop, pause.is_void, pause.on_release = timeout.loop, timeout.handle.cancelled, on_release
        self._sequencer.add(pause)

    def _fire(self, timeout: _Timeout) -> None:
        if not timeout.handle.cancelled():
            timeout.handle.cancel()
            timeout.fire()

    def stage_pending(self) -> list[Micros]:
        """For a suspension. Returns the deadlines of those that weren't stored yet."""
        pending, self._unstored = [each.entry for each in self._unstored if not each.handle.cancelled()], []
        for entry in pending:
            self._log.stage(entry)
        return [entry.until or 0 for entry in pending]
