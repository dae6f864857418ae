"""A `call` or a `map`, from the parent's side: creating each child once, and collecting how they ended."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tickwork.aws.codec import encode
from tickwork.chunking import chunks
from tickwork.engine import Engine
from tickwork.errors import DefinitionError
from tickwork.model.large_values import MAX_INLINE
from tickwork.model.lines import Watch
from tickwork.model.records import Run
from tickwork.model.requests import Request, as_child, retry_of
from tickwork.model.runs import RunState, StoredRun
from tickwork.model.steps import MAX_CHILDREN, ChildOutcome, Join, LogEntry
from tickwork.model.tasks import TaskSpec
from tickwork.model.values import clip, dumps

# Wake-ups go out after each chunk, and the count of children that exist is stored after every few.
_CHUNK = 200
_CHUNKS_BETWEEN_ENTRIES = 5


def outcomes_of(engine: Engine, entry: LogEntry, rounds: int) -> list[ChildOutcome]:
    """For each call in order, how its latest child among the first `rounds` ended. All of those must have."""
    latest: list[ChildOutcome] = []
    for number in range(rounds):
        found = list(engine.journals.outcomes(entry.journal, entry.group(number)))
        again = iter(found)
        latest = [old if old.state is RunState.SUCCEEDED else next(again) for old in latest] if number else found
    return latest


@dataclass
class Children:
    engine: Engine
    parent: StoredRun
    entry: LogEntry
    store: Callable[[LogEntry], LogEntry]
    move_if_late: Callable[[], None]
    # The parent's, which each child starts with.
    context: Mapping[str, str]
    _outcomes: list[ChildOutcome] | None = None

    def bring_to_an_end(self, task: TaskSpec, requests: list[Request], begun: int, *, return_failures: bool) -> bool:
        """Goes as far as it can, and returns whether the step has ended. `begun` counts the run's earlier children."""
        if not self.entry.rounds:
            self._check(task, requests, begun)
            self.entry = replace(self.entry, task=task.name, calls=_digest(requests))
            self._begin_round(len(requests))
        elif self.entry.state == "failed":
            self._begin_round(len(self._unsuccessful()))
        while self._create_and_look(requests):
            # Children that ended with the run that this one retries, as when it was cancelled, get another try.
            if self.entry.run == self.parent.id or not self._unsuccessful():
                self._conclude(return_failures)
                return True
            self._begin_round(len(self._unsuccessful()))
        return False

    def results(self, read: Callable[[Any], Any]) -> list[Any]:
        if self.entry.has_results:
            return (
                [read(result) for result in self.entry.result]
                if self.entry.kind == "map"
                else [read(self.entry.result)]
            )
        values, persist = self.engine.values, self.engine.persist

        def result(outcome: ChildOutcome) -> Any:
            if (child := outcome.record) is not None:
                return Run.of(persist(lambda: values.loaded(child)))
            return read(persist(lambda: values.result(outcome)))

        return [result(outcome) for outcome in self._ended()]

    def _check(self, task: TaskSpec, requests: list[Request], begun: int) -> None:
        step, held = f"step {self.entry.name!r}", self.entry.with_round("", 0, 0).parentage(0, self.parent).locks
        if begun + len(requests) > MAX_CHILDREN:
            raise DefinitionError(f"{step} is past the limit of {MAX_CHILDREN:,} children in a run. Give each a batch.")
        for request in requests:
            if request.key is not None:
                raise DefinitionError(
                    f"{step} gives a child a key, but each child is created once in any case. Leave it out."
                )
            if held and (lock := task.lock_for(request.args, request.kwargs)) and lock.name in held:
                raise DefinitionError(
                    f"{step} would wait for ever: its child {task.name!r} needs lock {lock.name!r}, which this run or "
                    "one above it keeps while it waits. Leave the lock on only one of them."
                )
        for queue in {request.queue for request in requests}:
            self.engine.queues.url(queue)

    def _begin_round(self, count: int) -> None:
        partitions = self.engine.persist(self.engine.table.run_partitions)
        self.entry = self.store(self.entry.with_round(self.parent.id, count, self.engine.host.now(), partitions))
        self._outcomes = None

    def _ended(self) -> list[ChildOutcome]:
        if self._outcomes is None:
            self._outcomes = self.engine.persist(lambda: outcomes_of(self.engine, self.entry, len(self.entry.rounds)))
        return self._outcomes

    def _unsuccessful(self) -> list[ChildOutcome]:
        return [outcome for outcome in self._ended() if outcome.state is not RunState.SUCCEEDED]

    def _create_and_look(self, requests: list[Request]) -> bool:
        """Sees to it that the last round's children exist, and returns whether they have all ended."""
        table, count = self.engine.table, self.entry.rounds[-1].count
        blank = Join(journal=self.entry.journal, group=self.entry.group(len(self.entry.rounds) - 1))
        # The join comes before any child, so that whichever ends last finds whom to wake.
        join = self.engine.persist(lambda: table.change(table.stored(blank), Join.awaited_by, self.parent.id, count))
        if not join.is_complete and self.entry.created < count:
            self._create(self._missing(requests, join.group))
        return join.is_complete

    def _missing(self, requests: list[Request], group: str) -> Iterator[tuple[int, StoredRun]]:
        """Each child that isn't known to exist, with its position."""
        entry, engine, last = self.entry, self.engine, len(self.entry.rounds) - 1
        if last == 0 and entry.rounds[0].count > 1 and _digest(requests) != entry.calls:
            raise DefinitionError(
                f"step {entry.name!r} was cut off while it created its children, and its calls have changed since. "
                "Get the calls from a step, so that they are the same each time."
            )
        earlier = [
            each.record
            for each in engine.persist(lambda: outcomes_of(engine, entry, last))
            if each.state is not RunState.SUCCEEDED
        ]
        # A child's own record may have expired since it ended.
        ended = {
            each.position
            for each in engine.persist(lambda: list(engine.journals.outcomes(entry.journal, group, entry.created)))
        }
        began, depth = entry.rounds[last].began, self.parent.depth + 1
        for position in range(entry.created, entry.rounds[last].count):
            if position not in ended:
                if old := earlier[position] if last else None:
                    run = retry_of(old, began, fresh=False)
                else:
                    run = engine.registry.with_context(requests[position], self.context).new_run(began, depth)
                yield position, as_child(run, entry.child_id(last, position), entry.parentage(position, self.parent))

    def _create(self, missing: Iterator[tuple[int, StoredRun]]) -> None:
        engine = self.engine
        for number, chunk in enumerate(chunks(missing, _CHUNK), 1):
            created = engine.host.map(
                lambda run: engine.persist(lambda: self._create_one(run)), [run for _, run in chunk]
            )
            engine.announce_requested(*(run for run in created if not run.started))
            if number % _CHUNKS_BETWEEN_ENTRIES == 0:
                self.entry = self.store(self.entry.with_created(chunk[-1][0] + 1))
                self.move_if_late()
        self.entry = self.store(self.entry.with_created(self.entry.rounds[-1].count))

    def _create_one(self, child: StoredRun) -> StoredRun:
        table = self.engine.table
        if existing := table.run(child.id) if child.retry_of else None:
            return existing
        if child.journal:
            table.change(table.stored(Watch(kind="journal", name=child.journal)), Watch.passed_to, child.id)
        if child.retry_of and (old := table.run(child.retry_of)):
            table.change(old, StoredRun.retried_as, child.id)
        return table.create(child)

    def _conclude(self, return_failures: bool) -> None:
        outcomes, now = self._ended(), self.engine.host.now()
        counts = dict(Counter(outcome.state.value for outcome in outcomes))
        failed = [outcome.record for outcome in outcomes if outcome.record]
        results = [outcome.result for outcome in outcomes]
        # Small results go into the entry, so that a replay needs no request for them.
        inline = not failed and not any(each.large_result for each in outcomes) and len(dumps(results)) <= MAX_INLINE
        entry = self.entry.with_counts(counts, has_results=inline)
        entry = replace(entry, large_result=outcomes[0].large_result) if entry.kind == "call" else entry
        if failed and not return_failures:
            self.entry = self.store(entry.failed(_summary(failed, len(outcomes)), now))
        else:
            self.entry = self.store(
                entry.succeeded((results if entry.kind == "map" else results[0]) if inline else None, now)
            )


def _digest(requests: list[Request]) -> str:
    return hashlib.sha256(encode([[request.args, request.kwargs] for request in requests]).encode()).hexdigest()[:16]


def _summary(failed: list[StoredRun], total: int) -> str:
    first = failed[0]
    ending = "succeeded" if first.state is RunState.SUCCEEDED else f"ended as {first.state}"
    how_many = "its child" if total == 1 else f"{len(failed):,} of its {total:,} children gave no result. The first,"
    return clip(f"{how_many} {first.id} {ending}: {first.error or first.reason}", 2000)
