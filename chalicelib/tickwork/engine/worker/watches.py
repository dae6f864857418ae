"""Visiting a watch: reminding the front of a line, sending held wake-ups, or deleting what has expired."""

from contextlib import suppress
from itertools import takewhile

from tickwork.aws.connection import Conflict
from tickwork.aws.table import LINE_PAGE
from tickwork.engine import Engine
from tickwork.engine.gates import lines
from tickwork.engine.gates.order import advance
from tickwork.engine.steps.kin import delete_journal
from tickwork.engine.worker import staleness
from tickwork.engine.worker.large_values import visit_value
from tickwork.model.instants import Micros
from tickwork.model.lines import RUN_PATIENCE, Ticket, Watch
from tickwork.model.runs import StoredRun
from tickwork.model.throttles import ThrottleCalls
from tickwork.model.wakeups import Wakeup


def visit_watch(engine: Engine, watch: Watch, ends: Micros | None) -> None:
    if watch.fault:
        engine.table.delete(watch)
    elif watch.kind == "stale":
        staleness.visit(engine, watch, ends)
    elif watch.kind == "journal":
        delete_journal(engine, watch)
    elif watch.kind == "value":
        visit_value(engine, watch)
    elif watch.kind == "held":
        engine.wake(map(Wakeup.from_json, watch.messages))
        engine.table.delete(watch)
    else:
        _visit_line(engine, watch)


def _visit_line(engine: Engine, watch: Watch) -> None:
    now, line = engine.host.now(), watch.line
    first = next((ticket for ticket in lines.front(engine, line, LINE_PAGE) if ticket.run), None)
    if watch.due <= now:
        if watch.closing and not engine.table.tickets(line, 1):
            engine.table.delete_if_unchanged(watch)
            return
        with suppress(Conflict):
            watch = engine.table.save(watch.visited(first, now))
    if first is None:
        return
    if line.kind in ("pause", "halt"):
        advance(engine, line)
        return
    # It looks for itself, so a limit that a deploy has raised, or a holder that has died, is noticed too.
    lines.call(engine, [(first, now)])
    if line.kind in ("lock", "throttle") and first.order == watch.front and now > watch.front_since + RUN_PATIENCE:
        _make_way(engine, first)


def _make_way(engine: Engine, first: Ticket) -> None:
    """Lets runs of other queues past a first in line whose own queue may have no worker."""
    tickets = engine.table.tickets(first.line, 100)
    if all(ticket.queue in (first.queue, None) for ticket in tickets) or not _could_move(engine, first):
        return
    ahead = list(takewhile(lambda ticket: ticket.queue in (first.queue, None), tickets))
    runs = engine.listings.runs_by_id(ticket.run for ticket in ahead)
    # They are due again, so they come back by themselves, to the same place in the order, when a worker is there.
    engine.announce(
        *(engine.table.change(run, StoredRun.let_out_of, first.kind, engine.host.now()) for run in runs.values())
    )
    advance(engine, first.line)


def _could_move(engine: Engine, first: Ticket) -> bool:
    """Whether a place or a slot has been there for the taking for longer than a wake-up should take."""
    then = engine.host.now() - RUN_PATIENCE
    if first.kind == "throttle":
        return engine.table.stored(ThrottleCalls(name=first.lock)).until < then
    view = engine.table.lock(first.lock)
    return view.limit > sum(place.kept or place.free_at > then for place in view.places)
