"""Triggering, retrying and cancelling runs."""

from collections.abc import Iterable
from contextlib import suppress

from tickwork.aws.connection import Conflict
from tickwork.engine import Engine
from tickwork.engine.commands.bulk import OnProgress, store_each
from tickwork.engine.gates import turn
from tickwork.engine.queries import lists
from tickwork.engine.queries.occurrences import is_made_good
from tickwork.errors import StateError
from tickwork.model import keys
from tickwork.model.requests import retry_of
from tickwork.model.runs import RunState, StoredRun
from tickwork.model.stored import Stored


def trigger(engine: Engine, name: str) -> StoredRun:
    job = lists.stored_job(engine, name)
    lists.require_usable(engine, job)
    engine.queues.url(job.definition.queue)  # A missing queue is found before anything is written.
    run = engine.table.create(job.trigger_run(engine.host.now()))
    turn.line_up(engine, run, job)
    engine.announce(run)
    return run


def retry(engine: Engine, run_id: str, *, fresh: bool) -> StoredRun:
    run, is_new = _retry(engine, run_id, fresh)
    if is_new:
        engine.announce(run)
    return run


def _retry(engine: Engine, run_id: str, fresh: bool) -> tuple[StoredRun, bool]:
    """The run's retry and True, or else the run that stands in the way of one and False."""
    new = None
    for _ in engine.table.tries():
        old, now = lists.stored_run(engine, run_id), engine.host.now()
        if old.fault or not old.finished:
            raise StateError(f"Run {old.id} can't be retried: {old.fault or f'it is still {old.state}'}.")
        if old.retried_by:
            return lists.stored_run(engine, old.retried_by), new is not None and new.id == old.retried_by
        engine.queues.url(old.queue)
        job = engine.table.job(engine.job_of(old)) if old.job else None
        new = new or retry_of(old, now, fresh=fresh)
        new = job.asked_for(new) if job else new
        writes: list[Stored] = [new, old.retried_as(new.id)]
        if old.key is not None:
            pointer, holder = lists.key_and_holder(engine, old.task, old.key)
            if holder and holder.id != old.id:
                return holder, False
            if old.state is RunState.SUCCEEDED and keys.holds(old, engine.history, now):
                return old, False
            writes.append(pointer.given_to(new))
        with suppress(Conflict):
            new = engine.table.transact(writes)[0]
            assert new is not None
            turn.line_up(engine, new, job)
            return new, True
    raise AssertionError


def retriable(engine: Engine, runs: Iterable[StoredRun]) -> list[StoredRun]:
    """Those of the runs that a bulk retry would retry, oldest first. Work that was made good already is left out."""

    def is_wanted(run: StoredRun) -> bool:
        if run.key is not None:
            holder = lists.key_and_holder(engine, run.task, run.key)[1]
            lapsed = keys.has_lapsed(run, engine.history, engine.host.now())
            return holder is None or (holder.id == run.id and (run.state is not RunState.SUCCEEDED or lapsed))
        return run.job is None or run.state is RunState.SUCCEEDED or not is_made_good(engine, run)

    found = [run for run in runs if run.finished and not run.fault and run.retried_by is None]
    wanted = [run for run, keep in zip(found, engine.host.map(is_wanted, found), strict=True) if keep]
    # Two failures of one occurrence, such as its own run and a backfill's, are one piece of work.
    latest = {(run.job, run.scheduled - run.jitter) if run.jitter is not None else run.id: run for run in wanted[::-1]}
    return list(latest.values())


def retry_each(engine: Engine, runs: list[StoredRun], progress: OnProgress) -> list[StoredRun]:
    """The new runs. One that something else retried meanwhile has none."""
    started = set()

    def store(run: StoredRun) -> tuple[StoredRun, bool]:
        found, is_new = _retry(engine, run.id, False)
        if is_new:
            started.add(found.id)
        return found, is_new

    return [run for run in store_each(engine, "retries", runs, store, progress) if run.id in started]


def cancel(engine: Engine, run_id: str) -> StoredRun:
    run = engine.table.change(lists.stored_run(engine, run_id), StoredRun.cancelled, engine.host.now())
    if run.finished and run.state is not RunState.CANCELLED:
        raise StateError(f"Run {run.id} can't be cancelled: it has already ended as {run.state}.")
    if run.finished:
        engine.announce(run)
    return run
