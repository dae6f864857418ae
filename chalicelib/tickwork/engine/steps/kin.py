"""What a run's end means for its parent, its children and its journal. All of it is safe to repeat."""

from collections.abc import Iterator
from functools import partial

from tickwork.chunking import chunks
from tickwork.engine import Engine
from tickwork.engine.gates.parent import PARENT_CANCELLED
from tickwork.engine.steps.log import fence
from tickwork.model import names
from tickwork.model.instants import Micros
from tickwork.model.lines import Watch
from tickwork.model.runs import RunState, StoredRun
from tickwork.model.steps import ChildOutcome, Join, LogEntry

_DELETED_AT_ONCE = 500


def tell_kin(engine: Engine, run: StoredRun) -> None:
    if run.parentage:
        _tell_parent(engine, ChildOutcome.of(run))
    if run.journal:
        if run.state is RunState.CANCELLED:
            _cancel_children(engine, run, run.journal)
        watch, expiry = Watch(kind="journal", name=run.journal), (run.finished_at or 0) + engine.history
        engine.table.change(engine.table.stored(watch), Watch.left_by, run.id, expiry)


def fence_off(engine: Engine, run: StoredRun) -> None:
    """After a crash. The worker may only have been frozen, and mustn't store a step when it thaws."""
    if run.journal:
        fence(engine, run.journal, engine.journals.length(run.journal), names.new_token())


def _tell_parent(engine: Engine, outcome: ChildOutcome) -> None:
    """Wakes the parent if this was the last of its round to end.

        each child:  writes its outcome ... reads the join, and moves it over every outcome from its first gap on

    Whoever moves it looks at the next gap again, so an outcome that was written meanwhile is seen by one of the two.
    """
    table, blank = engine.table, Join(journal=outcome.journal, group=outcome.group)
    table.create(outcome)
    if (join := table.reread(blank)) is None:
        table.delete(outcome)  # The parent ended so long ago that its journal is gone.
        return
    while not join.is_complete:
        ended = join.ended
        for found in engine.journals.outcomes(join.journal, join.group, join.ended, page=2):
            if found.position != ended:
                break
            ended += 1
        if ended == join.ended or (join := table.change(join, Join.advanced_to, ended)).version is None:
            return
    if parent := table.run(join.parent):
        parent = table.change(parent, StoredRun.told_of_news, engine.host.now())
        if parent.is_due(engine.host.now()):
            engine.nudge("run", parent.id, parent.queue)


def last_round(entry: LogEntry) -> Iterator[str]:
    return (entry.child_id(len(entry.rounds) - 1, position) for position in range(entry.rounds[-1].count))


def _cancel_children(engine: Engine, run: StoredRun, journal: str) -> None:
    """Each of them does the same for its own when it ends."""
    for entry in engine.journals.steps(journal).values():
        # A retry of this run may have begun children already, and those are left alone.
        if entry.state == "waiting" and entry.rounds and (entry.run == run.id or entry.rounds[-1].began < run.asked):
            for ids in chunks(last_round(entry), 100):
                children, now = engine.listings.runs_by_id(ids).values(), engine.host.now()
                change = partial(_cancel, engine, now)
                engine.announce(*(child for child in engine.host.map(change, children) if child.unreported))


def _cancel(engine: Engine, now: Micros, child: StoredRun) -> StoredRun:
    return engine.table.change(child, StoredRun.cancelled, now, PARENT_CANCELLED)


def delete_journal(engine: Engine, watch: Watch) -> None:
    """Deletes a part of a journal whose run has expired, and has another visit go on."""
    if watch.due > engine.host.now():
        return
    keys = engine.journals.keys(watch.name, _DELETED_AT_ONCE)
    engine.host.map(engine.table.delete, keys)
    if keys:
        engine.nudge("watch", watch.label)
    else:
        engine.table.delete_if_unchanged(watch)
