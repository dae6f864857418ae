"""Keeping the lists of failing jobs and failed tasks, as runs end."""

from tickwork.engine import Engine
from tickwork.engine.commands.standing import change_standing
from tickwork.engine.queries.standing import latest_success
from tickwork.model.jobs import StoredJob
from tickwork.model.mentions import Mention
from tickwork.model.runs import StoredRun


def list_failure(engine: Engine, run: StoredRun) -> None:
    """It is harmless to repeat."""
    if run.parentage and not run.is_undo:
        return  # Its parent either deals with the failure or fails too.
    if run.job is None:
        mention = engine.table.stored(Mention(kind="failed-task", name=run.task))
        engine.table.change(mention, Mention.with_failure, run, engine.host.now())
        return

    def failed(job: StoredJob) -> StoredJob:
        known = job.standing.failure
        since = min(run.occurrence, known.occurrence) if known else run.occurrence
        return job.after_failure(run, latest_success(engine, job.name, since))

    job = change_standing(engine, engine.table.job(engine.job_of(run)), failed)
    # A later run that succeeded meanwhile found nothing to make good.
    if (failure := job.standing.failure) and (success := latest_success(engine, job.name, failure.occurrence)):
        change_standing(engine, job, lambda job: job.after_success(success))


def note_success(engine: Engine, run: StoredRun, job: StoredJob | None) -> None:
    """`job` is the run's job as it was read before the run started. For a healthy job this writes nothing."""
    # While a run has the turn no other can fail, but a job can go stale.
    if job is None or not run.takes_turn or job.definition.overlap == "allow" or job.stale_at is not None:
        job = engine.table.job(engine.job_of(run))
    change_standing(engine, job, lambda job: job.after_success(run))
