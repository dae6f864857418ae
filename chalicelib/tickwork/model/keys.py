"""An `enqueue` key, which points at the run that has it."""

from dataclasses import dataclass, replace

from tickwork.model.instants import Micros
from tickwork.model.runs import StoredRun
from tickwork.model.stored import Stored


@dataclass(frozen=True, kw_only=True)
class RunKey(Stored):
    task: str
    key: str
    run: str = ""
    at: Micros = 0

    def given_to(self, run: StoredRun) -> "RunKey":
        return replace(self, run=run.id, at=run.due or 0)
