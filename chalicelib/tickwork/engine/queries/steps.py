"""A run's steps and its children, for users."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import dropwhile, islice

from tickwork.chunking import chunks
from tickwork.engine import Engine
from tickwork.engine.steps.kin import last_round
from tickwork.model.instants import Micros, to_datetime
from tickwork.model.records import Run
from tickwork.model.runs import RunState, StoredRun
from tickwork.model.step_records import Step
from tickwork.model.steps import LogEntry

# Children start in order, so those that are unfinished behind this many are counted as queued without being read.
_UNFINISHED_READ = 1000


def steps(engine: Engine, run: StoredRun) -> list[Step]:
    zone = Run.of(run).scheduled_at.tzinfo or UTC

    def when(instant: Micros | None) -> datetime | None:
        return None if instant is None else to_datetime(instant, zone)

    return [
        Step(
            name=name,
            kind=entry.kind,
            state=entry.state,
            started_at=to_datetime(entry.started, zone),
            finished_at=when(entry.finished),
            result=engine.values.result(entry),
            error=entry.error,
            until=when(entry.until),
            children=_counts(engine, entry) if entry.state == "waiting" and entry.rounds else entry.counts,
        )
        for name, entry in (engine.journals.steps(run.journal) if run.journal else {}).items()
    ]


def _counts(engine: Engine, entry: LogEntry) -> dict[str, int]:
    ended = {
        each.position: each.state
        for each in engine.journals.outcomes(entry.journal, entry.group(len(entry.rounds) - 1))
    }
    counts = Counter(state.value for state in ended.values())
    counts[RunState.SUCCEEDED.value] += entry.rounds[0].count - entry.rounds[-1].count
    unfinished = (child for position, child in enumerate(last_round(entry)) if position not in ended)
    counts.update(run.state.value for run in engine.listings.runs_by_id(islice(unfinished, _UNFINISHED_READ)).values())
    counts[RunState.QUEUED.value] += entry.rounds[0].count - counts.total()
    return dict(+counts)


def children(engine: Engine, parent: StoredRun, after: str | None) -> Iterator[StoredRun]:
    """The latest first, from just after the child `after`. Their ids follow from the journal, so no index is needed."""
    entries = engine.journals.steps(parent.journal).values() if parent.journal else ()
    rounds = sorted(
        (
            (each.began, order, entry, number)
            for order, entry in enumerate(entries)
            for number, each in enumerate(entry.rounds)
        ),
        key=lambda found: found[:2],
        reverse=True,
    )
    ids: Iterator[str] = (
        entry.child_id(number, position)
        for _, _, entry, number in rounds
        for position in reversed(range(entry.rounds[number].count))
    )
    if after:
        ids = islice(dropwhile(lambda child: child != after, ids), 1, None)
    for chunk in chunks(ids, 100):
        yield from (
            run
            for run in engine.listings.runs_by_id(chunk).values()
            if run.parentage and run.parentage.parent == parent.id
        )
