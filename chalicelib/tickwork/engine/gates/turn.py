"""The turn: a job's runs go one at a time, in the order in which they asked."""

from tickwork.aws.connection import Conflict
from tickwork.engine import Engine
from tickwork.engine.gates.contract import Candidate, Go, Stay, Verdict
from tickwork.model.jobs import StoredJob
from tickwork.model.locks import StoredLock
from tickwork.model.runs import RunState, StoredRun
from tickwork.model.waits import Wait


def admit(candidate: Candidate) -> Verdict:
    engine, run, now = candidate.engine, candidate.run, candidate.engine.host.now()
    if not run.takes_turn:
        return Go()
    job = read = candidate.job or engine.table.job(run.job or "")
    if job.readable and not job.lets_start(run):
        job, holder = hand_over(engine, read, run)
        job = store(engine, read, job, holder, run)
        if holder and job.has_more(now):
            holder = follow(engine, holder)
            candidate.run = holder if holder.id == run.id else run
    return Go() if job.lets_start(run) else Stay(run.made_to_wait(Wait("turn"), run.due))


def leave(engine: Engine, run: StoredRun, lock: StoredLock | None) -> None:
    if run.finished and run.followed and run.job:
        engine.nudge(run.job, run.queue)


def hand_over(engine: Engine, job: StoredJob, mine: StoredRun | None) -> tuple[StoredJob, StoredRun | None]:
    """The job with `mine` in line and a free turn given to the first who waits; and the run that then has the turn."""

    def read(run_id: str | None) -> StoredRun | None:
        return mine if mine and mine.id == run_id else engine.table.run(run_id) if run_id else None

    holder = job.turn_holder(read(job.turn))
    job = job.joined_by(mine) if mine else job
    while holder is None and job.waiting:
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
        engine.announce(holder)
    return job


def follow(engine: Engine, holder: StoredRun) -> StoredRun:
    """Has whoever finishes the holder wake its job. Raises Conflict if it has finished meanwhile."""
    holder = engine.table.change(holder, StoredRun.marked_as_followed)
    if holder.finished:
        raise Conflict
    return holder
