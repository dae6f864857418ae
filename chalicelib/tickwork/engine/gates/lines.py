"""Joining and leaving lines. Each waiter writes one ticket, and only the front of a line is ever woken."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from tickwork.aws.connection import Conflict
from tickwork.engine import Engine
from tickwork.model.instants import Micros
from tickwork.model.lines import Line, Ticket, Watch
from tickwork.model.wakeups import HAND_OFF, TICK_HORIZON, Wakeup


def join(engine: Engine, ticket: Ticket) -> None:
    """Writes the ticket and, for a run, sees to it that the line is watched. Only then may it stop being due."""
    with suppress(Conflict):
        engine.table.save(ticket)
    if ticket.run:
        keep_watched(engine, ticket.line)


def keep_watched(engine: Engine, line: Line) -> None:
    engine.table.change(engine.table.stored(Watch(kind=line.kind, name=line.name)), Watch.opened, engine.host.now())


def without_spent(engine: Engine, tickets: Sequence[Ticket]) -> list[Ticket]:
    """The tickets whose waiters still wait. The others are deleted."""
    runs, now = engine.listings.runs_by_id(ticket.run for ticket in tickets), engine.host.now()
    waiting = []
    for ticket in tickets:
        if ticket.is_spent(runs.get(ticket.run)) if ticket.run else now > (ticket.until or 0):
            engine.table.delete(ticket)
        else:
            waiting.append(ticket)
    return waiting


def front(engine: Engine, line: Line, count: int, after: str = "") -> list[Ticket]:
    """Up to `count` of the first who wait, or of the first behind `after`. It is empty only if nobody does."""
    while tickets := engine.table.tickets(line, count, after):
        if waiting := without_spent(engine, tickets):
            return waiting
    return []


def call(engine: Engine, calls: Iterable[tuple[Ticket, Micros]]) -> None:
    """Wakes each ticket's run at an instant. What is far off is left to the line's watch."""
    horizon = engine.host.now() + TICK_HORIZON
    engine.wake(
        Wakeup("run", ticket.waiter, at, ticket.queue, group=HAND_OFF)
        for ticket, at in calls
        if ticket.queue and at <= horizon
    )


def call_first(engine: Engine, line: Line) -> None:
    call(engine, [(ticket, engine.host.now()) for ticket in front(engine, line, 1)])


def visit_soon(engine: Engine, line: Line) -> None:
    """Has a worker look at a line now, rather than within a minute."""
    engine.nudge("watch", Watch(kind=line.kind, name=line.name).label)
