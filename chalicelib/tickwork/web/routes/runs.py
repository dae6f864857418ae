"""The routes about runs."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from http import HTTPStatus
from typing import Any, Unpack

from tickwork.api.task import EnqueueOptions
from tickwork.errors import RunNotFound
from tickwork.model.action_records import Retried
from tickwork.model.logs import LogPage
from tickwork.model.records import Run
from tickwork.model.runs import RunState
from tickwork.web.calls import Api
from tickwork.web.replies import (
    RetryRun,
    RunPage,
    RunProgress,
    RunWaiting,
)
from tickwork.web.routes.table import PAGE, known_task, page_of, route


@route("GET", "/runs")
def list_runs(
    api: Api,
    name: str | None = None,
    state: RunState | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    after: str | None = None,
    limit: int = PAGE,
) -> RunPage:
    """The runs of a job or task, or of all, latest instant first."""

    def read(count: int) -> Iterable[Run]:
        return api.scheduler.runs(name, state=state, since=since, until=until, after=after, limit=count)

    return RunPage(*page_of(read, limit, lambda run: run.id))


@route("POST", "/runs", HTTPStatus.ACCEPTED)
def enqueue(
    api: Api,
    task: str,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    **options: Unpack[EnqueueOptions],
) -> Run:
    """Enqueue a task."""
    return api.scheduler.enqueue(known_task(api, task), args, kwargs, **options)


# A key may hold a slash, so it can't be part of a path.
@route("GET", "/tasks/{task}/run")
def find_run(api: Api, task: str, key: str) -> Run:
    """The run of a task that has a key."""
    if (run := api.scheduler.find(task, key)) is None:
        api.scheduler.check_names(task=task)
        raise RunNotFound(f"No run of {task} has the key {key!r}. A key lapses after its key_for.")
    return run


@route("GET", "/runs/{run_id}")
def get_run(api: Api, run_id: str) -> Run:
    """One run, with its attempts and tracebacks."""
    return api.scheduler.get_run(run_id)


@route("GET", "/runs/{run_id}/progress")
def get_progress(api: Api, run_id: str) -> RunProgress:
    """A run's state and progress, without its arguments or result."""
    run = api.scheduler.get_run(run_id)
    return RunProgress(run.state, run.finished, run.progress)


@route("GET", "/runs/{run_id}/waiting")
def get_waiting(api: Api, run_id: str) -> RunWaiting:
    """Why a run hasn't started, its place in line, and about how long it has left to wait."""
    return RunWaiting(api.scheduler.waiting(run_id))


@route("GET", "/runs/{run_id}/logs")
def get_logs(api: Api, run_id: str, after: str | None = None) -> LogPage:
    """A run's lines in CloudWatch Logs."""
    return api.scheduler.log_page(run_id, after, log_groups=api.log_groups)


@route("POST", "/runs/{run_id}/cancel")
def cancel_run(api: Api, run_id: str) -> Run:
    """Cancel a queued run at once, or a running one within seconds."""
    return api.scheduler.cancel(run_id)


@route("POST", "/runs/{run_id}/retry", HTTPStatus.ACCEPTED)
def retry_run(api: Api, run_id: str, fresh: bool = False) -> RetryRun:
    """Make a new run with a finished run's task, arguments and key, unless another run stands in the way."""
    retried = Retried.between(api.scheduler.get_run(run_id), api.scheduler.retry(run_id, fresh))
    return RetryRun(**vars(retried.run), started=retried.started, message=retried.message)
