"""Runs that are asked for rather than scheduled, and cancelling."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tickwork.aws.codec import encode
from tickwork.aws.connection import Conflict
from tickwork.engine import Engine
from tickwork.engine.commands.bulk import store_each
from tickwork.engine.queries import lists as queries
from tickwork.errors import BulkError, StateError
from tickwork.model import names
from tickwork.model.instants import MINUTE, Micros
from tickwork.model.keys import RunKey
from tickwork.model.runs import RunState, StoredRun

# For this long, a bulk call that is the same as one that failed is taken for a repeat of it.
_REPEAT_WINDOW: Micros = 15 * MINUTE


@dataclass(frozen=True)
class Request:
    task: str
    args: list[Any]
    kwargs: dict[str, Any]
    queue: str
    delay: Micros = 0
    at: Micros | None = None
    key: str | None = None

    def new_run(self, now: Micros) -> StoredRun:
        instant = now + self.delay if self.at is None else self.at
        return StoredRun(
            id=names.run_id(self.task, instant, names.request_suffix()),
            task=self.task,
            args=self.args,
            kwargs=self.kwargs,
            queue=self.queue,
            origin="enqueue",
            scheduled=instant,
            due=max(instant, now),
        )


def _store(engine: Engine, run: StoredRun, key: str | None) -> tuple[StoredRun, bool]:
    """The run, or the one that its key names already, and whether it needs a wake-up."""
    if key is None:
        return engine.table.create(run), True
    pointer = RunKey(task=run.task, key=key)
    for _ in engine.table.tries():
        found = engine.table.reread(pointer)
        if found and (existing := engine.table.run(found.run)):
            stale = existing.finished and engine.host.now() >= found.at + engine.history
            if existing.id == run.id or not (stale or existing.state in (RunState.FAILED, RunState.CANCELLED)):
                return existing, existing.id == run.id
        with suppress(Conflict):
            engine.table.transact([replace(pointer, version=found.version if found else None).given_to(run), run])
            break
    return run, True


def submit(engine: Engine, run: StoredRun, key: str | None = None) -> StoredRun:
    engine.queues.url(run.queue)  # A missing queue is found before anything is written.
    run, is_new = _store(engine, run, key)
    if is_new:
        engine.announce(run)
    return run


def enqueue(engine: Engine, request: Request) -> StoredRun:
    return submit(engine, request.new_run(engine.host.now()), request.key)


def enqueue_many(engine: Engine, requests: Sequence[Request]) -> list[StoredRun]:
    """A repeat of a call that failed partway uses the same run ids, so it finds what was stored the first time."""
    now = engine.host.now()
    for queue in {request.queue for request in requests}:
        engine.queues.url(queue)
    content = hashlib.sha256(encode(list(requests)).encode()).hexdigest()
    failed_at, runs = engine.interrupted.pop(content, (None, []))
    if failed_at is None or now > failed_at + _REPEAT_WINDOW:
        runs = [request.new_run(now) for request in requests]
    pairs = [(run, request.key) for run, request in zip(runs, requests, strict=True)]
    try:
        return store_each(engine, "runs", pairs, lambda pair: _store(engine, *pair))
    except BulkError:
        recent = {key: kept for key, kept in engine.interrupted.items() if now <= kept[0] + _REPEAT_WINDOW}
        engine.interrupted = {**recent, content: (engine.host.now(), runs)}
        raise


def trigger(engine: Engine, name: str) -> StoredRun:
    job = queries.stored_job(engine, name)
    queries.require_usable(engine, job)
    return submit(engine, job.new_run("trigger", engine.host.now(), names.request_suffix()))


def retry(engine: Engine, run_id: str) -> StoredRun:
    old, now = queries.stored_run(engine, run_id), engine.host.now()
    if old.fault or not old.finished:
        raise StateError(f"Run {old.id} can't be retried: {old.fault or f'it is still {old.state}'}.")
    run = Request(old.task, old.args, old.kwargs, old.queue).new_run(now)
    if old.job:
        # It stands for the same occurrence, so the task sees the same scheduled_at.
        occurrence = names.run_id(old.job, old.scheduled, names.request_suffix())
        run = replace(run, id=occurrence, job=old.job, timezone=old.timezone, scheduled=old.scheduled)
        run = replace(run, origin="trigger", requested=now, takes_turn=True)
    return submit(engine, run)


def cancel(engine: Engine, run_id: str) -> StoredRun:
    run = engine.table.change(queries.stored_run(engine, run_id), StoredRun.cancelled, engine.host.now())
    if run.finished and run.state is not RunState.CANCELLED:
        raise StateError(f"Run {run.id} can't be cancelled: it has already ended as {run.state}.")
    if run.finished:
        engine.announce(run)
    return run
