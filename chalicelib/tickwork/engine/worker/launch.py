"""Handing an assignment to the process that runs users' code."""

from dataclasses import replace
from functools import partial

from tickwork.engine import Engine
from tickwork.engine.current_run import CHAIN
from tickwork.engine.worker.perform import Assignment, perform
from tickwork.process.execution import Deadline, Execution


def launch(engine: Engine, assignment: Assignment, deadline: Deadline) -> Execution:
    chain = CHAIN.get()
    assignment = replace(assignment, hops=chain.hops if chain else 0)
    stamp = partial(engine.telemetry.output_line, run=assignment.run)
    return engine.host.start(partial(perform, engine, assignment), deadline, stamp)
