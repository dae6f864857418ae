"""The turn: a job's runs go one at a time, in the order in which they asked."""

from contextlib import suppress

from tickwork.aws.connection import Conflict
from tickwork.engine import Engine
from tickwork.engine.gates import lines
from tickwork.engine.gates.contract import Candidate, Gate, Go, Stay, Verdict
from tickwork.errors import AwsError, DefinitionError
from tickwork.model.jobs import MAX_WAITING, StoredJob
from tickwork.model.lines import Line, Ticket
from tickwork.model.locks import StoredLock
from tickwork.model.names import run_id
from tickwork.model.runs import RunState, StoredRun
from tickwork.model.stored import Refused
from tickwork.model.waits import Wait
from tickwork.model.wakeups import Wakeup


def admit(candidate: Candidate) -> Verdict:
    engine, run, now, read = candidate.engine, candidate.run, candidate.engine.host.now(), candidate.job
    if read is None or read.lets_start(run):
        return Go()
    line, job = Line("turn", read.name), read
    if read.readable:
        if run.id not in read.waiting and not read.has_room and candidate.must_join(line):
            candidate.join(line)
        job, holder = hand_over(engine, read, run)
        job = candidate.job = store(engine, read, job, holder, run)
        if holder and job.has_more(now):
            holder = follow(engine, holder)
            candidate.run = holder if holder.id == run.id else run
    if job.lets_start(run):
        return Go()
    if read.readable and (candidate.stands_in(line) or run.id not in job.waiting):
        return candidate.wait_in(line)
    return Stay(run.made_to_wait(Wait("turn", job.name), min(run.due or 0, now)))


def leave(engine: Engine, run: StoredRun, lock: StoredLock | None) -> None:
    if run.finished and run.followed and run.job:
        engine.nudge("job", engine.job_of(run), run.queue)


def line_up(engine: Engine, run: StoredRun, job: StoredJob | None = None) -> None:
    """Gives a stored run its place now, since its wake-up may reach a worker later than those of later runs."""
    if run.takes_turn and (job := job or engine.table.job(engine.job_of(run))).readable and job.version:
        with suppress(AwsError):  # The run is stored, and its worker does the same.
            job = engine.table.change(job, StoredJob.joined_by, run)
            if run.id not in (job.turn, *job.waiting):
                lines.join(engine, Ticket.of(run, Line("turn", job.name)))


def likely_holder(engine: Engine, wakeup: Wakeup) -> str | None:
    """The run that last had a declared job's turn, if all went as scheduled. Reading it with the job saves a call."""
    if wakeup.kind != "job" or (declared := engine.registry.jobs.get(wakeup.name)) is None:
        return None
    timing, at = declared.definition.timing, wakeup.at
    with suppress(DefinitionError, OverflowError):
        # Most schedules are evenly spaced, and searching backwards would cost much of what the call does.
        if not timing.parse().anchored and (after := timing.next_after(at)) and timing.includes(2 * at - after):
            return run_id(wakeup.name, 2 * at - after)
    return None


def hand_over(
    engine: Engine, job: StoredJob, mine: StoredRun | None, seen: StoredRun | None = None
) -> tuple[StoredJob, StoredRun | None]:
    """The job with `mine` in line and a free turn given to the first who waits; and the run that then has the turn.

    `seen` is a run that was read earlier. If it had finished, it still has, so it isn't read again.
    """
    known = {run.id: run for run in (seen if seen and seen.finished else None, mine) if run}

    def read(wanted: str | None) -> StoredRun | None:
        return known.get(wanted) or engine.table.run(wanted) if wanted else None

    holder = job.turn_holder(read(job.turn))
    if mine:
        with suppress(Refused):
            job = job.joined_by(mine)
    while holder is None and (job.waiting or job.crowded):
        if not job.waiting:
            job = job.refilled([ticket.waiter for ticket in lines.front(engine, Line("turn", job.name), MAX_WAITING)])
            if not job.waiting:
                break
        first, job = read(job.waiting[0]), job.first_waiter_dropped()
        if first and first.takes_turn and not first.finished:
            job, holder = job.turn_given_to(first), first
    return job, holder


def store(
    engine: Engine, read: StoredJob, job: StoredJob, holder: StoredRun | None, mine: StoredRun | None
) -> StoredJob:
    """Writes the job if it has changed, and wakes a run other than `mine` that has just been given the turn."""
    if job != read:
        job = engine.table.save(job.marked_if_spent(engine.host.now()))
    if holder and job.turn != read.turn and holder.state is RunState.QUEUED and not (mine and mine.id == holder.id):
        engine.nudge("run", holder.id, holder.queue)
    return job


def follow(engine: Engine, holder: StoredRun) -> StoredRun:
    """Has whoever finishes the holder wake its job. Raises Conflict if it has finished meanwhile."""
    holder = engine.table.change(holder, StoredRun.marked_as_followed)
    if holder.finished:
        raise Conflict
    return holder


# Whoever ends a run hands the turn on, so someone leaving this line moves nothing.
GATE = Gate(admit, leave, "turn")
