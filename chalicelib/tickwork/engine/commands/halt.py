"""Halting the system or one task, and starting it again."""

from tickwork.engine import Engine
from tickwork.engine.gates import lines
from tickwork.engine.tick.dispatcher import sweep
from tickwork.engine.tick.lanes import copy_halt_switch
from tickwork.errors import DefinitionError
from tickwork.model.control import Halt, Ticks
from tickwork.model.lines import Line

# Every wake-up reads the list, which must stay small.
MAX_HALTED = 100


def halt(engine: Engine, task: str | None) -> None:
    control = engine.table.control()
    if task is None:
        engine.table.change(control.halt, Halt.switched_on, engine.host.now())
    elif len(control.halt.tasks) >= MAX_HALTED and not control.halt.stops(task):
        raise DefinitionError(f"{MAX_HALTED} tasks are halted, which is the limit. Unhalt one, or halt everything.")
    else:
        engine.table.change(control.halt, Halt.switched_on_for, task)
    copy_halt_switch(engine, control.layout.lanes)


def unhalt(engine: Engine, task: str | None) -> None:
    control = engine.table.control()
    if task is None:
        engine.table.change(control.halt, Halt.switched_off, engine.host.now())
    else:
        engine.table.change(control.halt, Halt.switched_off_for, task)
    copy_halt_switch(engine, control.layout.lanes)
    if task is not None:
        lines.visit_soon(engine, Line("halt", task))
    elif control.halt.stops_everything:
        # Workers dropped their wake-ups meanwhile. Whatever this doesn't send, the next tick does.
        sweep(engine, Ticks(), None, range(control.layout.lanes))
