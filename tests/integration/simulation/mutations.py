"""Each guard of the real code, and how to take it out. The simulation must notice every one."""

import inspect
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass, replace
from unittest.mock import patch

from tests.integration.simulation.weather import CROWD, FAIR, FROST, STORM, Weather
from tickwork.aws import table
from tickwork.aws.items import Item
from tickwork.engine.commands import jobs as edits
from tickwork.engine.gates import lock as locks
from tickwork.engine.tick import dispatcher, reconcile
from tickwork.engine.worker import admit as admission
from tickwork.engine.worker import finish as aftermath
from tickwork.engine.worker import main as worker
from tickwork.engine.worker import settle as turns
from tickwork.engine.worker import supervise as supervisor
from tickwork.model.jobs import StoredJob
from tickwork.model.locks import StoredLock
from tickwork.model.runs import StoredRun
from tickwork.model.stored import Deployment, RunKey
from tickwork.model.wakeups import Window


def unconditional(applies):
    """Makes the writes of some records succeed whatever is stored."""
    unchanged, always = table.unchanged, Item.pk.exists() | Item.pk.does_not_exist()
    return lambda: patch.object(table, "unchanged", lambda record: always if applies(record) else unchanged(record))


def edited(function, old, new):
    """Runs a function with a piece of its source replaced."""

    @contextmanager
    def mutated():
        source, original = textwrap.dedent(inspect.getsource(function)), function.__code__
        assert old in source, f"{function.__qualname__} no longer has {old!r}"
        scope = dict(function.__globals__)
        exec(source.replace(old, new), scope)
        function.__code__ = scope[function.__name__].__code__
        try:
            yield
        finally:
            function.__code__ = original

    return mutated


@dataclass(frozen=True)
class Mutation:
    apply: object
    weather: Weather = STORM


def only(weather, *actions, **changes):
    return replace(weather, actions=actions, **changes)


LOCKS = only(CROWD, "enqueue_many", "hold_lock", minutes=1, busyness=6)
FROZEN_LOCKS = only(FROST, "enqueue_many", "hold_lock")
EDITS = only(CROWD, "add_job", "pause", "remove_job", "trigger")
DEPLOYS = only(CROWD, "deploy", death=0.03, minutes=2)

MUTATIONS = {
    "a new record must not exist": Mutation(unconditional(lambda r: isinstance(r, StoredRun) and not r.version), CROWD),
    "a run's version": Mutation(unconditional(lambda r: isinstance(r, StoredRun) and r.version), CROWD),
    "a job's version": Mutation(unconditional(lambda r: isinstance(r, StoredJob)), EDITS),
    "a lock's version": Mutation(unconditional(lambda r: isinstance(r, StoredLock)), LOCKS),
    "a key's version": Mutation(unconditional(lambda r: isinstance(r, RunKey)), only(CROWD, "enqueue_keyed")),
    "the reconcile's marker": Mutation(
        unconditional(lambda r: isinstance(r, Deployment)), only(FROST, "deploy", stall=0.06, minutes=2, busyness=2)
    ),
    "the fingerprint is cleared first": Mutation(edited(reconcile.reconcile, "fingerprint=None, ", ""), DEPLOYS),
    "a run's owner": Mutation(edited(StoredRun.owned_by, " and self.owner == owner", ""), CROWD),
    "a run must be due": Mutation(edited(admission.Admission.claim, "(run.due or 0) > now", "False")),
    "an occurrence must be due": Mutation(edited(turns.decide, "cursor > now", "cursor > now + 9_000_000")),
    "a lease must have lapsed": Mutation(edited(worker._claim, "(item.due or 0) <= now", "True"), CROWD),
    "the turn must name the run": Mutation(
        edited(turns.Settlement.settle, "self.job.turn == self.mine.id", "True"), EDITS
    ),
    "the turn must be free": Mutation(
        edited(turns.Settlement._pass, "self.engine.table.unfinished(read.turn)", "None")
    ),
    "a tombstone keeps the turn": Mutation(
        edited(StoredJob.as_removed, "removed=True", "removed=True, turn=None"),
        only(STORM, "remove_job", "add_job", busyness=2),
    ),
    "the cursor goes past the stored record": Mutation(edited(StoredJob.past, "record.last or ", ""), STORM),
    "an edit records what is due": Mutation(edited(edits.retimed, "old.cursor <= now", "False"), EDITS),
    "a held lock is busy": Mutation(edited(locks._must_wait, "lock.leased(now)", "False"), LOCKS),
    "a kept lock is busy": Mutation(
        edited(locks._must_wait, "engine.table.unfinished(lock.run)", "False"), replace(LOCKS, delay=0.5, minutes=3)
    ),
    "at_least_for": Mutation(
        edited(locks._must_wait, "if now < lock.not_before or", "if"), only(STORM, "enqueue", busyness=1, minutes=1)
    ),
    "only the owner renews a lock": Mutation(
        edited(locks.renew, "found.owner == owner and found.leased(now)", "True"), FROZEN_LOCKS
    ),
    "only the owner releases a lock": Mutation(
        edited(locks.release, "found.owner != lock.owner", "False"), FROZEN_LOCKS
    ),
    "tokens grow": Mutation(edited(StoredLock.granted_to, "(self.token or now) + 1", "1"), LOCKS),
    "a task stops before its lease lapses": Mutation(
        edited(supervisor.Supervisor._deadline, "- _LEASE_MARGIN", "+ 10 * LEASE"), FROST
    ),
    "the halt switch": Mutation(edited(worker._claim, " or halt.since is not None", ""), only(STORM, "halt")),
    "reminders": Mutation(edited(Window.wakeups, "if overdue and", "if False and"), replace(STORM, minutes=2)),
    "hooks keep a run in the index": Mutation(
        edited(aftermath.close_out, "now + LEASE if hooks else None", "None"), replace(STORM, death=0.05)
    ),
    "the second look at the index": Mutation(
        edited(dispatcher.ShardSweep._pages, "self._may_be_moving()", "False"), FAIR
    ),
}
