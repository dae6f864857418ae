"""What a run may have to wait for. `contract.py` says what a gate is."""

from tickwork.engine.gates import lock, task, turn
from tickwork.engine.gates.contract import Gate

# In the order in which a run passes them.
GATES: tuple[Gate, ...] = (task, turn, lock)
