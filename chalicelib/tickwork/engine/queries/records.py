"""The records that users are given, with any large values read back into them."""

from contextlib import suppress
from dataclasses import replace

from tickwork.engine import Engine
from tickwork.errors import StateError
from tickwork.model.jobs import StoredJob
from tickwork.model.records import Job, Run
from tickwork.model.runs import StoredRun


def run_record(engine: Engine, run: StoredRun) -> Run:
    """As `Run.of`, which leaves large values out."""
    try:
        return Run.of(engine.values.loaded(run))
    except StateError as error:
        # DynamoDB deletes an expired run days after its values have gone.
        return replace(Run.of(run), reason=str(error))


def job_record(engine: Engine, job: StoredJob, last_run: StoredRun | None) -> Job:
    """As `Job.of`, which leaves large values out."""
    record = Job.of(job, last_run)
    if last_run and (last_run.large_arguments or last_run.large_result):
        record = replace(record, last_run=run_record(engine, last_run))
    if job.definition.large_arguments:
        with suppress(StateError):  # A job that has expired outlasts its arguments in the same way.
            args, kwargs = engine.values.arguments(job.definition)
            record = replace(record, args=args, kwargs=kwargs)
    return record
