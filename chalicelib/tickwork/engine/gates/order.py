"""The gates, in the order in which a run passes them."""

from tickwork.engine import Engine
from tickwork.engine.gates import holds, key, lock, parent, task, throttle, turn
from tickwork.model.lines import Line

# The throttle is last, so that a slot is never spent on a run that then has to wait.
GATES = (
    task.GATE,
    parent.GATE,
    holds.PAUSE,
    holds.HALT,
    key.GATE,
    turn.GATE,
    throttle.LOOK_AHEAD,
    lock.GATE,
    throttle.GATE,
)


def advance(engine: Engine, line: Line) -> None:
    """Wakes the front of a line, if it can move."""
    for gate in GATES:
        if gate.line == line.kind and gate.advance:
            gate.advance(engine, line.name)
