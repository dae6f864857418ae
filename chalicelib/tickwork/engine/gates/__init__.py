"""What a run may have to wait for. `contract.py` says what a gate is, and `order.py` lists them."""
