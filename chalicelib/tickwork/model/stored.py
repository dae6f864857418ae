"""What every stored item has, and the small items that steer the whole system."""

from dataclasses import dataclass

from tickwork.model.instants import Micros


@dataclass(frozen=True, kw_only=True)
class Stored:
    # The version that was read; None for an item that wasn't there. Every write is on condition of it.
    version: str | None = None
    # Why the item was set aside, if it was.
    fault: str | None = None


@dataclass(frozen=True, kw_only=True)
class Halt(Stored):
    since: Micros | None = None


@dataclass(frozen=True)
class Sweep:
    """One shard's latest tick that had every message accepted, and the earliest time it saw there."""

    last: Micros
    earliest: Micros


@dataclass(frozen=True, kw_only=True)
class Ticks(Stored):
    at: Micros | None = None
    sweeps: tuple[Sweep | None, ...] = ()

    def sweep(self, shard: int) -> Sweep | None:
        return self.sweeps[shard] if shard < len(self.sweeps) else None


@dataclass(frozen=True, kw_only=True)
class Deployment(Stored):
    """Which declarations the table matches. While reconciling it has no fingerprint; its version is the marker."""

    fingerprint: str | None = None
    # Declared names that a run-time job has already.
    blocked: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Declared(Stored):
    """Lists one job as declared in code, so that reconciling needn't read the run-time jobs."""

    name: str


@dataclass(frozen=True, kw_only=True)
class RunKey(Stored):
    """Points from an `enqueue` key to its run."""

    task: str
    key: str
    run: str = ""
    at: Micros = 0


@dataclass(frozen=True)
class Control:
    halt: Halt
    ticks: Ticks
    deployment: Deployment
