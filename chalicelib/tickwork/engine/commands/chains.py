"""Telling the workers that Lambda's loop guard is off for them."""

from collections.abc import Sequence

from tickwork.engine import Engine
from tickwork.model.control import Loops


def allow_loops(engine: Engine, queues: Sequence[str]) -> None:
    """Records that the workers of exactly these queues have `RecursiveLoop=Allow`, or are outside Lambda."""
    engine.table.change(engine.table.control().loops, Loops.allowing, queues)
