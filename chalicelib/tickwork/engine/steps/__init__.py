"""Durable steps, children and signals. `base.py` says what a task can ask for, and `durable.py` stores it."""
