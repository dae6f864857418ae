"""Storing a job's standing, with the mention that lists it and the watch that finds it stale."""

from collections.abc import Callable
from contextlib import suppress

from tickwork.aws.connection import Conflict
from tickwork.engine import Engine
from tickwork.model.instants import DAY, Micros
from tickwork.model.jobs import StoredJob
from tickwork.model.lines import Watch
from tickwork.model.mentions import Mention


def change_standing(engine: Engine, job: StoredJob, transition: Callable[[StoredJob], StoredJob]) -> StoredJob:
    """As `Table.change`. The mention comes and goes in the same write, so a job in trouble is always listed."""
    for _ in engine.table.tries():
        if job.removed or job.fault or (changed := transition(job)) == job:
            return job
        with suppress(Conflict):
            return _store(engine, job, changed)
        job = engine.table.job(job.name)
    raise AssertionError


def _store(engine: Engine, old: StoredJob, new: StoredJob) -> StoredJob:
    mention = Mention(kind="troubled-job", name=new.name)
    if not new.standing.is_troubled and not (old.standing.is_troubled or old.standing.hooked):
        return engine.table.save(new)
    if not new.standing.is_troubled:
        saved: list[StoredJob] = engine.table.transact([new], [mention])
    else:
        saved = engine.table.transact([new, engine.table.stored(mention).kept_until(_listed_until(engine, new))])
    return saved[0]


def _listed_until(engine: Engine, job: StoredJob) -> Micros:
    """A job may expire, or be removed by a format 1 writer, so its mention must be able to lapse by itself."""
    return max(engine.host.now(), job.cursor or 0) + max(engine.history, 366 * DAY)


def unlist(engine: Engine, job: StoredJob) -> None:
    engine.table.delete(Mention(kind="troubled-job", name=job.name))


def next_look(engine: Engine, job: StoredJob) -> Micros:
    """When a watched job goes stale; or sooner, so that each success is seen before its record expires."""
    now = engine.host.now()
    return max(now, min(job.stale_at or now, now + engine.history // 2))


def watch_if_needed(engine: Engine, old: StoredJob, new: StoredJob) -> None:
    """This comes before the edited job is written, so that no job with `stale_after` is ever without its watch."""
    if new.stale_at is not None and new.stale_at != old.stale_at:
        watch = engine.table.stored(Watch(kind="stale", name=new.name))
        engine.announce(engine.table.change(watch, Watch.brought_forward, next_look(engine, new)))
