"""What code inside a worker can find out without being told: its run."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from numbers import Integral, Real
from typing import Any

from tickwork.errors import DefinitionError
from tickwork.model.runs import Ending, Progress
from tickwork.model.values import MAX_META, clip, dumps, json_size
from tickwork.process.ambient import Ambient
from tickwork.process.execution import Suspension

_MAX_MESSAGE = 1000


def _amount(number: object, name: str) -> int | float:
    if not isinstance(number, int | float | Real) or not abs(float(number)) < 1e30:
        raise DefinitionError(f"progress: {name} is {number!r:.80}. Use a number.")
    return int(number) if isinstance(number, int | Integral) else float(number)


@dataclass(kw_only=True)
class CurrentRun:
    """The run that this code is part of. With the defaults, it is a stand-in on which nothing has any effect."""

    id: str = "direct-call"
    job: str | None = None
    scheduled_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 1
    lock_token: int | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    _remaining: Callable[[], timedelta] = field(default=lambda: timedelta.max, repr=False)
    _report: Callable[[Progress], None] | None = field(default=None, repr=False)
    _save: Callable[[dict[str, Any]], None] | None = field(default=None, repr=False)

    @property
    def remaining(self) -> timedelta:
        """How long until this invocation is stopped: by the timeout, the lock's cap or Lambda's limit."""
        return self._remaining()

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Cheap enough for a tight loop: the latest value is stored at most once a second."""
        text = None if message is None else clip(str(message), _MAX_MESSAGE)
        progress = Progress(_amount(done, "done"), None if total is None else _amount(total, "total"), text)
        if self._report:
            self._report(progress)

    def checked_meta(self) -> dict[str, Any]:
        if not isinstance(self.meta, dict):
            raise DefinitionError(f"meta is a {type(self.meta).__name__}. Use a dict.")
        json_size(self.meta, "meta", MAX_META)
        copy: dict[str, Any] = json.loads(dumps(self.meta))
        return copy

    def save_meta(self) -> None:
        """Stores `meta` before it returns. A later attempt starts with what was last saved."""
        meta = self.checked_meta()
        if self._save:
            self._save(meta)

    def continue_later(self) -> None:
        """Saves `meta` and ends this invocation. The task is called again with the same attempt, turn and lock."""
        meta = self.checked_meta()
        if self._save:
            raise Suspension(Ending(None, meta=meta))


RUN: Ambient[CurrentRun] = Ambient("tickwork_run")


def current_run() -> CurrentRun:
    """The run that is executing, or a harmless stand-in when the function was called directly."""
    return RUN.get() or CurrentRun()
