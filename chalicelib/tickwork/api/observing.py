"""The part of `Scheduler` that says how the whole system is doing."""

from tickwork.api.declaring import Declarations
from tickwork.engine.queries import diagnosis, health
from tickwork.engine.tick import reconcile
from tickwork.model.records import Change, Status


class Observing(Declarations):
    def status(self) -> Status:
        return health.status(self._engine())

    def diagnose(self, name: str) -> list[str]:
        """Why a job isn't running, in sentences. None, if it is only waiting for its next instant."""
        return diagnosis.explain(self._engine(), name)

    def diff(self) -> list[Change]:
        """What deploying this program's declarations would do to the table's jobs."""
        return list(reconcile.diff(self._engine()))
