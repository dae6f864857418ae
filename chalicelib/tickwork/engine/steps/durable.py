"""Steps inside a worker. The task is called from the top each time, and a step whose outcome is stored returns that."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from tickwork.engine import Engine
from tickwork.engine.steps.base import Steps, failure, from_stored
from tickwork.engine.steps.children import Children
from tickwork.engine.steps.log import StepLog
from tickwork.errors import DefinitionError, WaitTimeout
from tickwork.model.attempts import Ending
from tickwork.model.instants import Micros, show_span
from tickwork.model.large_values import LargeValue
from tickwork.model.requests import Request
from tickwork.model.runs import StoredRun
from tickwork.model.steps import MAX_STEPS, LogEntry, Signal
from tickwork.model.tasks import TaskSpec
from tickwork.model.waits import Wait
from tickwork.process.execution import Suspension


def _strand() -> object:
    """The asyncio task, or else the thread, that is running."""
    asyncio = sys.modules.get("asyncio")
    return (asyncio and asyncio._get_running_loop() and asyncio.current_task()) or threading.current_thread()


class DurableSteps(Steps):
    def __init__(
        self, engine: Engine, run: StoredRun, moves_at: Micros | None, meta: Callable[[], dict[str, Any]]
    ) -> None:
        """After `moves_at`, the run goes on in a new invocation at its next step. `meta` is saved when it suspends."""
        super().__init__()
        self._engine, self._run, self._moves_at, self._meta = engine, run, moves_at, meta
        self._log = StepLog(engine, run)
        # The task sees this same dict, so its children start with whatever it has added.
        self.context = dict(run.context or {})
        self._main_strand = _strand()
        self._suspended_in: object = None
        # The failures that the task has been given, each with the strand that got it.
        self._failures: dict[str, object] = {}
        self._in_flight = 0
        self._has_stored = False

    def note_main_strand(self) -> None:
        """Called from inside an async task's own coroutine."""
        self._main_strand = _strand()

    def _now(self) -> Micros:
        return self._engine.host.now()

    def _begin(self, new: LogEntry) -> LogEntry:
        if self.suspension:
            raise Suspension(self.suspension)
        self._name(name := new.name or "")
        # A sibling that starts after a step has failed doesn't show that the task has caught the failure.
        strand = _strand()
        self._make_final([step for step, got in self._failures.items() if strand in (got, self._main_strand)])
        entry = self._log.entries.get(name)
        if entry and entry.kind != new.kind:
            raise DefinitionError(
                f"step {name!r} is stored as a {entry.kind}, but is now a {new.kind}. Give it a new name."
            )
        if entry and (entry.stands() or entry.state == "waiting"):
            return replace(entry, result=self._read(entry.large_result)) if entry.large_result else entry
        if entry is None and len(self._log.entries) + self._in_flight >= MAX_STEPS:
            raise DefinitionError(
                f"step {name!r} is past the limit of {MAX_STEPS:,} steps in a run. Give parts to children."
            )
        self.move_if_late()
        return entry if entry and entry.rounds else replace(new, journal=self._log.journal, started=self._now())

    def _read(self, value: LargeValue) -> Any:
        return self._engine.persist(lambda: self._engine.values.read(value))

    def _make_final(self, names: list[str]) -> None:
        for name in names:
            self._log.append(self._log.entries[name].made_final())
            self._failures.pop(name, None)

    def move_if_late(self) -> None:
        """Suspends a run that has used half of its invocation, unless that would cut a step off or gain nothing."""
        if self._moves_at is not None and self._now() >= self._moves_at and self._has_stored and not self._in_flight:
            self._suspend(Wait("continuation"), None)

    @contextmanager
    def _attempting(self, entry: LogEntry) -> Iterator[None]:
        self._in_flight += 1
        try:
            with super()._attempting(entry):
                yield
        finally:
            self._in_flight -= 1

    def _store(self, entry: LogEntry) -> LogEntry:
        entry = self._log.append(entry)
        self._has_stored = True
        if entry.state == "failed":
            self._failures[entry.name or ""] = _strand()
        return entry

    def _store_result(self, entry: LogEntry, function: Callable[..., Any], value: Any) -> LogEntry:
        if self.suspension and self._suspended_in is _strand():
            raise Suspension(self.suspension)  # The step's own function swallowed it, and so hasn't really finished.
        return super()._store_result(entry, function, value)

    def _suspend(self, wait: Wait, until: Micros | None) -> NoReturn:
        if self.suspension is None:
            self._make_final(list(self._failures))
            self.suspension, self._suspended_in = Ending(None, meta=self._meta(), wait=wait, until=until), _strand()
        raise Suspension(self.suspension)

    def continue_later(self, delay: Micros) -> None:
        self._suspend(Wait("continuation"), self._now() + delay)

    def sleep(self, name: str, until: Callable[[Micros], Micros]) -> None:
        entry = self._begin(LogEntry(name=name, kind="sleep", until=until(self._now())))
        if entry.state == "waiting":
            if self._now() < (entry.until or 0):
                self._suspend_in(entry, Wait("sleep", name))
            self._store(entry.succeeded(None, self._now()))

    def _suspend_in(self, entry: LogEntry, wait: Wait) -> NoReturn:
        if entry.writer is None:
            self._store(entry)
        self._suspend(wait, entry.until)

    def wait_for(self, name: str, timeout: Micros | None) -> Any:
        """Only this log decides between the signal and the timeout, so they can't both win."""
        entry = self._begin(
            LogEntry(name=name, kind="wait_for", until=None if timeout is None else self._now() + timeout)
        )
        if entry.state == "waiting":
            now, wanted = self._now(), Signal(journal=self._log.journal, name=name)
            if signal := self._engine.persist(lambda: self._engine.table.reread(wanted)):
                value = self._read(signal.large_value) if signal.large_value else signal.value
                entry = self._store(entry.succeeded(value, now))
            elif entry.until is None or now < entry.until:
                self._suspend_in(entry, Wait("signal", name))
            else:
                entry = self._store(entry.failed(f"No signal {name!r} came in {show_span(timeout or 0)}.", now))
        if entry.state == "failed":
            raise WaitTimeout(entry.error)
        return entry.result

    def children(self, new: LogEntry, task: TaskSpec, requests: list[Request], *, return_failures: bool) -> list[Any]:
        children = Children(self._engine, self._run, self._begin(new), self._store, self.move_if_late, self.context)
        if not children.entry.stands():
            begun = sum(entry.rounds[0].count for entry in self._log.entries.values() if entry.rounds)
            if not children.bring_to_an_end(task, requests, begun, return_failures=return_failures):
                self._suspend(Wait("children", new.name or ""), None)
        if children.entry.state == "failed":
            raise failure(children.entry)
        return children.results(lambda stored: from_stored(task.function, stored))
