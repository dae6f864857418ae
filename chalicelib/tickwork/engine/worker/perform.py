"""What happens inside the task's process: an assignment becomes a call of the user's function."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, timedelta
from functools import cache, partial
from typing import Any

from tickwork.aws.codec import decode, encode
from tickwork.engine import Engine
from tickwork.engine.chain import CHAIN, Chain
from tickwork.engine.current_run import RUN, CurrentRun
from tickwork.engine.gates.throttle import start_on_time
from tickwork.engine.queries import lists
from tickwork.engine.queries.records import run_record
from tickwork.engine.steps.durable import DurableSteps
from tickwork.engine.worker.attempt import TaskCall
from tickwork.errors import DefinitionError, LockLost
from tickwork.model.attempts import Ending, Progress
from tickwork.model.conversion.annotations import result_annotation
from tickwork.model.cursors import interval_of
from tickwork.model.instants import Micros, to_datetime
from tickwork.model.names import PROBE_PREFIX
from tickwork.model.records import zone_named
from tickwork.model.runs import StoredRun
from tickwork.model.step_records import RunInterval
from tickwork.model.stored import replace
from tickwork.model.tasks import TaskSpec
from tickwork.model.values import checked_context
from tickwork.process.calling import call


@dataclass(frozen=True)
class Assignment:
    """One invocation of a task, or of a failure hook, as data that can cross to another process."""

    run: StoredRun
    lock_token: int | None = None
    # When the task will be told to stop, if anything but a cancellation or a lost lease will do so.
    stops_at: Micros | None = None
    # When half of the invocation has gone, after which a run with steps moves to a new one.
    moves_at: Micros | None = None
    # The instant at which its throttle lets it start.
    slot: Micros | None = None
    # The position of the failure hook to call instead of the task.
    hook: int | None = None
    # With `hook`, the job whose `on_stale` hook it is. The run then only labels the hook's output.
    stale_job: str | None = None
    hops: int = 0

    def to_json(self) -> str:
        return encode(self) + "\n" + (self.run.version or "")

    @classmethod
    def from_json(cls, text: str) -> "Assignment":
        body, _, version = text.partition("\n")
        found = decode(cls, body)
        return replace(found, run=replace(found.run, version=version))


def perform(engine: Engine, assignment: Assignment, report: Callable[[Progress], None]) -> Ending:
    with CHAIN.for_a_run(Chain(assignment.run.queue, assignment.hops, assignment.run.depth + 1)):
        if assignment.hook is not None:
            with RUN.for_a_run(CurrentRun()):
                if name := assignment.stale_job:
                    (job,) = engine.persist(lambda: lists.records_of(engine, [engine.table.job(name)]))
                    return call(engine.registry.stale_hooks[assignment.hook], [job], {})
                record = engine.persist(lambda: run_record(engine, assignment.run))
                return call(engine.registry.hooks[assignment.hook], [record], {})
        task = engine.task_of(assignment.run)
        assert task is not None
        return _call_task(engine, assignment, task, report)


def _call_task(engine: Engine, assignment: Assignment, task: TaskSpec, report: Callable[[Progress], None]) -> Ending:
    run = assignment.run
    steps = DurableSteps(engine, run, assignment.moves_at, lambda: current.checked_meta())
    current = _current_run(engine, assignment, steps, report)
    if (
        ready := call(partial(_get_ready, engine, assignment, task, current), [], {}, task.retry)
    ).outcome != "succeeded":
        return ready
    is_probe = run.task.startswith(PROBE_PREFIX)
    steps.wrappers = [] if is_probe else [partial(each, current) for each in engine.registry.step_wrappers]
    with RUN.for_a_run(current):
        whole = TaskCall(task, current, steps, () if is_probe else engine.registry.middleware)
        ending = call(whole, [], {}, task.retry, result_annotation(task.function))
    # Middleware is given a suspension as a return, and a task may have swallowed it. Neither has succeeded.
    ending = steps.suspension if steps.suspension and ending.outcome == "succeeded" else ending
    if current.context != (run.context or {}):
        with suppress(DefinitionError):  # The context is advisory, so the run keeps the one that it had.
            return replace(ending, context=checked_context(current.context))
    return ending


def _get_ready(engine: Engine, assignment: Assignment, task: TaskSpec, current: CurrentRun) -> None:
    """Reads the arguments, and then waits for the throttle's slot."""
    current.args, current.kwargs = copy.deepcopy(engine.persist(lambda: engine.values.arguments(assignment.run)))
    if assignment.slot is not None and (throttle := task.throttle_for(current.args, current.kwargs)):
        start_on_time(engine, throttle, assignment.slot)


def _current_run(
    engine: Engine, assignment: Assignment, steps: DurableSteps, report: Callable[[Progress], None]
) -> CurrentRun:
    run, owner, stops_at = assignment.run, assignment.run.owner, assignment.stops_at
    scheduled_at = to_datetime(run.scheduled, zone_named(run.timezone))

    def remaining() -> timedelta:
        return timedelta.max if stops_at is None else timedelta(microseconds=max(stops_at - engine.host.now(), 0))

    def save(meta: dict[str, Any]) -> None:
        nonlocal run
        run = engine.persist(lambda: engine.table.change(run, StoredRun.meta_saved, owner, meta))
        if not run.owned_by(owner):
            raise LockLost(f"Run {run.id} is no longer this worker's.")

    @cache
    def interval() -> RunInterval | None:
        if run.job is None:
            return None
        timing = engine.persist(lambda: engine.table.job(engine.job_of(run))).timing
        return RunInterval(*(to_datetime(instant, scheduled_at.tzinfo or UTC) for instant in interval_of(run, timing)))

    return CurrentRun(
        id=run.id,
        job=run.job,
        task=run.task,
        context=steps.context,
        origin=run.origin,
        queue=run.queue,
        resumed=run.resumed,
        scheduled_at=scheduled_at,
        attempt=len(run.attempts),
        lock_token=assignment.lock_token,
        meta=copy.deepcopy(run.meta),
        _remaining=remaining,
        _report=report,
        _save=save,
        _interval=interval,
        _steps=steps,
    )
