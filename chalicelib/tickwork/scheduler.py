"""The public API. It reads what users pass, and leaves the work to the engine."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Unpack

from tickwork.api.observing import Observing
from tickwork.api.task import Task, read_request
from tickwork.aws.queues import queue_name
from tickwork.aws.settings import stack_name
from tickwork.durations import Duration
from tickwork.engine import Engine
from tickwork.engine.commands import halt
from tickwork.engine.commands import jobs as edits
from tickwork.engine.commands import runs as requests
from tickwork.engine.commands.held_lock import LockRequest
from tickwork.engine.gates import leasing
from tickwork.engine.host import surroundings
from tickwork.engine.queries import lists as queries
from tickwork.engine.tick import dispatcher
from tickwork.engine.worker import launch
from tickwork.engine.worker import main as worker
from tickwork.errors import DefinitionError
from tickwork.model.instants import MINUTE, Micros, read_instant, read_span
from tickwork.model.jobs import Definition
from tickwork.model.names import DEFAULT_QUEUE, check_label, check_queue, check_stack
from tickwork.model.options import (
    Defaults,
    ScheduleOptions,
    blaming,
    check_defaults,
    check_known,
    in_stage,
    read_job,
    read_lock,
    read_stages,
)
from tickwork.model.policies import Lock
from tickwork.model.records import Backfill, Job, LockInfo, Run
from tickwork.model.registry import Registry
from tickwork.model.tasks import TaskSpec
from tickwork.schedules import ScheduleSpec

# A record must outlive any worker that might still write it again.
_MIN_HISTORY: Micros = 60 * MINUTE


class Scheduler(Observing):
    """A program's jobs and tasks, and its way to the stack that runs them. Safe to share between threads."""

    def __init__(self, stack: str | None = None, history: Duration = "P30D", **defaults: Unpack[Defaults]) -> None:
        check_defaults(defaults)
        super().__init__(Registry(defaults), lambda: self.engine)
        self._stack = None if stack is None else check_stack(stack)
        self._history = read_span(history, "history", least=_MIN_HISTORY)
        self._made: Engine | None = None

    @property
    def engine(self) -> Engine:
        """For Tickwork's own tools; not a stable interface. It follows the environment and any open Sandbox."""
        settings, host = surroundings(self._stack)
        engine = self._made
        if engine is None or engine.settings != settings or engine.host is not host:
            engine = self._made = Engine(settings, host, self.registry, self._history)
        return engine

    @property
    def stack(self) -> str:
        return stack_name(self._stack)

    def queue_name(self, queue: str = DEFAULT_QUEUE) -> str:
        return queue_name(self.stack, check_queue(queue))

    def dispatch(self, event: object = None) -> dict[str, int]:
        """One tick. Of the event, it uses only the time that the Lambda has left."""
        with self.engine.telemetry.invocation(getattr(event, "context", None)):
            return dispatcher.tick(self.engine, self._ends(event))

    def work(self, event: Any) -> None:
        """Handles an SQS event, Chalice's or a plain dict."""
        records = (event if isinstance(event, Mapping) else event.to_dict())["Records"]
        engine = self.engine
        with engine.telemetry.invocation(getattr(event, "context", None)):
            launch.prepare(engine)
            worker.work(engine, [record["body"] for record in records], self._ends(event))

    def _ends(self, event: object) -> Micros | None:
        remaining = getattr(getattr(event, "context", None), "get_remaining_time_in_millis", None)
        return self.engine.host.now() + int(remaining()) * 1000 if remaining else None

    def _task(self, task: Task[..., Any] | str) -> TaskSpec | str:
        name = task.name if isinstance(task, Task) else task
        if not isinstance(name, str):
            raise DefinitionError(
                f"{getattr(task, '__name__', task)!r:.80} isn't a task. Decorate it: @scheduler.task."
            )
        return self.registry.tasks.get(name, name)

    def enqueue(
        self,
        task: Task[..., Any] | str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        key: str | None = None,
        queue: str | None = None,
    ) -> Run:
        """Enqueues a task by name. This program needn't have its code; `queue` then saves the run a detour."""
        request = read_request(self._task(task), args, kwargs, delay=delay, at=at, key=key, queue=queue)
        return Run.of(requests.enqueue(self.engine, request))

    def get_run(self, run_id: str) -> Run:
        return Run.of(queries.stored_run(self.engine, run_id))

    def wait(self, run_id: str, timeout: Duration | None = None) -> Run:
        """The run, once it has finished in whatever state. Raises WaitTimeout if it hasn't by then."""
        return Run.of(queries.wait(self.engine, run_id, None if timeout is None else read_span(timeout, "timeout")))

    def runs(
        self,
        name: str | None = None,
        *,
        state: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Iterator[Run]:
        """A job's runs, a task's enqueued runs, or all: lazily, latest instant first, from after the run `after`."""
        return queries.runs(self.engine, name, state, since, until, after, limit)

    def cancel(self, run_id: str) -> Run:
        """A queued run is cancelled at once, and a running one is stopped within seconds."""
        return Run.of(requests.cancel(self.engine, run_id))

    def retry(self, run_id: str) -> Run:
        """A new run with a finished run's task and arguments."""
        return Run.of(requests.retry(self.engine, run_id))

    def _definition(
        self, name: str, task: Task[..., Any] | str, schedule: ScheduleSpec, options: Mapping[str, Any]
    ) -> Definition:
        with blaming("job", name):
            check_known(options, ScheduleOptions.__annotations__)
            merged = {**self.registry.defaults, **options}
            definition = read_job(name, self._task(task), schedule, merged)
            stages = read_stages(merged.get("stages"))
        return (
            definition if stages is None else replace(definition, in_stage=in_stage(stages, self.engine.settings.stage))
        )

    def add_job(
        self, name: str, task: Task[..., Any] | str, schedule: ScheduleSpec, **options: Unpack[ScheduleOptions]
    ) -> Job:
        """Creates or updates a run-time job. It keeps its pause and, if its timing is the same, its next run."""
        definition = self._definition(name, task, schedule, options)
        return queries.records_of(self.engine, [edits.add_job(self.engine, definition)])[0]

    def add_jobs(
        self, jobs: Iterable[Mapping[str, Any]], *, progress: Callable[[int], object] | None = None
    ) -> list[Job]:
        """Each is a dict of `add_job`'s arguments. All are checked before any is stored, and a repeat is harmless.

        `progress` is called now and then with the number stored so far.
        """
        if isinstance(jobs, Mapping) or not isinstance(jobs, Iterable):
            raise DefinitionError("add_jobs takes a list of dicts. For one job, use add_job.")
        definitions = []
        for position, job in enumerate(jobs):
            if not isinstance(job, Mapping) or not {"name", "task", "schedule"} <= job.keys():
                raise DefinitionError(f"job {position} must be a dict with name, task and schedule, and any options.")
            options = dict(job)
            name, task, schedule = options.pop("name"), options.pop("task"), options.pop("schedule")
            definitions.append(self._definition(name, task, schedule, options))
        return queries.records_of(self.engine, edits.add_jobs(self.engine, definitions, progress))

    def remove_job(self, name: str) -> None:
        edits.remove_job(self.engine, name)

    def get_job(self, name: str) -> Job:
        return queries.records_of(self.engine, [queries.stored_job(self.engine, name)])[0]

    def jobs(self, prefix: str = "", *, after: str | None = None, limit: int | None = None) -> Iterator[Job]:
        """Lazily, by name, from after the name `after`."""
        return queries.jobs(self.engine, prefix or "", after, limit)

    def pause(self, name: str, reason: str | None = None) -> Job:
        """Stops new occurrences. Runs that have begun go on."""
        return queries.records_of(self.engine, [edits.pause(self.engine, name, reason)])[0]

    def resume(self, name: str) -> Job:
        """Goes on from the next occurrence. Those during the pause aren't made up for: `backfill` does that."""
        return queries.records_of(self.engine, [edits.resume(self.engine, name)])[0]

    def trigger(self, name: str) -> Run:
        """Runs a job now, as soon as its turn is free."""
        return Run.of(requests.trigger(self.engine, name))

    def backfill(self, name: str, start: datetime, end: datetime, *, rerun: bool = False) -> Backfill:
        """Runs the past occurrences in [start, end) that haven't succeeded (or all), oldest first, one at a time."""
        return edits.backfill(self.engine, name, read_instant(start, "start"), read_instant(end, "end"), rerun)

    def cancel_backfill(self, name: str) -> Job:
        return queries.records_of(self.engine, [edits.cancel_backfill(self.engine, name)])[0]

    def halt(self) -> None:
        """Nothing new starts until `unhalt`, and nothing is lost. What is running goes on."""
        halt.halt(self.engine)

    def unhalt(self) -> None:
        halt.unhalt(self.engine)

    def lock(
        self, name: str, at_most_for: Duration | None = None, at_least_for: Duration | None = None, wait: Duration = 0
    ) -> LockRequest:
        """A context manager or decorator, on the same locks as tasks. Raises LockBusy after waiting `wait`."""
        policy = read_lock(Lock(name, at_most_for, at_least_for), self.registry.defaults)
        return LockRequest(self._engine, policy, read_span(wait, "wait"))

    def locks(self) -> Iterator[LockInfo]:
        return queries.locks(self.engine)

    def unlock(self, name: str) -> bool:
        """Frees a lock at once, whoever has it, and returns whether anyone did. A run that had it is stopped."""
        return leasing.unlock(self.engine, check_label(name, "lock name"))
