"""One invocation's hold on its run's log of steps."""

import threading
from functools import partial

from tickwork.engine import Engine
from tickwork.errors import LockLost
from tickwork.model.runs import StoredRun
from tickwork.model.steps import LogEntry


def fence(engine: Engine, journal: str, number: int, writer: str | None) -> int:
    """Stops every earlier writer of the log. Returns the fence's own number, which is `number` or the first free."""
    while engine.table.create(LogEntry().numbered(journal, number, writer)).writer != writer:
        number += 1
    return number


class StepLog:
    """It is read when the first step asks, so a task without steps pays nothing."""

    def __init__(self, engine: Engine, run: StoredRun) -> None:
        self._engine, self._run = engine, run
        self.journal = run.journal or run.id
        self._entries: dict[str, LogEntry] | None = None
        self._next = 0
        self._lock = threading.RLock()

    @property
    def entries(self) -> dict[str, LogEntry]:
        """The latest entry of each step."""
        with self._lock:
            if self._entries is None:
                self._entries = self._engine.persist(self._open)
            return self._entries

    def _open(self) -> dict[str, LogEntry]:
        engine, run = self._engine, self._run
        if run.journal is None:
            # No worker writes an entry before this has landed, so there is none to read and nobody to stop.
            self._require_ownership(engine.table.change(run, StoredRun.journal_opened, run.owner))
            return {}
        log = list(engine.journals.log(self.journal))
        self._next = fence(engine, self.journal, len(log), run.owner) + 1
        if self._next > len(log) + 1:
            log += engine.journals.log(self.journal, len(log))
        self._require_ownership(engine.table.run(run.id))
        return {entry.name: entry for entry in log if entry.name is not None}

    def _require_ownership(self, run: StoredRun | None) -> None:
        if run is None or not run.owned_by(self._run.owner):
            raise LockLost(f"Run {self._run.id} is no longer this worker's, so it can't store a step.")

    def append(self, entry: LogEntry) -> LogEntry:
        """Stores the entry with one write. Raises LockLost if another worker has taken the run over."""
        with self._lock:
            entries, engine = self.entries, self._engine
            while True:
                numbered = entry.numbered(self.journal, self._next, self._run.owner)
                stored = engine.persist(partial(engine.table.create, numbered))
                if stored.writer != self._run.owner:
                    # It is a fence, which means nothing if it came from a worker that had lost the run already.
                    self._require_ownership(engine.persist(lambda: engine.table.run(self._run.id)))
                self._next += 1
                if stored.writer == self._run.owner and (stored.name, stored.state) == (entry.name, entry.state):
                    entries[entry.name or ""] = numbered
                    return numbered
