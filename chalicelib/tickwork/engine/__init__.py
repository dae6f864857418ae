"""The dispatcher, the worker and the operations on jobs, runs and locks. It is handed the registry and the host."""
