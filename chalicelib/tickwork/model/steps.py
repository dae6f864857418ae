"""A run's journal, as it is stored: a log of its steps, the outcomes of its children, and its signals.

A journal is named after the run that opened it, and a retry that goes on from that run's steps takes it over.
"""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tickwork.model.instants import Micros
from tickwork.model.large_values import LargeValue
from tickwork.model.names import in_partition, run_id
from tickwork.model.runs import Parentage, RunState, StoredRun
from tickwork.model.stored import Extensible, Stored, require, since_format_2

MAX_STEPS = 10_000
MAX_CHILDREN = 100_000

StepKind = Literal["step", "sleep", "call", "map", "wait_for"]
StepState = Literal["waiting", "succeeded", "failed"]


@dataclass(frozen=True, kw_only=True)
class JournalItem(Stored):
    journal: str = since_format_2("")


@dataclass(frozen=True)
class Round(Extensible):
    """One try at a step's children."""

    began: Micros
    count: int
    # Over how many of their task's partitions they are spread, in a stage that has grown.
    partitions: int = 0


@dataclass(frozen=True, kw_only=True)
class LogEntry(JournalItem):
    """What is known of a step; a later entry of the same name outdates it. An entry with no name is a fence.

    Entries are numbered without gaps, and each is written on condition that it doesn't exist. So a fence, which every
    worker writes before it reads the log, takes the number that an earlier worker would write next, and stops it.
    """

    number: int = 0
    # The token of the claim under which it was written.
    writer: str | None = None
    name: str | None = None
    kind: StepKind = "step"
    state: StepState = "waiting"
    started: Micros = 0
    finished: Micros | None = None
    result: Any = None
    large_result: LargeValue | None = None
    # The type of a result that has no annotation, if it is a datetime, a UUID or the like.
    scalar: str | None = None
    error: str | None = None
    # The task caught the failure and went on, so the step is never tried again.
    final: bool = False
    # When a sleep ends, or a wait for a signal times out.
    until: Micros | None = None
    # For children: the run that began this round of them, and their task. Each later round has those that failed.
    run: str | None = None
    task: str | None = None
    rounds: tuple[Round, ...] = ()
    # How many of the last round are known to exist, and a digest of the calls that they were made from.
    created: int = 0
    calls: str | None = None
    # Once they have ended: how many did so in each state, and whether `result` has their results.
    counts: dict[str, Any] = field(default_factory=dict)
    has_results: bool = False

    def numbered(self, journal: str, number: int, writer: str | None) -> "LogEntry":
        return replace(self, journal=journal, number=number, writer=writer, version=None)

    def stands(self) -> bool:
        """Whether a replay takes this entry's outcome, rather than doing the step again."""
        return self.state == "succeeded" or (self.state == "failed" and self.final)

    def succeeded(self, result: Any, now: Micros) -> "LogEntry":
        require(self.state == "waiting")
        return replace(self, state="succeeded", result=result, finished=now)

    def failed(self, error: str, now: Micros) -> "LogEntry":
        require(self.state == "waiting")
        return replace(self, state="failed", error=error, finished=now)

    def made_final(self) -> "LogEntry":
        require(self.state == "failed")
        return replace(self, final=True)

    def with_round(self, run: str, count: int, now: Micros, partitions: int = 0) -> "LogEntry":
        require(not self.stands())
        entry = replace(self, state="waiting", finished=None, error=None, counts={})
        return replace(entry, run=run, rounds=(*self.rounds, Round(now, count, partitions)), created=0)

    def with_created(self, count: int) -> "LogEntry":
        require(self.state == "waiting" and count <= self.rounds[-1].count)
        return replace(self, created=count)

    def with_counts(self, counts: dict[str, int], *, has_results: bool) -> "LogEntry":
        require(self.state == "waiting")
        return replace(self, counts=counts, has_results=has_results)

    def group(self, round_number: int) -> str:
        """What tells one round's children from all others."""
        return hashlib.sha256(f"{self.journal}\n{self.name}\n{round_number}".encode()).hexdigest()[:16]

    def child_id(self, round_number: int, position: int) -> str:
        """Whoever creates a child arrives at the same id, and so it is created once."""
        made, suffix = self.rounds[round_number], f"{self.group(round_number)}{position:05x}"
        return run_id(self.task or "", made.began, in_partition(suffix, made.partitions))

    def parentage(self, position: int, parent: StoredRun) -> Parentage:
        """For a child of the last round."""
        above = parent.parentage.locks if parent.parentage else ()
        locks = (*above, parent.lock) if parent.lock else above
        return Parentage(parent.id, self.journal, self.group(len(self.rounds) - 1), position, locks)


@dataclass(frozen=True, kw_only=True)
class ChildOutcome(JournalItem):
    """How a child ended. It is a copy, because the child's own record may expire before its parent needs it."""

    group: str
    position: int
    state: RunState = RunState.SUCCEEDED
    result: Any = None
    large_result: LargeValue | None = None
    # The whole run, unless it succeeded with a result that was kept.
    record: StoredRun | None = None

    @classmethod
    def of(cls, child: StoredRun) -> "ChildOutcome":
        require(child.finished and child.parentage)
        assert child.parentage
        sound = child.state is RunState.SUCCEEDED and child.reason is None
        return cls(
            journal=child.parentage.journal,
            group=child.parentage.group,
            position=child.parentage.position,
            state=child.state,
            result=child.result if sound else None,
            large_result=child.large_result if sound else None,
            record=None if sound else child,
        )


@dataclass(frozen=True, kw_only=True)
class Join(JournalItem):
    """Counts one round's children. Only a child that closes the first gap writes it, so they don't contend."""

    group: str
    count: int = 0
    # All the children before this position have an outcome.
    ended: int = 0
    # The run to wake once they all have.
    parent: str = ""

    @property
    def is_complete(self) -> bool:
        return self.ended >= self.count

    def awaited_by(self, parent: str, count: int) -> "Join":
        require(self.parent != parent)
        return replace(self, parent=parent, count=count)

    def advanced_to(self, ended: int) -> "Join":
        require(self.version is not None and ended > self.ended)
        return replace(self, ended=ended)


@dataclass(frozen=True, kw_only=True)
class Signal(JournalItem):
    name: str
    value: Any = None
    large_value: LargeValue | None = None
