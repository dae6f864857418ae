"""What operators hold back: the runs of a paused job, and those of a halted task. Removing a job cancels its runs."""

from tickwork.engine import Engine
from tickwork.engine.gates import lines, turn
from tickwork.engine.gates.contract import Candidate, Gate, Go, Stay, Verdict
from tickwork.model.control import Halt
from tickwork.model.lines import Line, Ticket
from tickwork.model.runs import Dismissal, RunState, StoredRun

REMOVED = "its job was removed before it could start"
_RELEASED_AT_ONCE = 100


def _admit_unless_paused(candidate: Candidate) -> Verdict:
    engine, run = candidate.engine, candidate.run
    if run.job is None:
        return Go()
    job = candidate.job = candidate.job or engine.table.job(engine.job_of(run))
    if job.cancels(run):
        return candidate.dismissed(Dismissal(RunState.CANCELLED, REMOVED))
    if not job.holds(run):
        return Go()
    line = Line("pause", job.name)
    if job.turn != run.id:
        return candidate.wait_in(line)
    if run.stands_in_line:
        # Yielding must be a move, so that a worker which saw the run with the turn can't claim it afterwards.
        candidate.run = run.left_line(engine.host.now())
    return Stay(candidate.wait_in(line).run, job.turn_yielded_by(run))


def _admit_unless_halted(candidate: Candidate) -> Verdict:
    task = candidate.run.task
    return candidate.wait_in(Line("halt", task)) if candidate.halt.stops(task) else Go()


def _advance_if_resumed(engine: Engine, job: str) -> None:
    if engine.table.job(job).paused is None:
        _release(engine, Line("pause", job))


def _advance_if_unhalted(engine: Engine, task: str) -> None:
    if not engine.table.stored(Halt()).stops(task):
        _release(engine, Line("halt", task))


def _release(engine: Engine, line: Line) -> None:
    """Makes the front of the line due again, and has another visit do the same for the rest."""
    tickets = lines.front(engine, line, _RELEASED_AT_ONCE)
    found = engine.listings.runs_by_id(ticket.run for ticket in tickets)

    def let_go(ticket: Ticket) -> StoredRun | None:
        if (run := found.get(ticket.run)) is None:
            return None
        run = engine.table.change(run, StoredRun.let_out_of, line.kind, engine.host.now())
        if ticket.is_spent(run):
            engine.table.delete(ticket)
        return run

    runs = [run for run in engine.host.map(let_go, tickets) if run and run.state is RunState.QUEUED]
    for run in runs:
        turn.line_up(engine, run)
    engine.announce(*runs)
    if tickets and engine.table.tickets(line, 1, tickets[-1].order):
        lines.visit_soon(engine, line)


PAUSE = Gate(_admit_unless_paused, line="pause", advance=_advance_if_resumed)
HALT = Gate(_admit_unless_halted, line="halt", advance=_advance_if_unhalted)
