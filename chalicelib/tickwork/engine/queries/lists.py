"""Reading jobs, runs and locks for users."""

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, islice

from tickwork.engine import Engine
from tickwork.engine.queries import steps
from tickwork.engine.queries.records import job_record, run_record
from tickwork.errors import DefinitionError, JobNotFound, RunNotFound, StateError, WaitTimeout
from tickwork.model import keys
from tickwork.model.instants import MINUTE, NEVER, SECOND, Micros, read_instant, show_span
from tickwork.model.jobs import StoredJob
from tickwork.model.keys import RunKey
from tickwork.model.names import NAME, RunAddress, check_name, suggestion
from tickwork.model.policies import choose
from tickwork.model.records import Job, Run
from tickwork.model.runs import RunState, StoredRun


def _exists(engine: Engine, job: StoredJob) -> bool:
    # DynamoDB deletes expired items days late.
    expired = job.spent is not None and engine.host.now() >= job.spent + engine.history
    return job.fault is not None or not (job.removed or expired)


def _not_found(engine: Engine, name: str) -> JobNotFound:
    if name in engine.registry.jobs:
        return JobNotFound(f"Job {name!r} is declared, but isn't in the table yet. Deploy it, and let a tick pass.")
    near = next(engine.listings.jobs(name[:2], None, 100), []) if NAME.fullmatch(name[:2]) else []
    hint = suggestion(name, [*engine.registry.jobs, *(job.name for job in near)])
    return JobNotFound(f"No job is named {name!r:.150}.{hint}")


def stored_job(engine: Engine, name: str) -> StoredJob:
    name = str(name).strip()
    job = engine.table.job(name) if NAME.fullmatch(name) else None
    if job is None or not _exists(engine, job):
        raise _not_found(engine, name)
    return job


def require_usable(engine: Engine, job: StoredJob) -> None:
    if job.fault:
        raise StateError(f"Job {job.name!r} is set aside: {job.fault}. Add it again, or remove it.")
    if job.removed:
        raise _not_found(engine, job.name)


def stored_run(engine: Engine, run_id: str) -> StoredRun:
    run_id = RunAddress.of(str(run_id).strip()).id
    if (run := engine.table.run(run_id)) is None:
        raise RunNotFound(f"No run has the id {run_id!r}. Finished runs expire with history.")
    return run


def records_of(engine: Engine, jobs: Sequence[StoredJob]) -> list[Job]:
    last_runs = engine.listings.runs_by_id(job.last_run for job in jobs)
    return [job_record(engine, job, last_runs.get(job.last_run)) for job in jobs]


def _page_size(limit: int | None) -> int:
    if limit is not None and (type(limit) is not int or limit < 1):
        raise DefinitionError(f"limit is {limit!r:.80}. Use a whole number from 1 up.")
    return min(limit or 100, 100)


def _countable(limit: int | None) -> int | None:
    return limit and min(limit, sys.maxsize)


def jobs(engine: Engine, prefix: str, after: str | None, limit: int | None) -> Iterator[Job]:
    if not isinstance(prefix, str) or len(prefix) > 128:
        raise DefinitionError(f"prefix is {prefix!r:.150}. Use the start of a job's name.")
    pages = engine.listings.jobs(prefix, after and check_name(after, "job"), _page_size(limit))
    records = (records_of(engine, [job for job in page if _exists(engine, job)]) for page in pages)
    return islice(chain.from_iterable(records), _countable(limit))


def runs(
    engine: Engine,
    name: str | None,
    state: str | None,
    since: datetime | None,
    until: datetime | None,
    after: str | None,
    limit: int | None,
    parent: str | None = None,
) -> Iterator[Run]:
    found = stored_runs(engine, name, state, since, until, after, _page_size(limit), parent)
    return islice((run_record(engine, run) for run in found), _countable(limit))


def stored_runs(
    engine: Engine,
    name: str | None,
    state: str | None,
    since: datetime | None,
    until: datetime | None,
    after: str | None = None,
    page: int = 100,
    parent: str | None = None,
) -> Iterator[StoredRun]:
    name = None if name is None else check_name(str(name).strip(), "job or task")
    wanted = None if state is None else RunState(choose(state, "state", tuple(each.value for each in RunState)))
    span = (read_instant(since, "since") if since else None, read_instant(until, "until") if until else None)
    if parent is not None:
        within = range(span[0] or 0, span[1] or NEVER)
        found = steps.children(engine, stored_run(engine, parent), after)
        return (
            run for run in found if name in (None, run.task) and wanted in (None, run.state) and run.scheduled in within
        )
    # The run named by `after` is read too, and then left out.
    return engine.listings.runs(name, wanted, span, after, min(page + bool(after), 100), engine.host.now())


def key_and_holder(engine: Engine, task: str, key: str) -> tuple[RunKey, StoredRun | None]:
    """A key's item, and the run that had the key last."""
    pointer = engine.table.stored(RunKey(task=task, key=key))
    holder = engine.table.run(pointer.run) if pointer.run else None
    # A run that a format 1 writer stored doesn't know its key, so its retry couldn't move the item.
    while holder and holder.retried_by and (retry := engine.table.run(holder.retried_by)):
        holder = retry
    return RunKey(task=task, key=key, version=pointer.version) if pointer.fault else pointer, holder


def find(engine: Engine, task: str, key: str) -> StoredRun | None:
    holder = key_and_holder(engine, task, key)[1]
    return None if holder is None or keys.has_lapsed(holder, engine.history, engine.host.now()) else holder


def wait(engine: Engine, run_id: str, timeout: Micros | None) -> StoredRun:
    began = engine.host.now()
    while not (run := stored_run(engine, run_id)).finished:
        waited = engine.host.now() - began
        if timeout is not None and waited >= timeout:
            raise WaitTimeout(f"Run {run.id} is still {run.state} after {show_span(timeout)}.")
        pause = min(max(waited // 10, SECOND // 40), SECOND)
        if run.state is RunState.QUEUED and not run.has_a_time:
            pause = max(pause, min(waited // 50, MINUTE))
        elif run.state is RunState.QUEUED:
            # Nothing but a cancellation can end it before it is due.
            pause = max(pause, min((run.due or 0) - began - waited, waited // 10 + SECOND, MINUTE))
        engine.host.sleep((pause if timeout is None else min(pause, timeout - waited)) / SECOND)
    return run
