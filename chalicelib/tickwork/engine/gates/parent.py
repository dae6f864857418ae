"""A child doesn't start once its parent has been cancelled, however long the cancellation takes to reach it."""

from tickwork.engine.gates.contract import Candidate, Gate, Go, Verdict
from tickwork.model.runs import Dismissal, RunState

PARENT_CANCELLED = "its parent was cancelled"


def admit(candidate: Candidate) -> Verdict:
    parentage = candidate.run.parentage
    parent = candidate.engine.table.run(parentage.parent) if parentage else None
    if parent and parent.state is RunState.CANCELLED:
        return candidate.dismissed(Dismissal(RunState.CANCELLED, PARENT_CANCELLED))
    return Go()


GATE = Gate(admit)
