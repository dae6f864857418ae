"""Enqueueing, and what a key does to it."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from tickwork.aws.codec import encode
from tickwork.aws.connection import Conflict
from tickwork.engine import Engine
from tickwork.engine.chain import CHAIN
from tickwork.engine.commands.bulk import store_each
from tickwork.engine.queries.lists import key_and_holder
from tickwork.engine.steps import resuming
from tickwork.engine.steps.kin import leave_journal
from tickwork.errors import BulkError
from tickwork.model import keys
from tickwork.model.instants import MINUTE, SECOND, Micros
from tickwork.model.requests import Request, following, going_on_from
from tickwork.model.runs import StoredRun
from tickwork.model.stored import Stored

# For this long, a bulk call that is the same as one that failed is taken for a repeat of it.
_REPEAT_WINDOW: Micros = 15 * MINUTE


def _new_run(engine: Engine, request: Request, now: Micros) -> StoredRun:
    # A task that enqueues for later paces itself, so it needs no brake.
    chain = CHAIN.get() if request.instant(now) < now + SECOND else None
    return request.new_run(now, chain.depth if chain else 0, engine.table.run_partitions())


def _store(engine: Engine, request: Request, run: StoredRun) -> tuple[StoredRun, bool]:
    """The run, or the one that has its key, and whether it needs a wake-up."""
    if request.key is None:
        return engine.values.as_sent(engine.table.create(run), run), True
    for _ in engine.table.tries():
        with suppress(Conflict):
            stored, needs_wakeup = _store_keyed(engine, request, request.key, run)
            return engine.values.as_sent(stored, run), needs_wakeup
    raise AssertionError


def _store_keyed(engine: Engine, request: Request, key: str, run: StoredRun) -> tuple[StoredRun, bool]:
    pointer, holder = key_and_holder(engine, run.task, key)
    now, others = engine.host.now(), list[Stored]()
    if holder and holder.id == run.id:
        return holder, True  # This very call stored it, and the answer was lost.
    if holder and request.supersedes and not holder.started:
        # This write and the run's claim are both on condition of the run's version, so exactly one comes first.
        instant = request.instant(now, holder.first_call)
        called = engine.table.save(holder.called_again(run, instant, now))
        if holder.journal and not called.journal:
            leave_journal(engine, holder, now)
        return called, True
    if holder and not request.supersedes and keys.holds(holder, engine.history, now):
        return holder, False
    if stored := holder and engine.table.run(run.id):
        return stored, False  # This very call stored it, and the key has gone on since.
    # A call with `debounce` or `replace` says that something has changed, so it is new work whatever its arguments.
    is_repeat = holder and not request.supersedes and not keys.has_lapsed(holder, engine.history, now)
    if holder and is_repeat and resuming.continues(engine, run, holder):
        if holder.obstacle:
            return holder, False
        run = going_on_from(run, holder)
        others += resuming.takeover(engine, run, holder)
    if holder and request.debounce is not None and (predecessor := _still_going(engine, holder)):
        run = following(run, predecessor)
        others.append(predecessor.succeeded_by(run.id))
    if holder and holder.key is None and not others:
        others.append(holder.told_its_key(key))
    return engine.table.transact([run, pointer.given_to(run), *others])[0], True


def _still_going(engine: Engine, holder: StoredRun) -> StoredRun | None:
    """A run that was cancelled before it started passes on the one that it was waiting for."""
    return engine.table.unfinished(holder.after) if holder.finished else holder


def enqueue(engine: Engine, request: Request) -> StoredRun:
    request = engine.registry.with_context(request, {})
    engine.queues.url(request.queue)  # A missing queue is found before anything is written.
    run, needs_wakeup = _store(engine, request, _new_run(engine, request, engine.host.now()))
    if needs_wakeup:
        engine.announce_requested(run)
    return run


def enqueue_many(engine: Engine, requests: Sequence[Request]) -> list[StoredRun]:
    """A repeat of a call that failed partway uses the same run ids, so it finds what was stored the first time."""
    now = engine.host.now()
    for queue in {request.queue for request in requests}:
        engine.queues.url(queue)
    content = hashlib.sha256(encode(list(requests)).encode()).hexdigest()
    failed_at, runs = engine.interrupted.pop(content, (None, []))
    if failed_at is None or now > failed_at + _REPEAT_WINDOW:
        runs = [_new_run(engine, engine.registry.with_context(request, {}), now) for request in requests]
    advice = "the error's resume() stores the rest. Without keys, another process can't tell which those are"
    try:
        return store_each(
            engine, "runs", list(zip(requests, runs, strict=True)), lambda pair: _store(engine, *pair), advice=advice
        )
    except BulkError:
        recent = {key: kept for key, kept in engine.interrupted.items() if now <= kept[0] + _REPEAT_WINDOW}
        engine.interrupted = {**recent, content: (engine.host.now(), runs)}
        raise
