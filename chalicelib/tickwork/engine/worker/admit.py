"""Steps 3 and 4: taking a queued run through the gates, and claiming it."""

from tickwork.engine.gates import GATES, lock
from tickwork.engine.gates.contract import Candidate, End, Stay
from tickwork.engine.worker.finish import finish_unexecuted
from tickwork.model.runs import RunState, StoredRun


def admit(candidate: Candidate) -> bool:
    """Whether the run may start. If not, its record says why. Raises Conflict if the run has changed meanwhile."""
    if candidate.run.owned_by(candidate.owner):
        return True  # Settling created it claimed, because no gate but the turn applies to it.
    if not candidate.run.is_due(candidate.engine.host.now()):
        return False
    for gate in GATES:
        match gate.admit(candidate):
            case Stay(run):
                _wait(candidate, run)
                return False
            case End(run):
                finish_unexecuted(candidate.engine, run)
                return False
    return True


def _wait(candidate: Candidate, waiting: StoredRun) -> None:
    if waiting != candidate.run:
        waiting = candidate.engine.table.save(waiting)
    if waiting.due != candidate.run.due or waiting.queue != candidate.queue:
        candidate.engine.announce(waiting)


def claim(candidate: Candidate) -> StoredRun | None:
    """The run under this worker's lease, or None if another got to it first."""
    engine, run, grant = candidate.engine, candidate.run, candidate.lock
    lock_name = grant.name if grant else None
    run = engine.table.change(
        run, StoredRun.claimed, run, candidate.owner, candidate.queue, lock_name, engine.host.now()
    )
    if run.owned_by(candidate.owner):
        return run
    if grant:
        lock.hand_back(engine, run, grant)
        if run.state is RunState.QUEUED:
            engine.announce(run)
    return None
