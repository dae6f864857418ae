"""Visiting a watch: reminding the front of a line, sending held wake-ups, or deleting what has expired."""

from tickwork.engine import Engine
from tickwork.engine.steps.kin import delete_journal
from tickwork.engine.worker import staleness
from tickwork.engine.worker.large_values import visit_value
from tickwork.engine.worker.lines import visit_line
from tickwork.model.instants import Micros
from tickwork.model.lines import Watch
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
        visit_line(engine, watch)
