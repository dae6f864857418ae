"""Halting the system or one task, and starting it again."""

from tickwork.engine import Engine
from tickwork.engine.gates import lines
from tickwork.engine.tick.dispatcher import sweep
from tickwork.errors import DefinitionError
from tickwork.model.control import Halt, Ticks
from tickwork.model.lines import Line

# Every wake-up reads the list, which must stay small.
MAX_HALTED = 100


def halt(engine: Engine, task: str | None) -> None:
    switch = engine.table.stored(Halt())
    if task is None:
        engine.table.change(switch, Halt.switched_on, engine.host.now())
        return
    if len(switch.tasks) >= MAX_HALTED and not switch.stops(task):
        raise DefinitionError(f"{MAX_HALTED} tasks are halted, which is the limit. Unhalt one, or halt everything.")
    engine.table.change(switch, Halt.switched_on_for, task)


def unhalt(engine: Engine, task: str | None) -> None:
    before = engine.table.stored(Halt())
    if task is not None:
        engine.table.change(before, Halt.switched_off_for, task)
        lines.visit_soon(engine, Line("halt", task))
        return
    engine.table.change(before, Halt.switched_off)
    if before.stops_everything:
        # Workers dropped their wake-ups meanwhile. Whatever this doesn't send, the next tick does.
        sweep(engine, Ticks(), None)
