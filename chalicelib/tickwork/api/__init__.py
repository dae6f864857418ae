"""The parts of the public API that `Scheduler` is put together from."""
