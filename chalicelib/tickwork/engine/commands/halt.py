"""Halting the system, and starting it again."""

from tickwork.engine import Engine
from tickwork.engine.tick.dispatcher import sweep
from tickwork.model.control import Halt, Ticks


def halt(engine: Engine) -> None:
    engine.table.change(engine.table.control().halt, Halt.switched_on, engine.host.now())


def unhalt(engine: Engine) -> None:
    before = engine.table.control().halt
    engine.table.change(before, Halt.switched_off)
    if before.stops_everything:
        # Workers dropped their wake-ups meanwhile. Whatever this doesn't send, the next tick does.
        sweep(engine, Ticks(), None)
