"""Steps 3 and 4: taking a queued run through the gates, and claiming it."""

from contextlib import suppress

from tickwork.aws.connection import Conflict
from tickwork.engine.gates import lock
from tickwork.engine.gates.contract import Candidate, End, Go, Stay, Verdict
from tickwork.engine.gates.order import GATES, advance
from tickwork.engine.worker.finish import finish_unexecuted
from tickwork.errors import AwsError, DefinitionError
from tickwork.model.lines import Ticket
from tickwork.model.runs import Dismissal, RunState, StoredRun


def admit(candidate: Candidate) -> bool:
    """Whether the run may start. If not, its record says why. Raises Conflict if the run has changed meanwhile."""
    read = candidate.run
    if read.owned_by(candidate.owner):
        return True  # Settling created it claimed, because no gate but the turn applies to it.
    if not read.is_due(candidate.engine.host.now()):
        return False
    verdict: Verdict | None = None
    try:
        match verdict := _pass_gates(candidate):
            case Stay():
                _wait(candidate, read, verdict)
            case End(run):
                finish_unexecuted(candidate.engine, run)
    finally:
        if candidate.lock and verdict != Go():
            with suppress(AwsError):
                lock.hand_back(candidate.engine, read, candidate.lock)
    return verdict == Go()


def _pass_gates(candidate: Candidate) -> Verdict:
    try:
        verdicts = (gate.admit(candidate) for gate in GATES)
        return next((verdict for verdict in verdicts if not isinstance(verdict, Go)), Go())
    except DefinitionError as error:
        return candidate.dismissed(Dismissal(RunState.FAILED, error=f"DefinitionError: {error}"))


def _wait(candidate: Candidate, read: StoredRun, stay: Stay) -> None:
    engine, waiting = candidate.engine, stay.run
    if stay.job:
        waiting = engine.table.transact([waiting, stay.job])[0]
        engine.nudge("job", stay.job.name, candidate.queue)
    elif waiting != candidate.run:
        waiting = engine.table.save(waiting)
    rerouted = waiting.queue != candidate.queue and (task := engine.task_of(waiting)) and task.queue == waiting.queue
    if rerouted or (waiting.due != read.due and (waiting.due or 0) > engine.host.now()):
        engine.announce(waiting)
    for ticket in _leave_lines(candidate, read, waiting):
        # Leaving a line that an operator held moves nobody else: its watch lets them all out.
        if ticket.kind in ("lock", "throttle"):
            advance(engine, ticket.line)


def _leave_lines(candidate: Candidate, read: StoredRun, stored: StoredRun) -> list[Ticket]:
    """Deletes the tickets that the run no longer has a use for, and returns them."""
    tickets = {ticket.line: ticket for ticket in (*candidate.tickets, Ticket.held_by(read)) if ticket}
    spent = [ticket for ticket in tickets.values() if ticket.is_spent(stored)]
    for ticket in spent:
        candidate.engine.table.delete(ticket)
    return spent


def claim(candidate: Candidate) -> StoredRun | None:
    """The run under this worker's lease, or None if it has moved since the gates saw it."""
    engine, read, grant = candidate.engine, candidate.run, candidate.lock
    if read.owned_by(candidate.owner):
        return read
    starts_at = max(engine.host.now(), candidate.slot or 0)
    terms = (read, candidate.owner, candidate.queue, grant.name if grant else None, starts_at)
    # A claim that landed unheard would end as a crash, so it is worth finding out.
    run = engine.persist(lambda: engine.table.change(read, StoredRun.claimed, *terms, engine.telemetry.stream))
    if not run.owned_by(candidate.owner):
        if grant:
            lock.hand_back(engine, run, grant)
        if run.state is RunState.QUEUED:
            raise Conflict
        return None
    with suppress(AwsError):  # Whoever finds a spent ticket deletes it.
        for ticket in _leave_lines(candidate, read, run):
            if ticket.kind == "lock" and (grant is None or grant.limit > 1):
                advance(engine, ticket.line)
    return run
