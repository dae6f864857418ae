"""Frozen records, the registry of tasks, and pure decisions. Nothing here does I/O or reads a clock."""
