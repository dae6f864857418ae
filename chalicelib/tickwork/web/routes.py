"""The route table. The blueprint, the loopback server and the OpenAPI document are all made from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from http import HTTPStatus
from itertools import islice
from typing import Any, Literal, TypeVar, Unpack

from tickwork.durations import Duration
from tickwork.errors import DefinitionError, StateError
from tickwork.model.forecast import FORECAST_JOBS, Forecast
from tickwork.model.logs import LogPage
from tickwork.model.names import suggestion
from tickwork.model.options import ScheduleOptions
from tickwork.model.records import Backfill, Job, Record, Run, Status
from tickwork.model.runs import RunState
from tickwork.model.values import dumps
from tickwork.web import openapi
from tickwork.web.calls import Api, Route
from tickwork.web.replies import (
    DescribedJob,
    Diagnosis,
    Done,
    JobOutcomes,
    JobPage,
    LockPage,
    Outcomes,
    RunMark,
    RunPage,
    RunProgress,
)

R = TypeVar("R", bound=Record)
Handler = TypeVar("Handler", bound=Callable[..., Any])

PAGE, MAX_PAGE = 50, 100
# A Lambda's response holds 6 MB, and quoting the body inside it can double its size.
MAX_PAGE_BYTES = 2_000_000
RECENT_OUTCOMES = 10

ROUTES: list[Route] = []


def route(method: str, path: str, status: HTTPStatus = HTTPStatus.OK) -> Callable[[Handler], Handler]:
    """Adds the decorated handler to `ROUTES`. `status` is that of its answer when it succeeds."""

    def add(handler: Handler) -> Handler:
        ROUTES.append(Route(method, path, handler, status))
        return handler

    return add


def _within(what: str, number: int, most: int) -> int:
    if not 1 <= number <= most:
        raise DefinitionError(f"{what} is {number}. Use 1 to {most:,}.")
    return number


def _known_task(api: Api, task: str) -> str:
    """A mistyped name would be accepted, and fail later in a worker. A program with no tasks can't tell."""
    tasks = api.scheduler.registry.tasks
    if tasks and task not in tasks:
        raise DefinitionError(f"No task is named {task!r:.150}.{suggestion(task, tasks)}")
    return task


def _page(read: Callable[[int], Iterable[R]], limit: int, key: Callable[[R], str]) -> tuple[tuple[R, ...], str | None]:
    """A page and the `after` of the next. One record more is read, so that the last page is known to be the last."""
    page: list[R] = []
    size = 0
    for record in read(_within("limit", limit, MAX_PAGE) + 1):
        if len(page) == limit or size > MAX_PAGE_BYTES:
            return tuple(page), key(page[-1])
        page.append(record)
        size += len(dumps(record.to_dict()))
    return tuple(page), None


@route("GET", "/status")
def get_status(api: Api) -> Status:
    """Health: the last tick, overdue items and queue depths."""
    return api.scheduler.status()


@route("POST", "/halt")
def halt(api: Api) -> Done:
    """Start nothing new, and lose nothing."""
    api.scheduler.halt()
    return Done("Halted. Nothing new starts, and nothing is lost.")


@route("POST", "/unhalt")
def unhalt(api: Api) -> Done:
    """End a halt."""
    api.scheduler.unhalt()
    return Done("The halt is over.")


@route("GET", "/timeline")
def get_timeline(api: Api, limit: int = FORECAST_JOBS) -> Forecast:
    """What the jobs will start in the next 24 hours, and the largest herds."""
    return api.scheduler.forecast(limit)


@route("GET", "/jobs")
def list_jobs(api: Api, prefix: str = "", search: str = "", after: str | None = None, limit: int = PAGE) -> JobPage:
    """Jobs, by name."""
    if prefix and search:
        raise DefinitionError("prefix and search are both given. Keep one.")
    count = _within("limit", limit, MAX_PAGE) + 1
    found: Iterable[Job] | None = api.scheduler.search_jobs(search, after=after, limit=count) if search else None
    searched: Literal["anywhere", "start"] | None = "anywhere"
    if found is None:
        searched, found = "start" if search else None, api.scheduler.jobs(prefix or search, after=after, limit=count)
    return JobPage(*_page(lambda _: map(DescribedJob.of_job, found), limit, lambda job: job.name), searched)


@route("GET", "/outcomes")
def list_outcomes(api: Api, job: list[str]) -> Outcomes:
    """The states of the last ten runs of each of several jobs."""
    _within("The number of jobs", len(job), MAX_PAGE)
    latest = api.scheduler.latest_runs(job, RECENT_OUTCOMES)
    marks = {name: tuple(RunMark(run.id, run.state, run.scheduled_at) for run in latest[name]) for name in job}
    return Outcomes(tuple(JobOutcomes(name, marks[name]) for name in job))


@route("GET", "/jobs/{name}")
def get_job(api: Api, name: str) -> DescribedJob:
    """One job."""
    return DescribedJob.of_job(api.scheduler.get_job(name))


@route("PUT", "/jobs/{name}")
def add_job(api: Api, name: str, task: str, schedule: str | float, **options: Unpack[ScheduleOptions]) -> DescribedJob:
    """Add or replace a run-time job."""
    return DescribedJob.of_job(api.scheduler.add_job(name, _known_task(api, task), schedule, **options))


@route("DELETE", "/jobs/{name}")
def remove_job(api: Api, name: str) -> Done:
    """Remove a run-time job."""
    api.scheduler.remove_job(name)
    return Done(f"Removed job {name!r}.")


@route("GET", "/jobs/{name}/diagnosis")
def diagnose_job(api: Api, name: str) -> Diagnosis:
    """Why a job isn't running, and its next instants."""
    return Diagnosis(tuple(api.scheduler.diagnose(name)), tuple(api.scheduler.upcoming(name)))


@route("POST", "/jobs/{name}/trigger", HTTPStatus.ACCEPTED)
def trigger_job(api: Api, name: str) -> Run:
    """Run a job now, as soon as its turn is free."""
    return api.scheduler.trigger(name)


@route("POST", "/jobs/{name}/pause")
def pause_job(api: Api, name: str, reason: str | None = None) -> DescribedJob:
    """Stop a job's new occurrences."""
    return DescribedJob.of_job(api.scheduler.pause(name, reason))


@route("POST", "/jobs/{name}/resume")
def resume_job(api: Api, name: str) -> DescribedJob:
    """Let a paused job go on from its next occurrence."""
    return DescribedJob.of_job(api.scheduler.resume(name))


@route("POST", "/jobs/{name}/backfill", HTTPStatus.ACCEPTED)
def backfill_job(api: Api, name: str, start: datetime, end: datetime, rerun: bool = False) -> Backfill:
    """Run the past occurrences in [start, end) that haven't succeeded, or all of them."""
    return api.scheduler.backfill(name, start, end, rerun=rerun)


@route("DELETE", "/jobs/{name}/backfill")
def cancel_backfill(api: Api, name: str) -> DescribedJob:
    """Stop a job's backfill."""
    return DescribedJob.of_job(api.scheduler.cancel_backfill(name))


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

    return RunPage(*_page(read, limit, lambda run: run.id))


@route("POST", "/runs", HTTPStatus.ACCEPTED)
def enqueue(
    api: Api,
    task: str,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    delay: Duration | None = None,
    at: datetime | None = None,
    key: str | None = None,
    queue: str | None = None,
) -> Run:
    """Enqueue a task."""
    return api.scheduler.enqueue(_known_task(api, task), args, kwargs, delay=delay, at=at, key=key, queue=queue)


@route("GET", "/runs/{run_id}")
def get_run(api: Api, run_id: str) -> Run:
    """One run, with its attempts and tracebacks."""
    return api.scheduler.get_run(run_id)


@route("GET", "/runs/{run_id}/progress")
def get_progress(api: Api, run_id: str) -> RunProgress:
    """A run's state and progress, without its arguments or result."""
    run = api.scheduler.get_run(run_id)
    return RunProgress(run.state, run.finished, run.progress)


@route("GET", "/runs/{run_id}/logs")
def get_logs(api: Api, run_id: str, after: str | None = None) -> LogPage:
    """A run's lines in CloudWatch Logs."""
    return api.scheduler.log_page(run_id, after, log_groups=api.log_groups)


@route("POST", "/runs/{run_id}/cancel")
def cancel_run(api: Api, run_id: str) -> Run:
    """Cancel a queued run at once, or a running one within seconds."""
    return api.scheduler.cancel(run_id)


@route("POST", "/runs/{run_id}/retry", HTTPStatus.ACCEPTED)
def retry_run(api: Api, run_id: str) -> Run:
    """Make a new run with a finished run's task and arguments."""
    return api.scheduler.retry(run_id)


@route("GET", "/locks")
def list_locks(api: Api, after: str = "", limit: int = PAGE) -> LockPage:
    """Held and reserved locks, by name."""
    locks = (lock for lock in api.scheduler.locks() if lock.name > after)
    return LockPage(*_page(lambda count: islice(locks, count), limit, lambda lock: lock.name))


# A lock's name may hold a slash, so it can't be part of a path.
@route("POST", "/locks/unlock")
def unlock(api: Api, name: str) -> Done:
    """Free a lock by force. A run that has it is stopped."""
    if not api.scheduler.unlock(name):
        raise StateError(f"Nobody has the lock {name!r}.")
    return Done(f"Unlocked {name!r}.")


@route("GET", "/openapi.json")
def get_openapi(api: Api) -> dict[str, Any]:
    """This API's OpenAPI document."""
    return openapi.document(ROUTES, api.mounted_at)
