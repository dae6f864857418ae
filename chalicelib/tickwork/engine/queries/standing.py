"""A job's standing as it really is. Its note can lag behind its runs, if a worker died or lost a race."""

from collections.abc import Iterable
from itertools import chain, islice

from tickwork.engine import Engine
from tickwork.model.instants import Micros
from tickwork.model.jobs import StoredJob
from tickwork.model.runs import RunState, StoredRun

# A healthy job's success is among its latest few records. Only if it isn't are the rest read, in large pages.
_LATEST = 5


def latest_success(engine: Engine, job: str, since: Micros | None = None) -> StoredRun | None:
    """The job's run with the latest instant that has succeeded, of those from `since` on."""
    span, now = (since, None), engine.host.now()
    latest = list(islice(engine.listings.runs(job, None, span, None, _LATEST, now), _LATEST))
    last = latest[-1].id if len(latest) == _LATEST else None
    found = chain(latest, engine.listings.runs(job, RunState.SUCCEEDED, span, last, 100, now) if last else ())
    return next((run for run in found if run.state is RunState.SUCCEEDED and run.job == job), None)


def brought_up_to_date(engine: Engine, job: StoredJob, latest: Iterable[StoredRun | None]) -> StoredJob:
    """The job with the standing that its `latest` runs give it. It reads more only if it may have gone stale."""
    for run in latest:
        if run and run.state is RunState.SUCCEEDED:
            job = job.after_success(run).freshened_by(run)
    now = engine.host.now()
    if job.is_stale(now) and not job.standing.stale:
        job = job.freshened_by(latest_success(engine, job.name))
    return job.judged(now)
