"""Steps inside a worker. The task is called from the top each time, and a step whose outcome is stored returns that."""

from tickwork.engine.steps.child_steps import ChildSteps
from tickwork.engine.steps.function_steps import FunctionSteps
from tickwork.engine.steps.wait_steps import WaitSteps


class DurableSteps(FunctionSteps, WaitSteps, ChildSteps):
    """Every kind of step, for one call of a task."""
